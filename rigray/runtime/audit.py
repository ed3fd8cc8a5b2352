"""Writes the audit trail, in the same commits as the calls, answers and edits that it is about."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from rigray.core.board import Commands
from rigray.core.records import Attempted, Question, Returned
from rigray.core.state import Run
from rigray.journal import audit
from rigray.journal.audit import OK, AuditEntry, AuditFilter, Spending
from rigray.journal.turns import in_turns
from rigray.runtime.alerts import Alerts
from rigray.runtime.extension import Extension
from rigray.runtime.masks import Masks, real_run
from rigray.runtime.metrics import Metrics
from rigray.spec.messages import INTERRUPTED, MODEL, ONCE, REFUSAL, TOOL
from rigray.spec.revision import Revision, Version
from rigray.spec.values import Value

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

_LAST_EDIT = "audited revision"
_CALLS = frozenset((MODEL, TOOL, ONCE, "memory", "deployment", "handoff", REFUSAL, INTERRUPTED))
_REFUSALS = ("tool_forbidden", "tool_not_approved", "tool_too_early", "bad_handoff", "call_refused")
_MAX_TEXT = 1000


class Audit(Extension):
    """Metrics and alerts are told of each entry, so that all three agree."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._last_edit: int = self._journal.note(_LAST_EDIT) or 0
        self._supplied: set[tuple[str, str, str]] = set()
        """The calls whose results a person has just supplied, which are answers and not calls."""

    def serving(self, revision: Revision) -> None:
        for change in self._scheduler.store.changes[self._last_edit :]:
            entry = AuditEntry(
                time=change.time,
                kind="edit",
                who=change.author,
                target=change.summary or change.kind,
                outcome=OK,
                topology=self._scheduler.name,
                revision=change.number,
                detail=change.reason,
            )
            self._add(entry)
            self._last_edit = change.number
            self._journal.defer_note(_LAST_EDIT, change.number)

    def answered(self, question: Question, value: Value | None, by: str) -> None:
        """Record that someone answered a question or, with no value, ordered another try."""
        run = self._engine.runs.get(question.run_id)
        entry = AuditEntry(
            time=self._engine.now,
            kind="answer",
            who=by or "unknown",
            target=question.id,
            outcome=OK,
            topology=self._topology(question.node),
            revision=run.revision if run else self._engine.catalog.number,
            run=question.root,
            step=question.step,
            node=question.node,
            elapsed_s=self._engine.now - question.asked,
            detail="try again" if value is None else value.decode(),
        )
        self._supplied.add((question.run_id, question.step, question.call))
        masks = Masks.of(self._scheduler)
        masks.masker(question.root).learn_encoded(masks.fields, value or b"")
        self._add(entry)

    def before_commit(self, commands: Commands) -> None:
        for run in commands.returned:
            for record, version in self._calls(run):
                self._add(self._entry(run, record, version))
        for question in commands.questions:
            if isinstance(question, Question) and question.kind == "outcome":
                self._unclear(question, commands)
        self._supplied.clear()

    def _calls(self, run: Run) -> Iterator[tuple[Returned, Version]]:
        """Yield the calls that have just ended, each with the version that made it."""
        lanes, later, found = self._engine.catalog.lanes, dict[str, str](), []
        for record in reversed(run.log):
            if type(record) is Attempted:
                later[record.step] = record.version
            # A `once` call that is closed without an answer was never made, or is to be made again.
            elif type(record) is Returned and record.kind in _CALLS and (record.replay or record.failure):
                step = run.steps.get(record.step)
                lane = lanes.get(later[record.step]) if record.step in later else step and step.lane
                if lane and (run.id, record.step, record.call) not in self._supplied:
                    found.append((record, lane.version))
        return reversed(found)

    def _entry(self, run: Run, record: Returned, version: Version) -> AuditEntry:
        failure, kind = record.failure, TOOL if record.kind == INTERRUPTED else record.kind
        entry = self._call(run, record.step, version, REFUSAL if failure and failure.code in _REFUSALS else kind)
        entry.time, entry.target, entry.elapsed_s = record.time, record.target, record.elapsed_s
        if failure:
            entry.outcome, entry.detail = failure.code, failure.message
        if (usage := record.usage) and kind != "deployment":  # the peer's own trail has what its run used
            entry.tokens, entry.cost = usage.tokens, usage.cost
            entry.input_tokens, entry.output_tokens = usage.input_tokens, usage.output_tokens
        if kind == MODEL:
            entry.target = version.uses.get("models", {}).get(record.target, {}).get("entry", record.target)
        return entry

    def _call(self, run: Run, step: str, version: Version, kind: str) -> AuditEntry:
        return AuditEntry(
            time=self._engine.now,
            kind=kind,
            who=f"{version.node} (shadow)" if run.rehearsal else version.node,
            target="",
            outcome=OK,
            topology=self._topology(version.node),
            revision=run.revision,
            run=run.header.root or real_run(run.id),
            step=step,
            node=version.node,
            version=version.id,
        )

    def _unclear(self, question: Question, commands: Commands) -> None:
        """A `once` call that ended unclearly has no record of its end."""
        run = next((run for run in commands.touched if run.id == question.run_id), None)
        step = run.steps.get(question.step) if run else None
        if run and step and (call := (step.calls or {}).get(question.call)):
            version = step.lane.version
            entry = self._call(run, step.key, version, TOOL if call.target in version.uses.get("tools", {}) else ONCE)
            entry.target, entry.outcome, entry.detail = call.target, "outcome_unknown", question.prompt
            entry.elapsed_s = question.asked - call.time
            self._add(entry)

    def _topology(self, node: str) -> str:
        """The nodes of an included topology are named after the node that includes it."""
        return f"{self._scheduler.name}.{node}".rpartition(".")[0]

    def _add(self, entry: AuditEntry) -> None:
        scheduler = self._scheduler
        if entry.detail or entry.kind == "edit":
            masks = Masks.of(scheduler)
            for name in ("who", "target", "detail"):
                text = masks.text(entry.run, getattr(entry, name)).replace("\0", "\\0")
                setattr(entry, name, text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…")
        self._journal.defer(audit.INSERT, astuple(entry)[1:])
        Metrics.of(scheduler).count(entry)
        Alerts.of(scheduler).consider(entry)

    async def on_audit(self, wanted: AuditFilter, limit: int, before: int | None) -> list[AuditEntry]:
        return await in_turns(audit.entries(self._journal, wanted, limit, before))

    async def on_costs(self, by: str, wanted: AuditFilter) -> list[Spending]:
        return await in_turns(audit.costs(self._journal, by, wanted))
