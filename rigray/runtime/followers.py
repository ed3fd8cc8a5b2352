"""Tells callers how runs are going, and what nodes print. That is dropped for a reader that has fallen behind."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rigray.core.records import Attempted, Opened, Question, Requeued
from rigray.core.state import Run
from rigray.runtime.masks import Masks
from rigray.runtime.recent_text import RecentText
from rigray.spec.messages import Followed, Printed, Progress

if TYPE_CHECKING:
    from rigray.runtime.callers import Caller, Ticket
    from rigray.runtime.scheduler import Scheduler

_SLOW_READER_BYTES = 4 * 2**20


class Followers:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._following: dict[str, dict[Ticket, bool]] = {}
        """For each run, its followers, and whether each has been told that it lags."""
        self._recent = RecentText()
        self._printed: list[Printed] = []

    @functools.cached_property
    def _masks(self) -> Masks:
        return Masks.of(self._scheduler)

    def follow(self, ticket: Ticket, run_id: str) -> None:
        """Begin with what a late reader has missed: the text so far, and the questions that are open."""
        self._following.setdefault(run_id, {})[ticket] = False
        questions = self._scheduler.journal.questions("root = ?", [run_id])
        for progress in (*self._recent.of(run_id), *map(_as_progress, questions)):
            self._post(ticket, progress)

    def forget(self, run_id: str, tickets: Iterable[Ticket]) -> None:
        if followers := self._following.get(run_id):
            for ticket in tickets:
                followers.pop(ticket, None)
            if not followers:
                del self._following[run_id]

    def show_records(self, runs: dict[Run, None]) -> None:
        """Tell of the steps in the records that are about to be committed."""
        self._masks.observe(runs)
        if self._printed:
            self._print()
        for run in runs if self._following else ():
            root = run.header.root or run.id
            for record in run.log if root in self._following else ():
                if isinstance(record, Opened):
                    self._show(root, Progress(run.id, record.node, record.node, "started"))
                elif isinstance(record, Requeued):
                    self._show(root, Progress(run.id, record.node, record.step, "reset"))
                elif isinstance(record, Attempted):
                    node = self._engine.catalog.lanes[record.version].version.node
                    kind, text = ("failed", record.failure.message) if record.failure else ("finished", "")
                    self._show(root, Progress(run.id, node, record.step, kind, text and self._masks.text(root, text)))

    def show_question(self, question: Question) -> None:
        self._show(question.root, _as_progress(question))

    def remind(self, question: Question, waiting: Iterable[Ticket]) -> None:
        """Those who only wait for a run's outcome hear of its questions too, or they would wait in silence."""
        for ticket in waiting:
            if ticket not in self._following.get(question.root, ()):
                self._post(ticket, _as_progress(question))

    def pass_on(self, message: Progress | Printed) -> None:
        if isinstance(message, Progress):
            run = self._engine.runs.get(message.run)
            root, step = (run.header.root or run.id, run.steps.get(message.step)) if run else (message.run, None)
            self._recent.add(root, message, step.attempt if step else 0)
            self._show(root, message)
        else:
            self._printed.append(message)  # until the values that came with it are known

    def _show(self, run_id: str, progress: Progress) -> None:
        followers = self._following.get(run_id, {})
        for ticket, was_lagging in followers.items():
            followers[ticket] = is_lagging = _is_slow(ticket[0])
            if not (is_lagging and was_lagging):
                self._post(ticket, Progress(run_id, "", "", "lagged") if is_lagging else progress)

    def _post(self, ticket: Ticket, progress: Progress) -> None:
        self._scheduler.callers.post(ticket[0], Followed(ticket[1], progress))

    def warn(self, line: str) -> None:
        """Show a line of the scheduler's log to whoever is shown what nodes print."""
        for caller in self._listeners():
            self._scheduler.callers.post(caller, Printed("", f"{line}\n", True))

    def _listeners(self, run_ids: Iterable[str] = ()) -> list[Caller]:
        """Pick one caller in each process: one that waits for these runs, so the text comes first, else the oldest."""
        callers = self._scheduler.callers
        ranked = (*reversed(callers.all), *callers.waiting_for(run_ids))
        picked = {caller.process: caller for caller in ranked if caller.process}
        return [caller for caller in picked.values() if not _is_slow(caller)]

    def _print(self) -> None:
        printed, self._printed = self._printed, []
        for message in printed:
            listeners = self._listeners(message.runs)
            for run_id in message.runs if self._masks.fields else ():
                message.text = self._masks.masker(run_id).text(message.text)
            for caller in listeners:
                self._scheduler.callers.post(caller, message)
            if not listeners:
                print(f"[{message.node}] {message.text}", end="", file=sys.stderr, flush=True)


def _is_slow(caller: Caller) -> bool:
    return caller.link.backlog() >= _SLOW_READER_BYTES


def _as_progress(question: Question) -> Progress:
    return Progress(question.root, question.node, question.step, question.kind, question.id)
