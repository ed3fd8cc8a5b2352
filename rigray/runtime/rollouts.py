"""Acts on the verdicts about canaries, by making revisions, and keeps their evidence in the journal."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from rigray.core.board import Commands
from rigray.core.statistics import quantile_s
from rigray.core.trials import Side, Trial, Trials
from rigray.errors import DeployFailed, NotFound
from rigray.runtime.extension import Extension
from rigray.runtime.masks import Masks
from rigray.spec.reports import RolloutReport, SideReport
from rigray.spec.revision import Change, Package, Revision

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

log = logging.getLogger("rigray")
_SAVE_EVERY_S = 1.0
_LATEST = "rollouts"
"""The note that gives, for each node, the id of its latest rollout."""


class Rollouts(Extension):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._trials = Trials(self._engine, self._engine.steps)
        self._latest: dict[str, str] = self._journal.note(_LATEST) or {}
        self._acting: set[str] = set()
        self._unsaved: dict[str, Trial] = {}
        self._ended = asyncio.Event()
        for salt in self._latest.values():
            if (trial := self._stored(salt)) and trial.state == "running":
                self._trials.running[salt] = trial

    def _stored(self, salt: str) -> Trial | None:
        note = self._journal.note(f"rollout:{salt}")
        return None if note is None else msgspec.convert(note, Trial)

    def serving(self, revision: Revision) -> None:
        nodes = {node.id: node for node in revision.graph.nodes}
        for salt, trial in list(self._trials.running.items()):
            node = nodes.get(trial.node)
            if node is None or node.candidate is None or node.candidate.salt != salt:
                trial.state = "promoted" if node and node.version == trial.candidate.version else "aborted"
                last = self._scheduler.store.changes[-1]
                trial.verdict = last.reason if last.kind == "rollout" else f"{trial.state} by {last.author}"
                self._unsaved[salt] = self._trials.running.pop(salt)
        for node in nodes.values():
            if candidate := node.candidate:
                self._trials.follow(node.id, node.version, candidate)
                self._latest[node.id] = candidate.salt
                self._unsaved[candidate.salt] = self._trials.running[candidate.salt]
        if self._unsaved:
            self._journal.defer_note(_LATEST, self._latest)
            self._save()
        self._ended.set()
        self._ended = asyncio.Event()

    def _save(self) -> None:
        while self._unsaved:
            salt, trial = self._unsaved.popitem()
            self._journal.defer_note(f"rollout:{salt}", trial)

    def committed(self, commands: Commands) -> None:
        self._trials.note_ends(commands.statuses)
        while self._trials.changed:
            salt = self._trials.changed.pop()
            if (trial := self._trials.running.get(salt)) is None:
                continue
            if not self._unsaved:
                self._engine.at(self._engine.now + _SAVE_EVERY_S, self._save)
            self._unsaved[salt] = trial
            if salt not in self._acting and (verdict := self._trials.verdict(trial)):
                self._acting.add(salt)
                if verdict == "abort":
                    self._engine.catalog.condemned.add(salt)
                self._scheduler.spawn(self._act(trial, verdict))

    async def shutting_down(self) -> None:
        self._save()

    async def _act(self, trial: Trial, verdict: str) -> None:
        revisions, salt = self._scheduler.revisions, trial.candidate.salt
        reason = _reason(trial, verdict)
        try:
            async with revisions.lock:
                if salt in self._trials.running and trial.steps():
                    package, summary = await asyncio.to_thread(_edited, self._engine.catalog.current, trial, verdict)
                    process = self._scheduler.store.changes[-1].process
                    change = Change(kind="rollout", summary=summary, author="rigray", process=process, reason=reason)
                    await revisions.commit(package, change)
                    log.info("%s: %s", summary, reason)
        except DeployFailed as error:  # a larger share needs more actors; the present one goes on
            log.warning("the rollout of %s cannot go on yet: %s", trial.node, error)
            await asyncio.sleep(10)
        self._acting.discard(salt)
        self._engine.catalog.condemned.discard(salt)

    def on_rollout(self, node: str, id: str | None = None) -> RolloutReport:
        """Report on a node's latest canary or shadow, or on the one with this id."""
        salt = id or self._latest.get(node)
        trial = salt and (self._trials.running.get(salt) or self._stored(salt))
        if not trial:
            raise NotFound(f'node "{node}" has had no canary and no shadow')
        masks, report = Masks.of(self._scheduler), _report(trial)
        stable, candidate = (
            replace(shown, last_error=side.last_error and masks.text(side.last_error_run, side.last_error))
            for shown, side in ((report.stable, trial.stable), (report.candidate, trial.other))
        )
        differences = list(map(masks.difference, report.differences))
        return replace(report, stable=stable, candidate=candidate, differences=differences)

    async def on_rollout_end(self, node: str, id: str) -> RolloutReport:
        while id in self._trials.running:
            await self._ended.wait()
        self._scheduler.tick()
        return self.on_rollout(node, id)


def _edited(revision: Revision, trial: Trial, verdict: str) -> tuple[Package, str]:
    from rigray.topology.documents import from_document
    from rigray.topology.freeze import freeze

    graph = from_document(revision.document)
    if verdict == "advance":
        graph.set_share(trial.node, next(share for share in trial.steps() if share > trial.candidate.weight))
    elif verdict == "promote":
        graph.promote(trial.node)
    else:
        graph.abort(trial.node)
    return freeze(graph), graph.summary[-1]


def _reason(trial: Trial, verdict: str) -> str:
    judge = trial.judge
    if verdict == "abort":
        odds = max(judge.comparisons[name].worse.wealth() for name in judge.worse_on())
        finding = f"worse on {' and '.join(judge.worse_on())}, at odds of {odds:,.0f} to 1"
    elif verdict == "promote":
        finding = f"within its margins on {', '.join(judge.comparisons)}"
    else:
        finding = f"no sign of harm at {trial.candidate.weight:.0%}"
    if "runs" in judge.worse_on():
        failed = [f"{side.failed_runs} of {side.runs}" for side in (trial.other, trial.stable)]
        finding += f": {failed[0]} runs failed with it, and {failed[1]} without"
    return f"{finding}. Canary: {_side(trial.other)}. Stable: {_side(trial.stable)}."


def _side(side: Side) -> SideReport:
    steps = max(side.steps, 1)
    return SideReport(
        steps=side.steps,
        errors=side.errors,
        p50_s=quantile_s(side.buckets, 0.5),
        p99_s=quantile_s(side.buckets, 0.99),
        tokens=side.tokens / steps,
        cost=side.cost / steps,
        score=side.score_total / side.scores if side.scores else None,
        last_error=side.last_error,
    )


def _report(trial: Trial) -> RolloutReport:
    candidate = trial.candidate
    return RolloutReport(
        id=candidate.salt,
        node=trial.node,
        kind="shadow" if candidate.shadow else "canary",
        state=trial.state,
        weight=candidate.weight,
        steps=trial.steps(),
        stable=_side(trial.stable),
        candidate=_side(trial.other),
        verdict=trial.verdict or (f"the score function fails: {trial.score_error}" if trial.score_error else ""),
        agreement=trial.agreed / trial.other.steps if candidate.shadow and trial.other.steps else None,
        differences=trial.differences,
        dropped=trial.dropped,
    )
