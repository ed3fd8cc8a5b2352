"""Turns a journal's rows into what people look at: a list of runs, and one run's steps and calls."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from rigray.core import records as r
from rigray.errors import BadInput, Failure, suggest
from rigray.journal.reader import JournalReader, StoredRun
from rigray.spec import changes
from rigray.spec.messages import ONCE, SPOKE, Usage
from rigray.spec.reports import HistoryEntry
from rigray.spec.values import decode

STATUSES = ("queued", "running", "parked", "succeeded", "failed", "cancelled")


@dataclass
class RunInfo:
    id: str
    status: str
    revision: int
    created: float
    ended: float | None
    idempotency_key: str | None
    session: str | None
    parent: str | None
    error: Failure | None


@dataclass
class AttemptInfo:
    number: int
    version: str
    started: float
    queued_s: float
    elapsed_s: float
    error: Failure | None


@dataclass
class CallInfo:
    kind: str
    target: str
    time: float
    input: Any = None
    output: Any = None
    error: Failure | None = None
    elapsed_s: float = 0.0
    usage: Usage | None = None
    is_open: bool = False


@dataclass
class StepInfo:
    """One activation of a node. `key` adds the pass, the item or the call to the node's id."""

    key: str
    node: str
    status: str
    version: str | None = None
    input: Any = None
    output: Any = None
    attempts: list[AttemptInfo] = field(default_factory=list)
    calls: list[CallInfo] = field(default_factory=list)

    @property
    def error(self) -> Failure | None:
        return self.attempts[-1].error if self.attempts else None


@dataclass
class RunDetail:
    run: RunInfo
    input: Any
    output: Any
    steps: list[StepInfo]
    warnings: list[str]


def _info(run: StoredRun) -> RunInfo:
    h = run.header
    parent = h.parent[0] if h.parent else None
    return RunInfo(h.id, run.status, h.revision, h.created, run.ended, h.key, h.session, parent, run.failure)


def list_runs(
    journal: JournalReader, status: str | None = None, limit: int = 20, before: str | None = None
) -> list[RunInfo]:
    """Return a page of runs, newest first, without child runs. `before` is the last id of the page before."""
    where, parameters = ["root IS NULL"], list[Any]()
    if status is not None:
        if status not in STATUSES:
            raise BadInput(f'"{status}" is not a status.{suggest(status, STATUSES)}')
        where.append("status = ?" if status == "succeeded" else "status != 'succeeded' AND status = ?")
        parameters.append(status)
    if before is not None:
        where.append("number < ?")
        parameters.append(journal.require_run(before).header.number)
    runs = journal.runs(
        f"{' AND '.join(where)} ORDER BY number DESC LIMIT ?", [*parameters, max(limit, 0)], values=False
    )
    return [_info(run) for run in runs]


def revision_history(journal: JournalReader, limit: int = 20) -> list[HistoryEntry]:
    """Return the latest revisions, newest first."""
    entries = []
    for c in journal.changes()[::-1][: max(limit, 0)]:
        diff = changes.diff(journal.revision(c.number - 1), journal.revision(c.number)) if c.number > 1 else ""
        entries.append(
            HistoryEntry(
                revision=c.number,
                kind=c.kind,
                summary=c.summary,
                author=c.author,
                reason=c.reason,
                time=c.time,
                diff=diff,
            )
        )
    return entries


def run_info(journal: JournalReader, run_id: str) -> RunInfo:
    runs = journal.runs("id = ?", [run_id], values=False)
    return _info(runs[0] if runs else journal.require_run(run_id))


def run_detail(journal: JournalReader, run_id: str) -> RunDetail:
    run = journal.require_run(run_id)
    timeline = _Timeline()
    for record in journal.records(run.header):
        timeline.add(record)
    steps = list(timeline.steps.values())
    for step in steps:
        if step.status == "running" and run.ended:
            step.status = "stopped"
        elif step.status == "running" and run.status == "parked":
            step.status = "waiting"
    return RunDetail(_info(run), decode(run.header.input), decode(run.output), steps, timeline.warnings)


class _Timeline:
    def __init__(self) -> None:
        self.steps: dict[str, StepInfo] = {}
        self.warnings: list[str] = []
        self._turns: dict[str, int] = {}
        self._items: dict[str, list[Any]] = {}
        self._open_calls: dict[tuple[str, str], CallInfo] = {}

    def _key(self, node: str) -> str:
        return f"{node}@{self._turns[node]}" if node in self._turns else node

    def _step(self, key: str) -> StepInfo:
        if key not in self.steps:  # an item of a for_each
            fan, _, index = key.partition("[")
            item = self._items[fan][int(index[:-1])]
            self.steps[key] = StepInfo(key, re.split(r"[@\[]", key)[0], "running", input=item)
        return self.steps[key]

    def add(self, record: r.AnyRecord) -> None:
        match record:
            case r.Opened(each=True):
                self._items[self._key(record.node)] = decode(record.value)
            case r.Opened():
                key = self._key(record.node)
                self.steps[key] = StepInfo(key, record.node, "running", record.version, decode(record.value))
            case r.Undo():
                self.steps[record.step] = StepInfo(
                    record.step, record.node, "running", record.version, decode(record.value)
                )
            case r.Closed(skipped=True):
                self.steps[self._key(record.node)] = StepInfo(self._key(record.node), record.node, "skipped")
            case r.Looped():
                self._turns.update({node: self._turns.get(node, 0) + 1 for node in record.reset})
            case r.Attempted():
                self._attempted(self._step(record.step), record)
            case r.Requeued():
                self._step(record.step).status = "running"
            case r.Substituted():
                step = self._step(record.step)
                step.status, step.output = "substituted", decode(record.value)
            case r.Called():
                self._called(record)
            case r.Returned():
                self._returned(record)
            case r.Warned():
                self.warnings.append(record.message)

    def _attempted(self, step: StepInfo, record: r.Attempted) -> None:
        elapsed_s, failure = record.elapsed_us / 1e6, record.failure
        step.attempts.append(
            AttemptInfo(
                record.attempt, record.version, record.ended - elapsed_s, record.queued_us / 1e6, elapsed_s, failure
            )
        )
        step.version, step.output = record.version, decode(record.value)
        step.status = "succeeded" if failure is None else "stopped" if failure.code == "stopped" else "failed"
        if record.input is not None:
            step.input = decode(record.input)

    def _called(self, record: r.Called) -> None:
        if record.kind == ONCE and not record.call:  # the intent of a whole step
            return
        call = CallInfo(record.kind, record.target, record.time, decode(record.value), is_open=True)
        self._step(record.step).calls.append(call)
        self._open_calls[record.step, record.call] = call
        if record.kind == SPOKE:
            key = f"{record.step}/{record.call}"
            self.steps.setdefault(key, StepInfo(key, record.target, "running", record.version, call.input))

    def _returned(self, record: r.Returned) -> None:
        if record.kind == ONCE and not record.call:
            return
        call = self._open_calls.pop((record.step, record.call), None)
        if call is None:
            call = CallInfo(record.kind, record.target, record.time - record.elapsed_s)
            self._step(record.step).calls.append(call)
        call.kind, call.output, call.error, call.is_open = record.kind, decode(record.value), record.failure, False
        call.elapsed_s, call.usage = record.elapsed_s, record.usage
        if record.input is not None:
            call.input = decode(record.input)
