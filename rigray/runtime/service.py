"""Keeps a deployment's scheduler going: after a commit error it starts afresh from the journal, as after a crash."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rigray.errors import AlreadyOwned, RigrayError
from rigray.journal.database import is_url, open_database
from rigray.journal.sqlite import IN_MEMORY
from rigray.journal.writer import Journal, Superseded, UnstorableRuns
from rigray.runtime.hosts import Host
from rigray.runtime.links import Link
from rigray.runtime.scheduler import Scheduler

log = logging.getLogger("rigray")
_MAX_PAUSE_S = 1.0
_OWN_LOCK_PATIENCE_S = 60.0
"""How long a database server may go on holding the lock of a connection that we have lost."""


@dataclass(frozen=True)
class Launch:
    """What a scheduler is started with, each time."""

    name: str
    store: str = field(repr=False)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    endpoint_file: str | None = None
    """Where to write the scheduler's address, for `connect` from the same folder."""
    start_timeout_s: float | None = None
    detached: bool = False
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    """The deployer's variables, with its folder as PWD, for actors in a Ray that rigray started earlier."""
    log_file: str | None = None


class _Secrets(dict[str, str]):
    """Credentials that say when they change."""

    on_change: Callable[[dict[str, str]], None] | None = None

    def update(self, given: Mapping[str, str]) -> None:  # type: ignore[override]
        if not given.items() <= self.items():
            super().update(given)
            if self.on_change:
                self.on_change(dict(self))


class Service:
    def __init__(self, launch: Launch, host: Host) -> None:
        self.scheduler: Scheduler | None = None
        self.on_closed: Callable[[], None] = lambda: None
        """Called before callers are told that the deployment is gone."""
        self._launch = launch
        self._host = host
        self.secrets = _Secrets(launch.secrets)
        self._unstorable: dict[str, str] = {}

    async def open(self, *, serve: bool) -> None:
        """Take the lease and resume. Raises if the store is owned or cannot be used."""
        launch = self._launch
        journal = await asyncio.to_thread(
            lambda: Journal(open_database(launch.store, launch.name, create=True), launch.name)
        )
        scheduler = None
        try:
            self.scheduler = scheduler = Scheduler(launch.name, journal, self._host, self.secrets, self._unstorable)
            latest = dict(self.secrets)
            await scheduler.start(serve=serve)
            if serve:  # a worker that was being replaced still knows the credentials from before
                scheduler.add_secrets(latest)
            scheduler.spawn(journal.database.watch())  # a lock is lost with its connection, and must be taken again
        except BaseException as error:
            if scheduler:
                scheduler.end(error)
            journal.close()
            raise

    def accept(self, link: Link) -> None:
        if self.scheduler and not self.scheduler.is_closed:
            self.scheduler.accept(link)
        else:
            link.close()

    async def run(self) -> None:
        """Serve until the deployment is shut down or superseded. Its workers are then gone, and its store is free."""
        while True:
            scheduler = self.scheduler
            assert scheduler is not None
            error = await scheduler.ended
            is_hopeless = isinstance(error, UnstorableRuns) and error.reasons.keys() <= self._unstorable.keys()
            if error is None or is_hopeless or isinstance(error, Superseded) or self._launch.store == IN_MEMORY:
                break
            log.error(
                "the scheduler reloads after an error: %s",
                error,
                exc_info=None if isinstance(error, RigrayError) else error,
            )
            if isinstance(error, UnstorableRuns):
                self._unstorable.update(error.reasons)
            scheduler.callers.close(for_good=False)
            scheduler.journal.close()
            if not await self.reopen(serve=scheduler.fleet.is_active):
                return
        if error is not None:
            log.error("the scheduler stops: %s", error, exc_info=None if isinstance(error, RigrayError) else error)
        if not isinstance(error, Superseded):  # else the workers may be the new owner's by now
            await self._host.close()
        scheduler.journal.close()
        self.on_closed()
        scheduler.callers.close(for_good=True)

    async def reopen(self, *, serve: bool) -> bool:
        """Try until the store works again. Return False if someone else has taken it."""
        pause_s, locked_since = 0.05, None
        while True:
            await asyncio.sleep(pause_s)
            try:
                await self.open(serve=serve)
            except AlreadyOwned as error:
                locked_since = locked_since or time.monotonic()
                if time.monotonic() < locked_since + _OWN_LOCK_PATIENCE_S and await asyncio.to_thread(self._may_be_us):
                    continue
                log.error("the scheduler stops: %s", error)
                return False
            except RigrayError as error:
                log.warning("%s", error)
                pause_s = min(pause_s * 2, _MAX_PAUSE_S)
            else:
                return True

    def _may_be_us(self) -> bool:
        """Say whether the lock may belong to a connection of ours, or of the scheduler that we were restarted for."""
        if not is_url(self._launch.store):
            return False
        if self.scheduler is None:
            return True
        try:
            with contextlib.closing(open_database(self._launch.store, self._launch.name)) as database:
                return database.query("SELECT epoch FROM deployment") == [(self.scheduler.journal.epoch,)]
        except RigrayError:
            return True
