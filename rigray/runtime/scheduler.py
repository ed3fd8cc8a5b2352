"""The scheduler's loop, for as long as one lease lasts: facts go to the core, then commit, then act.

The commit blocks the event loop on purpose. What arrives meanwhile waits in its socket, and shares the next one.
"""

import asyncio
import math
import pkgutil
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from rigray.core.board import Commands
from rigray.core.engine import FINISHED, Engine
from rigray.journal.writer import Journal
from rigray.runtime.callers import Callers
from rigray.runtime.control import Control
from rigray.runtime.extension import EXTENSIONS, Extension
from rigray.runtime.fleet import Fleet
from rigray.runtime.followers import Followers
from rigray.runtime.hosts import Host
from rigray.runtime.links import Link
from rigray.runtime.revisions import Revisions
from rigray.runtime.stored import Stored
from rigray.spec.messages import Hello
from rigray.spec.secrets import Scrubber

_SLOW_COMMIT_S = 0.1


class Scheduler:
    def __init__(
        self, name: str, journal: Journal, host: Host, secrets: dict[str, str], unstorable: dict[str, str]
    ) -> None:
        self.name = name
        self.journal = journal
        self.host = host
        self.secrets = secrets
        self.unstorable = unstorable
        """The runs that broke an earlier scheduler's commit, each with the reason. They would break the next too."""
        self.scrubber = Scrubber(secrets.values())
        self.engine = Engine(journal.last_run_number())
        self.store = Stored(self)
        self.fleet = Fleet(self)
        self.followers = Followers(self)
        self.callers = Callers(self)
        self.revisions = Revisions(self)
        self.extend([pkgutil.resolve_name(name)(self) for name in EXTENSIONS])
        self.control = Control(self)
        self.resumed = 0
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[BaseException | None] = self._loop.create_future()
        """Gets None after a shutdown, or the error after which nothing in memory can be trusted."""
        self.is_closed = False
        self._ready = False
        self._early: list[tuple[Link, list[Any]]] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._after_commit: list[tuple[Callable[..., object], tuple[Any, ...], bool]] = []
        self._is_stirred = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._last_tick = time.time()

    def extend(self, extensions: list[Extension]) -> None:
        """Have these, and no others, follow the core."""
        self.extensions = extensions
        self._before_commit, self._committed = self._hooks("before_commit"), self._hooks("committed")

    def _hooks(self, name: str) -> list[Callable[[Commands], None]]:
        return [
            getattr(each, name) for each in self.extensions if getattr(type(each), name) is not getattr(Extension, name)
        ]

    async def start(self, *, serve: bool) -> None:
        """Resume from the journal. Without `serve`, no worker is started until a deploy says which revision to run."""
        self.stir()
        runs = self.store.load_unfinished()
        self.store.fail_unstorable()  # before their workers hand in the same results again
        await self.fleet.adopt()
        self.stir()
        for run in runs:
            self.engine.activate(run)
        self.resumed = sum(run.header.parent is None for run in runs)
        if serve:
            self.begin_serving()
        self._ready = True
        for link, messages in self._early:
            self.callers.receive(self.callers.join(link), messages)
        self._early = []

    def begin_serving(self) -> None:
        self.fleet.is_active = bool(self.engine.catalog.number)
        self.stir()
        self.engine.out.fleet_changed = True
        for extension in self.extensions if self.fleet.is_active else ():
            extension.serving(self.engine.catalog.current)

    def accept(self, link: Link) -> None:
        """Take a new link. Its first message says whether it is from a worker or a caller."""

        def first_messages(messages: Sequence[Any]) -> None:
            if self.is_closed:
                link.close()
            elif isinstance(messages[0], Hello):
                if member := self.fleet.join(link, messages[0]):
                    self.fleet.receive(member, messages[1:])
            elif self._ready:
                self.callers.receive(self.callers.join(link), messages)
            else:
                self._early.append((link, waiting := list(messages)))
                link.on_messages = waiting.extend

        link.on_messages = first_messages
        link.on_error = self.end

    def add_secrets(self, secrets: Mapping[str, str]) -> None:
        self.secrets.update(secrets)
        self.scrubber = Scrubber(self.secrets.values())

    def cancel(self, run_id: str) -> bool:
        """Cancel a run unless it has ended. Call this only just after a commit."""
        run = self.engine.runs.get(run_id)
        if run is None and (stored := self.journal.require_run(run_id)).status not in FINISHED:
            if self.engine.has_just_left(run_id):
                return False
            run = self.store.wake(stored)
        if run is not None:
            self.stir()
            self.engine.cancel(run)
        return run is not None

    # The loop.

    def stir(self) -> None:
        """Call this before giving the core a fact. It sets the core's time, and has a tick follow."""
        self.engine.now = time.time()
        if not self._is_stirred:
            self._is_stirred = True
            self._loop.call_soon(self.tick)

    def after_commit(self, action: Callable[..., object], *arguments: Any, again: bool = False) -> None:
        """Do something once the journal agrees with memory. With `again`, what it does is committed in turn."""
        self._after_commit.append((action, arguments, again))
        self.stir()

    def tick(self) -> None:
        """Commit what has happened, then act on it."""
        if self.is_closed or not self._is_stirred:
            return
        try:
            self._tick()
        except Exception as error:
            self.end(error)

    def _tick(self) -> None:
        engine, callers, store = self.engine, self.callers, self.store
        engine.now = time.time()
        engine.steps.attempts.heard_until, self._last_tick = self._last_tick, engine.now  # sockets are read in between
        if store.next_wake <= engine.now and self.fleet.is_active:
            store.wake_due()
        engine.advance()
        while engine.fetches or (callers.held and callers.admit_held()):
            store.fetch_children()
            engine.advance()
        commands = engine.flush()
        self.followers.show_records(commands.touched)
        for hook in self._before_commit:
            hook(commands)
        self.journal.commit(commands, engine.now)
        if (delay_s := time.time() - engine.now) > _SLOW_COMMIT_S:
            engine.steps.attempts.sent_late(delay_s)

        self._is_stirred = False
        self.fleet.act(commands)
        callers.committed(commands)
        callers.send_mail()
        store.committed(commands)
        for hook in self._committed:
            hook(commands)
        if self._after_commit:
            actions, self._after_commit = self._after_commit, []
            for action, arguments, again in sorted(actions, key=lambda entry: entry[2]):
                action(*arguments)
                if again:
                    self.stir()
                else:
                    callers.send_mail()
        if (engine.pools.dirty and not engine.draining) or (callers.held and commands.statuses):
            self.stir()
        self._set_timer(min(engine.next_wake(), store.next_wake if self.fleet.is_active else math.inf))

    def _set_timer(self, due: float) -> None:
        if due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = self._loop.call_later(min(max(due - time.time(), 0.0) + 0.001, 86400), self._on_timer)

    def _on_timer(self) -> None:
        self._timer_due = math.inf
        self.stir()

    def spawn[T](self, work: Coroutine[Any, Any, T], *, reported: bool = False) -> asyncio.Task[T]:
        """Run a task that ends with this scheduler. Its error ends the scheduler, unless the caller `reported` it."""

        def done(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not reported:
                self.end(error)

        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    def end(self, error: BaseException | None) -> None:
        """Stop admitting, dispatching and committing, at once."""
        if self.is_closed:
            return
        self.is_closed = True
        if self._timer:
            self._timer.cancel()
        for task in self._tasks:
            task.cancel()
        for link in [member.link for member in self.fleet.members.values()] + [link for link, _ in self._early]:
            if link:
                link.on_messages = lambda messages: None
                link.close()
        for caller in self.callers.all:
            caller.link.on_messages = lambda messages: None
        self.ended.set_result(error)
