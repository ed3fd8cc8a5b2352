"""Keeps the workers that exist in line with those that the core wants, and carries their messages."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rigray.core.board import Commands
from rigray.core.catalog import version_of
from rigray.core.pools import Worker
from rigray.errors import DeployFailed
from rigray.runtime.links import Link
from rigray.runtime.worker import Assignment
from rigray.spec.messages import Ack, Alive, Call, Hello, Printed, Progress
from rigray.spec.revision import Bundle, Revision, Version

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

log = logging.getLogger("rigray")
_REATTACH_S = 5.0
_STOP_PATIENCE_S = 10.0
_STARTS_BEFORE_PARKING = 3
_ACK_BYTES = 100_000
"""Acknowledgements ride on the next frame, unless the worker is holding this much."""


@dataclass(eq=False)
class Member:
    id: str
    lane: str
    joined: asyncio.Event = field(default_factory=asyncio.Event)
    link: Link | None = None
    hello: Hello | None = None
    worker: Worker | None = None
    """Set once the core knows of it, which is not before its revision is committed."""
    leaving: bool = False
    unacknowledged: int = 0
    unacknowledged_bytes: int = 0

    @property
    def is_usable(self) -> bool:
        return not self.leaving and not (self.worker and self.worker.retiring)


class Fleet:
    def __init__(self, scheduler: Scheduler) -> None:
        self.members: dict[str, Member] = {}
        self.is_active = False
        """Off until the revision to serve is known."""
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._host = scheduler.host
        self._reserved: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._cooling: set[str] = set()

    # Messages.

    def join(self, link: Link, hello: Hello) -> Member | None:
        member = self.members.get(hello.worker)
        if member is None or member.link or member.leaving:
            link.close()
            return None
        member.link, member.hello, member.lane = link, hello, hello.lane
        link.on_messages = lambda messages: self.receive(member, messages)
        link.on_close = lambda: self._left(member)
        member.joined.set()
        self._admit(member)
        return member

    def _admit(self, member: Member) -> None:
        if member.worker is None and member.hello and member.is_usable and member.lane in self._engine.catalog.lanes:
            self._scheduler.stir()
            member.worker = self._engine.worker_joined(member.hello)
            self._failures.pop(member.lane, None)
            self._scheduler.store.retry_broken(member.lane)

    def receive(self, member: Member, messages: Sequence[Any]) -> None:
        worker, receive = member.worker, self._engine.receive
        self._scheduler.stir()
        for message in messages:
            kind = type(message)
            if kind is Progress or kind is Printed:
                self._scheduler.followers.pass_on(message)
                continue
            if kind is not Call and kind is not Alive:
                member.unacknowledged += 1
                member.unacknowledged_bytes += len(message.value)
            if worker is not None:
                receive(worker, message)
        if member.unacknowledged_bytes > _ACK_BYTES:
            self._engine.out.sends.setdefault(member.id, [])

    def act(self, commands: Commands) -> None:
        """Carry out commands whose causes are committed."""
        for worker_id, messages in commands.sends.items():
            member = self.members.get(worker_id)
            if member is not None and member.link is not None:
                if member.unacknowledged:
                    messages.append(Ack(member.unacknowledged))
                    member.unacknowledged = member.unacknowledged_bytes = 0
                member.link.send(messages)
        for worker_id in commands.kills:
            if member := self.members.get(worker_id):
                self._dismiss(member)
        if commands.fleet_changed:
            self.reconcile()

    def _left(self, member: Member) -> None:
        if self.members.pop(member.id, None) is None or self._scheduler.is_closed:
            return
        if not member.leaving:
            log.warning('an actor of node "%s" was lost', member.worker.lane.version.node if member.worker else "?")
            self._scheduler.spawn(self._host.stop(member.id, force=True))
        self._scheduler.stir()
        self._engine.out.fleet_changed = True
        if member.worker:
            self._engine.worker_lost(member.worker)

    def _dismiss(self, member: Member) -> None:
        async def stop() -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STOP_PATIENCE_S):
                    await self._host.stop(member.id, force=bool(member.worker and member.worker.is_stuck))
                    while member.link and member.link.is_open:
                        await asyncio.sleep(0.02)
            if member.link:
                member.link.abort()
            self._left(member)

        if not member.leaving:
            member.leaving = True
            self._scheduler.spawn(stop())

    # Which workers there are.

    async def adopt(self) -> None:
        """Take over the workers of the scheduler before, with the attempts and results that they hold."""

        async def adopt_one(member: Member) -> None:
            try:
                async with asyncio.timeout(_REATTACH_S):
                    self._scheduler.add_secrets(await self._host.reattach(member.id, self._scheduler.journal.epoch))
                    await member.joined.wait()
            except TimeoutError, DeployFailed:
                member.leaving = True
                await self._host.stop(member.id, force=True)
                self._left(member)
            if member.worker is None:
                self._dismiss(member)

        self.members = {id: Member(id, "") for id in await self._host.survivors()}
        await asyncio.gather(*map(adopt_one, list(self.members.values())))

    @contextlib.asynccontextmanager
    async def warmed(
        self, revision: Revision, bundles: Mapping[str, Bundle], given: Mapping[str, str]
    ) -> AsyncIterator[None]:
        """Have a revision's workers ready, and keep them while it is committed. If one fails, the new ones go."""
        wanted = self._engine.catalog.workers_for(revision)
        self._reserved.update(wanted.keys())
        starts = [
            self._scheduler.spawn(
                self._start(self._enlist(lane), revision.versions[version_of(lane)], bundles, given), reported=True
            )
            for lane, count in wanted.items()
            for _ in range(count - len(self._usable(lane)))
        ]
        try:
            await asyncio.gather(*starts)
            yield
        finally:
            for start in starts:
                start.cancel()
            self._reserved -= Counter(wanted.keys())
            if not self._scheduler.is_closed:
                self.reconcile()

    def _usable(self, lane: str) -> list[Member]:
        return [member for member in self.members.values() if member.lane == lane and member.is_usable]

    def replace_all(self, lanes: set[str]) -> None:
        """Let these lanes' workers finish and go, as when a credential has changed. New ones take their place."""
        for member in list(self.members.values()):
            if member.lane in lanes and member.worker:
                self._engine.steps.attempts.retire(member.worker)

    def _enlist(self, lane: str) -> Member:
        member = Member(secrets.token_hex(6), lane)
        self.members[member.id] = member
        return member

    async def _start(
        self, member: Member, version: Version, bundles: Mapping[str, Bundle], given: Mapping[str, str]
    ) -> None:
        scheduler = self._scheduler
        try:
            code = {digest: bundles.get(digest) or scheduler.journal.bundle(digest) for digest in version.code}
            found = {digest: bundle for digest, bundle in code.items() if bundle}
            if len(found) < len(code):
                raise DeployFailed(f'the code of node "{version.node}" is not in this store')
            assignment = Assignment(member.id, member.lane, version, found, {**scheduler.secrets, **given})
            await self._host.start(assignment, scheduler.journal.epoch)
            try:
                await asyncio.wait_for(member.joined.wait(), _REATTACH_S)
            except TimeoutError:
                raise DeployFailed(
                    f'the actor of node "{version.node}" started, but did not reach the scheduler'
                ) from None
        except BaseException:
            if not scheduler.is_closed:
                self._dismiss(member)
            raise

    def reconcile(self) -> None:
        if not self.is_active:
            return
        engine = self._engine
        engine.catalog.forget_unused()
        for member in list(self.members.values()):
            self._admit(member)
        wanted = engine.catalog.wanted()
        for lane in wanted.keys() | {member.lane for member in self.members.values()}:
            usable = sorted(self._usable(lane), key=lambda member: -len(member.worker.steps) if member.worker else 1)
            for member in [] if lane in self._reserved else usable[wanted.get(lane, 0) :]:
                if member.worker:
                    self._scheduler.stir()
                    engine.steps.attempts.retire(member.worker)
                else:
                    self._dismiss(member)
            for _ in range(0 if lane in self._cooling or engine.draining else wanted.get(lane, 0) - len(usable)):
                self._scheduler.spawn(self._keep_starting(self._enlist(lane)))
        if all(member.hello for member in self.members.values()):
            self._host.settled()

    async def _keep_starting(self, member: Member) -> None:
        """Start a replacement. After failures, wait longer each time, and park the steps that need it."""
        lane = member.lane
        try:
            await self._start(member, self._engine.catalog.lanes[lane].version, {}, {})
        except DeployFailed as error:
            log.warning("%s", error)
            self._failures[lane] += 1
            if self._failures[lane] >= _STARTS_BEFORE_PARKING:
                self._scheduler.stir()
                self._engine.code_broken(lane, str(error))
            self._cooling.add(lane)
            await asyncio.sleep(min(0.1 * 2 ** min(self._failures[lane], 10), 30))
            self._cooling.discard(lane)
        self.reconcile()
