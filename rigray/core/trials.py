"""Follows each canary and shadow: what both sides did, copies of steps for a shadow or a scorer, and the verdict."""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from rigray.core.board import Board
from rigray.core.catalog import is_member, shadow_lane
from rigray.core.evidence import LATENCY_SLACK_S, Judge
from rigray.core.pools import Lane
from rigray.core.records import Header
from rigray.core.state import RUNNING, Run, Step
from rigray.core.statistics import BOUNDS_S
from rigray.core.steps import Steps
from rigray.errors import Failure
from rigray.spec.revision import Candidate
from rigray.spec.values import Value, decode, join_dict

_EXAMPLES = 10
_EXAMPLE_BYTES = 2000
_BACKLOG = 4
"""Copies are dropped once this many wait for each slot, so that a slow shadow costs no memory."""

Done = Callable[[Step, Value, Failure | None, float], None]


class Side(msgspec.Struct):
    steps: int = 0
    errors: int = 0
    runs: int = 0
    failed_runs: int = 0
    tokens: int = 0
    cost: float = 0.0
    scores: int = 0
    score_total: float = 0.0
    scores_asked: int = 0
    longest_s: float = 0.0
    buckets: list[int] = msgspec.field(default_factory=lambda: [0] * (len(BOUNDS_S) + 1))
    last_error: str | None = None
    last_error_run: str = ""

    def add(self, step: Step, failure: Failure | None, elapsed_s: float) -> None:
        self.steps += 1
        self.tokens += step.tokens
        self.cost += step.cost
        if failure:
            self.errors += 1
            self.last_error = failure.message
            self.last_error_run = step.run.header.root or step.run.id
        else:
            self.longest_s = max(self.longest_s, elapsed_s)
            self.buckets[bisect_left(BOUNDS_S, elapsed_s)] += 1


class Trial(msgspec.Struct):
    """All that is known about one candidate. It is stored, so that a rollout survives a restart."""

    node: str
    stable_version: str
    candidate: Candidate
    judge: Judge
    stable: Side = msgspec.field(default_factory=Side)
    other: Side = msgspec.field(default_factory=Side)
    agreed: int = 0
    dropped: int = 0
    differences: list[dict[str, str]] = msgspec.field(default_factory=list)
    score_error: str | None = None
    state: str = "running"
    verdict: str = ""

    def steps(self) -> list[float]:
        """Return the shares that a judged rollout goes through; none for a fixed canary or a shadow."""
        return list((self.candidate.rollout or {}).get("steps") or ())


class Trials:
    def __init__(self, board: Board, steps: Steps) -> None:
        self.running: dict[str, Trial] = {}
        """By the candidate's salt, which stays the same while its share changes."""
        self.changed: set[str] = set()
        self._board = board
        self._steps = steps
        self._copies: dict[str, Done] = {}
        self._sides: dict[str, dict[str, bool]] = {}
        """For each active run that has been through a canary's node, by salt, whether it had the canary."""
        self._numbers = itertools.count()
        steps.observer = self._observe

    def follow(self, node: str, stable_version: str, candidate: Candidate) -> None:
        """Begin following a candidate, or take in its new share."""
        trial = self.running.get(candidate.salt)
        if trial is None:
            margins = (candidate.rollout or {}).get("margins", {})
            trial = Trial(node, stable_version, candidate, Judge.with_margins(margins, scored=bool(candidate.scorer)))
        if trial.candidate.weight != candidate.weight:
            trial.judge.pairs_at_step = trial.judge.pairs()
        trial.candidate = candidate
        self.running[candidate.salt] = trial
        self.changed.add(candidate.salt)

    def _observe(self, step: Step, value: Value, failure: Failure | None, elapsed_s: float) -> None:
        if step.run.rehearsal:
            self._copies.pop(step.run.id)(step, value, failure, elapsed_s)
            return
        assert step.node.candidate is not None
        trial = self.running.get(step.node.candidate.salt)
        if trial is None or step.failures or step.deaths > 1:  # only first tries are alike on both sides
            return
        is_member_run = is_member(step.node.candidate, step.run.header)
        if trial.candidate.shadow:
            if is_member_run and step.lane.id == trial.stable_version:
                self._shadow(trial, step, value, failure, elapsed_s)
        elif step.lane.id == (trial.candidate.version if is_member_run else trial.stable_version):
            self._count(trial, is_member_run, step, value, failure, elapsed_s)
            self._sides.setdefault(step.run.header.root or step.run.id, {})[trial.candidate.salt] = is_member_run

    def note_ends(self, runs: Iterable[Run]) -> None:
        """Count how runs have ended, since a canary's output may fail only a later node. Parking counts as success."""
        for run in runs if self._sides else ():
            sides = {} if run.status == "running" else self._sides.pop(run.id, {})
            for salt, is_other in sides.items():
                if run.status != "cancelled" and (trial := self.running.get(salt)):
                    side = trial.other if is_other else trial.stable
                    side.runs += 1
                    side.failed_runs += run.status == "failed"
                    trial.judge.add("runs", is_other, run.status == "failed")
                    self.changed.add(salt)

    def _count(
        self, trial: Trial, is_other: bool, step: Step, value: Value, failure: Failure | None, elapsed_s: float
    ) -> None:
        side, judge = trial.other if is_other else trial.stable, trial.judge
        side.add(step, failure, elapsed_s)
        judge.add("errors", is_other, failure is not None)
        self.changed.add(trial.candidate.salt)
        if failure is None:
            judge.add("latency", is_other, elapsed_s)
            judge.add("tokens", is_other, step.tokens)
            judge.add("cost", is_other, step.cost)
            # A score may cost a model call, so the larger side is scored no more often than the smaller.
            if (
                trial.candidate.scorer
                and side.scores_asked <= min(trial.stable.scores_asked, trial.other.scores_asked) + 1
            ):
                self._score(trial, is_other, step, value)

    def _score(self, trial: Trial, is_other: bool, step: Step, output: Value) -> None:
        side = trial.other if is_other else trial.stable

        def scored(copy: Step, value: Value, failure: Failure | None, elapsed_s: float) -> None:
            score = decode(value)
            if failure or not isinstance(score, int | float) or not 0 <= score <= 1:
                trial.score_error = failure.message if failure else f"a score is between 0 and 1, not {score!r:.40}"
                return
            side.scores += 1
            side.score_total += score
            trial.judge.add("score", is_other, 1 - score)
            self.changed.add(trial.candidate.salt)

        assert trial.candidate.scorer is not None
        value = join_dict({"input": step.given or step.value, "output": output})
        side.scores_asked += self._copy(step, self._board.catalog.lanes[trial.candidate.scorer], value, scored)

    def _shadow(self, trial: Trial, step: Step, output: Value, failure: Failure | None, elapsed_s: float) -> None:
        def compare(copy: Step, value: Value, its_failure: Failure | None, its_elapsed_s: float) -> None:
            self._count(trial, True, copy, value, its_failure, its_elapsed_s)
            if (failure is None) == (its_failure is None) and (value == output or decode(value) == decode(output)):
                trial.agreed += 1
            elif len(trial.differences) < _EXAMPLES:
                results = {"stable": failure or output, "shadow": its_failure or value, "input": step.value}
                trial.differences.append({"run": step.run.id, **{name: _shown(part) for name, part in results.items()}})

        if self._copy(step, self._board.catalog.lanes[shadow_lane(trial.candidate)], step.value, compare):
            self._count(trial, False, step, output, failure, elapsed_s)
        else:
            trial.dropped += 1

    def _copy(self, step: Step, lane: Lane, value: Value, done: Done) -> bool:
        """Run a step in a run of its own that is never journaled, and sees what the real one does."""
        if not lane.workers or lane.pool.waiting >= _BACKLOG * lane.pool.size:
            return False
        real = step.run
        run = Run(
            Header(f"{real.id}~{next(self._numbers)}", real.header.input, self._board.now, real.revision), real.plan
        )
        run.rehearsal, run.outputs, run.history = True, dict(real.outputs), real.history
        self._board.runs[run.id] = run
        self._copies[run.id] = done
        run.steps[step.key] = copy = Step(run, step.key, step.node, lane, value, self._board.now)
        self._steps.enqueue(copy)
        return True

    def verdict(self, trial: Trial) -> Literal["abort", "advance", "promote"] | None:
        """Say what a judged rollout should do now, or None while the evidence is too thin."""
        steps = trial.steps()
        if not steps:
            return None
        if trial.judge.worse_on():
            return "abort"
        is_last_step = trial.candidate.weight >= steps[-1]
        if not trial.judge.may_advance(is_last_step=is_last_step) or self._has_straggler(trial):
            return None
        return "promote" if is_last_step else "advance"

    def _has_straggler(self, trial: Trial) -> bool:
        """A step that hangs has given no evidence yet, and must not be outvoted by those that finished."""
        since = self._board.now - 2 * trial.stable.longest_s - LATENCY_SLACK_S
        workers = self._board.catalog.lanes[trial.candidate.version].workers
        return any(step.state is RUNNING and step.started < since for worker in workers for step in worker.steps)


def _shown(part: Value | Failure) -> str:
    return f"error: {part.message}" if isinstance(part, Failure) else part[:_EXAMPLE_BYTES].decode(errors="ignore")
