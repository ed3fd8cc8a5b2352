"""Turns a journal's rows into what people look at: a list of runs, and one run's steps and calls."""

import re
from dataclasses import dataclass, field
from typing import Any

from rigray.core import records as r
from rigray.errors import BadInput, Failure, NotFound, suggest
from rigray.journal.masking import masker_query, sensitive_fields
from rigray.journal.reader import JournalReader, StoredRun
from rigray.journal.turns import Query, at_once
from rigray.spec import changes
from rigray.spec.messages import MARKED, ONCE, SPOKE, Usage
from rigray.spec.reports import HistoryEntry
from rigray.spec.sensitive import Masker
from rigray.spec.values import decode

STATUSES = ("queued", "running", "parked", "succeeded", "failed", "cancelled")
_STRETCH = 2000
"""How many runs a list looks at between pauses."""


@dataclass
class RunInfo:
    """How a run stands. Times are in seconds since 1970, and `parent` is the run that a child run belongs to."""

    id: str
    status: str
    revision: int
    created: float
    ended: float | None
    idempotency_key: str | None
    session: str | None
    parent: str | None
    error: Failure | None
    forked_from: str | None = None


@dataclass
class AttemptInfo:
    """One try of a step: by which version, how long it waited and ran, and why it failed if it did."""

    number: int
    version: str
    started: float
    queued_s: float
    elapsed_s: float
    error: Failure | None


@dataclass
class CallInfo:
    """A step's call to a model, tool, memory, spoke, child run or person. While `is_open`, it has no answer."""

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
        """Why its last attempt failed, if it did."""
        return self.attempts[-1].error if self.attempts else None


@dataclass
class RunDetail:
    """A run with its input, its output and its steps, in the order in which they were opened."""

    run: RunInfo
    input: Any
    output: Any
    steps: list[StepInfo]
    warnings: list[str]
    taken: list[tuple[str, str]] = field(default_factory=list)
    """The flow edges that the run took, in any pass."""
    trace: str | None = None
    """The id of its trace, if it is part of one."""


def _info(run: StoredRun, masker: Masker) -> RunInfo:
    h = run.header
    key, session = h.key and masker.text(h.key), h.session and masker.text(h.session)
    parent, error = h.parent[0] if h.parent else None, run.failure and masker.failure(run.failure)
    return RunInfo(h.id, run.status, h.revision, h.created, run.ended, key, session, parent, error, h.forked_from)


def run_infos(journal: JournalReader, runs: list[StoredRun]) -> Query[list[RunInfo]]:
    """Describe stored runs, with their sensitive values masked."""
    fields, infos = sensitive_fields(journal), []
    for run in runs:
        h = run.header
        masker = yield from masker_query(journal, h.root or h.id, fields if run.failure or h.key or h.session else ())
        if not fields or journal.database.query("SELECT 1 FROM runs WHERE number = ?", [h.number]):
            infos.append(_info(run, masker))  # one that was pruned meanwhile has an incomplete masker
    return infos


def list_runs(
    journal: JournalReader, status: str | None = None, limit: int = 20, before: str | None = None
) -> list[RunInfo]:
    """Return a page of runs, newest first, without child runs. `before` is the last id of the page before."""
    return at_once(runs_query(journal, status, limit, before))


def runs_query(journal: JournalReader, status: str | None, limit: int, before: str | None) -> Query[list[RunInfo]]:
    """Like `list_runs`, with pauses: no index tells child runs, or those that succeeded, from the rest."""
    if status is not None and status not in STATUSES:
        raise BadInput(f'"{status}" is not a status.{suggest(status, STATUSES)}')
    where, given = "root IS NULL AND number < ? AND number >= ?", [] if status is None else [status]
    if status is not None:
        where += " AND status = ?" if status == "succeeded" else " AND status != 'succeeded' AND status = ?"
    top = journal.last_run_number() + 1 if before is None else journal.require_run(before).header.number
    runs: list[StoredRun] = []
    [(low,)] = journal.database.query("SELECT coalesce(min(number), ?) FROM runs", [top])
    while len(runs) < limit and top > low:
        page = [top, top - _STRETCH, *given, limit - len(runs)]
        runs += journal.runs(f"{where} ORDER BY number DESC LIMIT ?", page, values=False)
        top -= _STRETCH
        yield
    return (yield from run_infos(journal, runs))


def revisions_query(journal: JournalReader, limit: int) -> Query[list[HistoryEntry]]:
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
        yield
    return entries


def runs_of_trace(journal: JournalReader, trace: str, limit: int = 20) -> list[str]:
    """Return the ids of the first runs that are part of a trace."""
    sql = "SELECT id FROM traces JOIN runs ON number = run WHERE trace = ? ORDER BY run LIMIT ?"
    return [run_id for (run_id,) in journal.database.query(sql, [trace.lower(), limit])]


def trace_of(journal: JournalReader, root: str) -> str | None:
    """Return the id of the trace that a run is part of."""
    rows = journal.database.query("SELECT trace FROM traces JOIN runs ON number = run WHERE id = ?", [root])
    return str(rows[0][0]) if rows else None


def _first_of_trace(journal: JournalReader, name: str) -> StoredRun:
    return journal.require_run(next(iter(runs_of_trace(journal, name, 1)), name))


def run_info(journal: JournalReader, run_id: str) -> RunInfo:
    """Say how a run stands, given its id or its trace's."""
    return at_once(info_query(journal, run_id))


def info_query(journal: JournalReader, run_id: str) -> Query[RunInfo]:
    """Like `run_info`, with pauses."""
    for info in (yield from run_infos(journal, [find_run(journal, run_id)])):
        return info
    raise NotFound(f'the run "{run_id}" was deleted while it was being read')


def find_run(journal: JournalReader, name: str) -> StoredRun:
    """Return the run with this id, or the first of this trace, without its large values. Raises `NotFound`."""
    return next(iter(journal.runs("id = ?", [name], values=False)), None) or _first_of_trace(journal, name)


def run_detail(journal: JournalReader, run_id: str) -> RunDetail:
    """Return all that the journal holds about a run, with its sensitive values masked."""
    return at_once(detail_query(journal, run_id))


def detail_query(journal: JournalReader, run_id: str) -> Query[RunDetail]:
    """Like `run_detail`, with pauses. It gives the run as it was at the start."""
    run = journal.run(run_id) or _first_of_trace(journal, run_id)
    timeline = _Timeline()
    for record in journal.each_record(run.header, history=False):
        timeline.add(record)
        yield
    steps = list(timeline.steps.values())
    for step in steps:
        if step.status == "running" and run.ended:
            step.status = "stopped"
        elif step.status == "running" and run.status == "parked":
            step.status = "waiting"
    masker = yield from masker_query(journal, run.header.root or run.header.id)
    find_run(journal, run.header.id)  # had another process pruned it meanwhile, the masker would be incomplete
    detail = RunDetail(_info(run, masker), decode(run.header.input), decode(run.output), steps, timeline.warnings)
    detail.taken, detail.trace = list(timeline.taken), trace_of(journal, run.header.root or run.header.id)
    if masker:
        yield from _mask(detail, masker)
    return detail


def _mask(detail: RunDetail, masker: Masker) -> Query[None]:
    calls = [call for step in detail.steps for call in step.calls]
    holders: list[RunDetail | StepInfo | CallInfo] = [detail, *detail.steps, *calls]
    for holder in holders:
        holder.input, holder.output = masker.data(holder.input), masker.data(holder.output)
        yield
    for attempt in (attempt for step in detail.steps for attempt in step.attempts):
        attempt.error = attempt.error and masker.failure(attempt.error)
        yield
    for call in calls:
        call.error = call.error and masker.failure(call.error)
        call.target = masker.text(call.target) if call.error else call.target  # a model may have made the name up
        yield
    detail.warnings = [masker.text(warning) for warning in detail.warnings]


class _Timeline:
    def __init__(self) -> None:
        self.steps: dict[str, StepInfo] = {}
        self.warnings: list[str] = []
        self.taken: dict[tuple[str, str], None] = {}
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
            case r.Closed():
                self.taken.update(dict.fromkeys((record.node, target) for target in record.taken))
            case r.Looped():
                self._turns.update({node: self._turns.get(node, 0) + 1 for node in record.reset})
            case r.Attempted():
                self._attempted(self._step(record.step), record)
            case r.Requeued():
                self._step(record.step).status = "running"
            case r.Substituted():
                step = self._step(record.step)
                step.status, step.output = "reused" if record.reused_from else "substituted", decode(record.value)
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
        if record.kind == MARKED or (record.kind == ONCE and not record.call):
            return
        call = self._open_calls.pop((record.step, record.call), None)
        if call is None:
            call = CallInfo(record.kind, record.target, record.time - record.elapsed_s)
            self._step(record.step).calls.append(call)
        call.kind, call.output, call.error, call.is_open = record.kind, decode(record.value), record.failure, False
        call.elapsed_s, call.usage = record.elapsed_s, record.usage
        if record.input is not None:
            call.input = decode(record.input)
