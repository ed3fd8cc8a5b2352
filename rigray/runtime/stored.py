"""Brings what is stored into the core: revisions, unfinished runs at start, and parked runs when they are needed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rigray.core import moving
from rigray.core.board import Commands
from rigray.core.engine import FINISHED
from rigray.core.records import AnyRecord, Header, Moved, Warned
from rigray.core.state import CODE, Run
from rigray.errors import Failure
from rigray.journal.reader import StoredRun
from rigray.journal.sessions import latest_turns

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

_WAKE_BATCH = 500


class Stored:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._journal = scheduler.journal
        self.changes = self._journal.changes()
        self.next_wake = self._journal.next_wake() or math.inf
        self._has_broken = bool(self._journal.database.query("SELECT 1 FROM questions WHERE kind = ? LIMIT 1", [CODE]))
        self._sessions_to_look_at: set[str] = set()

    def load_unfinished(self) -> list[Run]:
        """Load the current revision, and the runs that were active. They are not yet set going."""
        for change in self.changes:
            self._engine.catalog.note(change)
        if self.changes:
            self._engine.revision_committed(self.changes[-1], self._journal.revision(self.changes[-1].number))
        queued = self._journal.database.query(
            "SELECT DISTINCT session FROM runs WHERE status != 'succeeded' AND status = 'queued'"
        )
        self._sessions_to_look_at.update(session for (session,) in queued)
        return [run for stored in self._journal.runs_with_status("running") for run in self._load(stored)]

    def fail_unstorable(self) -> None:
        """Fail the runs whose data broke a commit, so that all others can go on."""
        scheduler = self._scheduler
        for id, reason in scheduler.unstorable.items():
            if (stored := self._journal.run(id)) is None:
                continue  # it is refused when its caller submits it again
            failure = scheduler.scrubber.failure(Failure("unstorable", f"its data cannot be stored: {reason}"))
            if stored.status not in FINISHED:
                self.wake(stored)
            for run in [run for run in self._engine.runs.values() if id in (run.id, run.header.root)]:
                self._engine.steps.fail_run(run, failure)
            scheduler.after_commit(scheduler.unstorable.pop, id)

    def learn(self, number: int) -> None:
        """Make a revision known to the core, with those that hold replacements for its withdrawn versions."""
        catalog = self._engine.catalog
        if number not in catalog.revisions:
            for wanted in [number, *(change.number for change in self.changes[number:] if change.withdrawn)]:
                if wanted not in catalog.revisions:
                    catalog.learn(wanted, self._journal.revision(wanted))

    def _load(self, stored: StoredRun) -> Iterator[Run]:
        """Load a run, after any parked ancestors. Yield those that were not in memory."""
        header = stored.header
        if header.id in self._engine.runs:
            return
        if header.parent and header.parent[0] not in self._engine.runs:
            parent = self._journal.require_run(header.parent[0])
            if parent.status == "parked" and not self._has_just_left(parent.header.id):
                yield from self._load(parent)
        yield self._engine.load(header, self.records(header))

    def records(self, header: Header) -> list[AnyRecord]:
        """Read a run's records, and make known every revision that they speak of."""
        records = self._journal.records(header)
        for number in (*(record.revision for record in records if isinstance(record, Moved)), header.revision):
            self.learn(number)
        return records

    def move(self, stored: StoredRun) -> str | None:
        """Have a paused run go on under the current revision. Return why it cannot, if so."""
        header = stored.header
        if header.parent or stored.status not in ("parked", "queued") or header.id in self._engine.runs:
            return "only a paused run that is not a child run can be moved"
        records = self.records(header)
        if why := self._obstacle(header, records):
            return why
        self._scheduler.stir()
        if stored.status == "queued":
            number = self._engine.catalog.number
            self._journal.defer("UPDATE runs SET revision = ? WHERE number = ?", [number, header.number])
        else:
            self._engine.activate(self._load_moved(header, records))
        return None

    def _obstacle(self, header: Header, records: list[AnyRecord]) -> str | None:
        catalog = self._engine.catalog
        latest = catalog.plan(replace(header, revision=catalog.number))
        return moving.obstacle(records, catalog.plan(header), latest, catalog)

    def _load_moved(self, header: Header, records: list[AnyRecord]) -> Run:
        moved = Moved(header.revision)
        run = self._engine.load(replace(header, revision=self._engine.catalog.number), [*records, moved])
        run.log.append(moved)
        return run

    def _load_on_latest(self, header: Header) -> Run:
        records = self.records(header)
        if (why := self._obstacle(header, records)) is None:
            return self._load_moved(header, records)
        run = self._engine.load(header, records)
        run.log.append(Warned(f"it stays on revision {header.revision}: {why}"))
        return run

    def _has_just_left(self, run_id: str) -> bool:
        """Say whether a run has ended since the last commit, so that what is stored about it is out of date."""
        return any(run.id == run_id and run.status != "running" for run in self._engine.out.statuses)

    def wake(self, stored: StoredRun, *, reopen: bool = False, compensate: bool = False, latest: bool = False) -> Run:
        """Have a run in memory and going. One that has failed can `reopen` its unfinished steps, or `compensate`.

        With `latest`, a run that is reopened goes on under the current revision, if what it has done still fits that.
        """
        if run := self._engine.runs.get(stored.header.id):
            return run
        self._scheduler.stir()
        header = stored.header
        is_behind = reopen and latest and not header.parent and header.revision != self._engine.catalog.number
        *ancestors, run = [self._load_on_latest(header)] if is_behind else self._load(stored)
        for ancestor in ancestors:
            self._engine.activate(ancestor)
        if reopen:
            self._engine.reopen(run)
            if run.status == "running" and not run.steps:  # it was cancelled before its turn in its session
                self._engine.begin(run, self._history(run))
        elif compensate:
            self._engine.compensate(run)
        else:
            self._engine.activate(run)
        return run

    def fetch_children(self) -> None:
        """Do what the core has asked for child runs that are not in memory."""
        fetches, self._engine.fetches = self._engine.fetches, []
        for run_id, purpose in fetches:
            if self._has_just_left(run_id):
                if purpose == "reopen":
                    self._scheduler.after_commit(self._engine.fetches.append, (run_id, purpose), again=True)
                continue
            stored = self._journal.require_run(run_id)
            if purpose == "reopen":
                self.wake(stored, reopen=True)
            elif stored.status not in FINISHED:
                self._engine.cancel(self.wake(stored))

    def wake_due(self) -> None:
        due = self._journal.due(self._engine.now, _WAKE_BATCH)
        for run_id in due:
            if not self._has_just_left(run_id):
                self.wake(self._journal.require_run(run_id))
        self.next_wake = math.inf
        self._scheduler.after_commit(self._find_next_wake)

    def _find_next_wake(self) -> None:
        self.next_wake = self._journal.next_wake() or math.inf

    def retry_broken(self, lane: str) -> None:
        """A version has a working actor again: go on with the steps that were parked for the lack of one."""

        def retry() -> None:
            questions = self._journal.questions("kind = ?", [CODE])
            self._has_broken = bool(questions)
            for question in questions:
                if question.node == self._engine.catalog.lanes[lane].version.node:
                    run = self.wake(self._journal.require_run(question.run_id))
                    if (step := run.steps.get(question.step)) and step.open_calls(CODE) and step.lane.workers:
                        self._engine.steps.calls.settle(step, CODE, None)

        if self._has_broken:
            self._scheduler.after_commit(retry, again=True)

    def committed(self, commands: Commands) -> None:
        for run, wake in commands.statuses.items():
            if wake is not None:
                self.next_wake = min(self.next_wake, wake)
            if run.header.session is not None and run.status not in ("running", "parked"):
                self._sessions_to_look_at.add(run.header.session)
        if commands.questions:
            self._has_broken |= any(getattr(question, "kind", None) == CODE for question in commands.questions)
        while self._sessions_to_look_at and self._scheduler.fleet.is_active:
            self._next_turn(self._sessions_to_look_at.pop())

    # Sessions: their runs take turns, in the order in which they were accepted.

    def _next_turn(self, session: str) -> None:
        unfinished = (
            "session = ? AND status IN ('running', 'parked', 'queued') ORDER BY status = 'queued', number LIMIT 1"
        )
        for stored in self._journal.runs(unfinished, [session]):
            if stored.status == "queued":
                self._scheduler.stir()
                for run in self._load(stored):
                    self._engine.begin(run, self._history(run))

    def _history(self, run: Run) -> bytes | None:
        session, revision = run.header.session, self._engine.catalog.revisions[run.revision]
        return (
            None if session is None else self._journal.history_for(run, latest_turns(self._journal, session, revision))
        )
