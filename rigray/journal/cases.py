"""Turns a finished run, with its child runs, into a case for replay. No node's code is loaded."""

import contextlib
import re
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from rigray.core import flow, restore
from rigray.core import records as r
from rigray.core.attempts import local_values
from rigray.core.catalog import Catalog
from rigray.core.pools import Lane, Pools
from rigray.core.state import Run, Step
from rigray.errors import BadInput, Failure, StepError
from rigray.journal.masking import masker_query
from rigray.journal.placeholders import Placeholders
from rigray.journal.reader import JournalReader, StoredRun
from rigray.journal.turns import Query, at_once
from rigray.spec.cases import DELEGATED, FORMAT, MEMORY, Case, CaseCall, CaseStep, call_key, has_effects, seen_key
from rigray.spec.fingerprints import SECTION_OF_KIND, Fingerprints
from rigray.spec.messages import ASK, CHILD, ONCE, TOOL
from rigray.spec.revision import START, Version
from rigray.spec.values import decode

STOOD_IN = "stood_in"
"""The kind of note in which a replay says what a call or a step had used when it was recorded."""
_CALL_NAME = re.compile(r":[0-9a-f]{12}:\d+")


def read_case(journal: JournalReader, run_id: str, *, mask: bool = True) -> Case:
    """Raises `BadInput` for a run that is a child, or has not succeeded or failed."""
    return at_once(case_query(journal, run_id, mask=mask))


def case_query(journal: JournalReader, run_id: str, *, mask: bool = True) -> Query[Case]:
    """Like `read_case`, with pauses."""
    stored = journal.require_run(run_id)
    header = stored.header
    if header.parent:
        raise BadInput(f"{run_id} is a child run. Its case is that of run {header.root}.")
    if stored.status not in ("succeeded", "failed"):
        raise BadInput(f"run {run_id} is {stored.status}, and a case is a run that has succeeded or failed")
    reader = _Reader(journal)
    for run in journal.family(run_id):
        yield from reader.read(run)
    ended = sorted((entry for entry in reader.entries.values() if entry.step), key=lambda entry: entry.ended)
    steps = []
    for entry in ended:
        steps.append(entry.finished())
        yield
    versions = reader.catalog.revisions[header.revision].versions.values()
    defaults = (version.uses.get("models", {}).get("default") for version in versions)
    case = Case(
        format=FORMAT,
        id=run_id,
        topology=journal.deployment_name(),
        revision=header.revision,
        input=decode(header.input),
        output=decode(stored.output),
        error=_plain(stored.failure) if stored.status == "failed" else None,
        entry=header.entry,
        history=decode(reader.history) or None,
        budget=header.budget,
        default_model=next((model["model"] for model in defaults if model), None),
        steps=steps,
    )
    if mask and (masker := (yield from masker_query(journal, run_id))):
        return (yield from Placeholders(masker).case(case, [entry.sent for entry in ended]))
    return case


def step_place(key: str) -> str:
    """Return a step's key without the hashes of its calls' arguments."""
    return _CALL_NAME.sub("", key)


def _plain(failure: Failure | None) -> Failure | None:
    return failure and Failure(failure.code, failure.message, failure.node)


@dataclass
class _Entry:
    """What is known so far about one node's part in one step."""

    step: CaseStep | None = None
    sent: dict[str, Any] = field(default_factory=dict)
    ended: tuple[float, int] = (0.0, 0)
    begun: dict[str, r.Called] = field(default_factory=dict)
    calls: dict[str, CaseCall] = field(default_factory=dict)
    emitted: list[Any] = field(default_factory=list)
    tokens: int = 0
    cost: float = 0.0
    calls_s: float | None = None
    own_s: float = 0.0

    def finished(self) -> CaseStep:
        assert self.step is not None
        seconds = round(self.own_s if self.calls_s is None else self.calls_s, 6)
        calls = list(self.calls.values())
        return replace(
            self.step, calls=calls, emitted=self.emitted, tokens=self.tokens, cost=self.cost, seconds=seconds
        )


class _Reader:
    """Goes through a run's records as a restart would, to see what each step was sent."""

    def __init__(self, journal: JournalReader) -> None:
        self.catalog = Catalog(Pools())
        self.entries: dict[tuple[str, str, str], _Entry] = {}
        self.history = b"[]"
        self._journal = journal
        self._fingerprints = Fingerprints(journal.bundle)
        self._prefixes: dict[str, str] = {}
        self._clock = (0.0, 0)
        self._last: CaseStep | None = None

    def read(self, stored: StoredRun) -> Query[None]:
        header, records = stored.header, []
        for record in self._journal.each_record(header):
            records.append(record)
            yield
        numbers = {header.revision, *(record.revision for record in records if isinstance(record, r.Moved))}
        if not header.parent:
            numbers |= {c.number for c in self._journal.changes() if c.withdrawn and c.number > min(numbers)}
        for number in numbers - self.catalog.revisions.keys():
            self.catalog.learn(number, self._journal.revision(number))
        run = Run(header, self.catalog.plan(header))
        run.outputs[START], run.history = header.input, self.history
        self._clock, before = (header.created, 0), None
        for record in records:
            if isinstance(record, r.Undo):
                break
            self._take(run, record, before)
            restore.apply(run, record, self.catalog)
            before = record
            yield
        self.history = run.history

    def _take(self, run: Run, record: r.AnyRecord, before: r.AnyRecord | None) -> None:
        if isinstance(record, r.Closed) and self._last and not record.skipped:
            routes = run.plan.nodes[record.node].routes
            self._last.route = next((target for target in record.taken if target in routes), None)
        if not isinstance(record, r.Warned):
            self._last = None
        if not isinstance(record, r.Attempted | r.Substituted | r.Called | r.Returned | r.Emitted):
            return
        if (step := restore.find_step(run, record.step)) is None:
            return
        entry = self.entries.setdefault((run.id, step.key, step.node.id), _Entry())
        match record:
            case r.Called():
                entry.begun[record.call] = record
                if record.kind == CHILD:
                    self._prefixes[record.target] = f"{self._label(step)}/"
            case r.Returned():
                self._returned(entry, record, step.lane.version)
            case r.Emitted():
                entry.emitted = [decode(event) for event in record.events]
            case r.Attempted():
                self._clock = (record.ended, self._clock[1])
                entry.own_s += record.elapsed_us / 1e6
                ended = self._end(entry, step, self.catalog.lanes[record.version], record.input)
                ended.output, ended.error = decode(record.value), _plain(record.failure)
            case r.Substituted() if not isinstance(before, r.Warned):  # which is `on_error`, and is decided again
                ended = self._end(entry, step, step.lane, None)
                ended.output, ended.reused = decode(record.value), record.reused_from is not None

    def _label(self, step: Step) -> str:
        return self._prefixes.get(step.run.id, "") + step_place(step.key)

    def _end(self, entry: _Entry, step: Step, lane: Lane, given: bytes | None) -> CaseStep:
        if given is None:
            given = step.value
            if lane.input is not None:
                with contextlib.suppress(StepError):  # which is how the attempt failed
                    given = flow.render(step.run, lane.input, local_values(step, step.value))
        sent = flow.scope_values(step.run, lane.version.reads, local_values(step, given))
        entry.sent = {name: decode(value) for name, value in sent.items()}
        entry.ended = self._clock = (self._clock[0], self._clock[1] + 1)
        entry.step = self._last = CaseStep(
            step=self._label(step),
            node=lane.version.node,
            fingerprint=self._fingerprints.of_node(lane.version),
            seen=seen_key(entry.sent),
            effect=has_effects(lane.version),
            input=decode(given),
        )
        return entry.step

    def _returned(self, entry: _Entry, record: r.Returned, version: Version) -> None:
        kind, begun = record.kind, entry.begun.get(record.call)
        tokens, cost = (record.usage.tokens, record.usage.cost) if record.usage else (0, 0.0)
        entry.tokens += tokens
        entry.cost += cost
        if kind in (*DELEGATED, ASK):
            entry.calls_s = entry.calls_s or 0.0
        elif record.replay or kind == STOOD_IN:
            entry.calls_s = (entry.calls_s or 0.0) + record.elapsed_s
        if not record.replay or not (begun or kind in SECTION_OF_KIND):
            return
        if kind == ONCE and record.target in version.uses.get("tools", {}):  # an operator gave its result
            kind = TOOL
        given = decode(begun.value if begun else record.input or b"null")
        tool = version.uses.get("tools", {}).get(record.target) if kind == TOOL else None
        entry.calls[record.call] = CaseCall(
            kind=kind,
            target=CHILD if kind == CHILD else record.target,
            key="" if kind in DELEGATED else call_key(ASK, given) if kind == ASK else record.call.rsplit(":", 2)[1],
            fingerprint=self._fingerprints.of_callee(version, kind, record.target),
            effect=tool["effect"] != "none" if tool else _has_effect(kind, given, begun),
            input=given,
            output=decode(record.value),
            error=_plain(record.failure),
            tokens=tokens,
            cost=cost,
            seconds=0.0 if kind in (*DELEGATED, ASK) else round(record.elapsed_s, 6),
        )


def _has_effect(kind: str, given: Any, begun: r.Called | None) -> bool:
    return "add" in (given or ()) if kind == MEMORY else begun is not None and kind not in DELEGATED
