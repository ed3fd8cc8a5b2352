"""Simulates judged rollouts with seeded traffic, and prints how often each kind of canary is aborted or promoted."""

import argparse
import random
import statistics
from dataclasses import dataclass

from rigray.core.evidence import Judge

STEPS = (0.05, 0.25, 0.5)
MAX_RUNS = 50_000


@dataclass(frozen=True)
class Version:
    errors: float = 0.01
    median_s: float = 0.5
    spread: float = 0.4
    """Latency and tokens are log-normal, with this sigma."""


CASES = {
    "equal, no errors": (Version(errors=0), Version(errors=0)),
    "equal, 1% errors": (Version(), Version()),
    "equal, 10% errors": (Version(errors=0.1), Version(errors=0.1)),
    "1 ms to 4 ms": (Version(median_s=0.001), Version(median_s=0.004)),
    "1% to 10% errors": (Version(), Version(errors=0.1)),
    "latency doubled": (Version(), Version(median_s=1.0)),
    "always fails": (Version(), Version(errors=1)),
}


@dataclass
class Outcome:
    verdict: str
    canary_steps: int
    runs_by_step: list[int]


def roll_out(stable: Version, canary: Version, chance: random.Random) -> Outcome:
    """Feed the scheduler's own judge one step at a time, and act on it after each, as the scheduler does."""
    judge, outcome = Judge.with_margins({}, scored=False), Outcome("undecided", 0, [])
    for share in STEPS:
        judge.pairs_at_step = judge.pairs()
        outcome.runs_by_step.append(0)
        while not judge.may_advance(is_last_step=share == STEPS[-1]):
            if sum(outcome.runs_by_step) >= MAX_RUNS:
                return outcome
            is_canary = chance.random() < share
            version = canary if is_canary else stable
            outcome.runs_by_step[-1] += 1
            outcome.canary_steps += is_canary
            judge.add("errors", is_canary, has_failed := chance.random() < version.errors)
            judge.add("runs", is_canary, has_failed and (not is_canary or chance.random() < stable.errors))
            if not has_failed:
                tokens = 1000 * chance.lognormvariate(0, version.spread)
                judge.add("latency", is_canary, version.median_s * chance.lognormvariate(0, version.spread))
                judge.add("tokens", is_canary, tokens)
                judge.add("cost", is_canary, tokens / 10**6)
            if judge.worse_on():
                outcome.verdict = "aborted"
                return outcome
    outcome.verdict = "promoted"
    return outcome


def simulate(case: str, rollouts: int) -> list[Outcome]:
    return [roll_out(*CASES[case], random.Random(f"{case}{seed}")) for seed in range(rollouts)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rollouts", description=__doc__)
    parser.add_argument("--rollouts", type=int, default=1000)
    rollouts = parser.parse_args().rollouts
    print(f"{'':20}{'aborted':>9}{'promoted':>10}{'canary steps':>20}{'runs in the longest step':>28}")
    for case in CASES:
        outcomes = simulate(case, rollouts)
        aborted, promoted = (sum(o.verdict == verdict for o in outcomes) for verdict in ("aborted", "promoted"))
        steps, runs = [o.canary_steps for o in outcomes], [max(o.runs_by_step) for o in outcomes]
        spans = [f"{statistics.median(counts):.0f}, at most {max(counts)}" for counts in (steps, runs)]
        print(f"{case:20}{aborted / rollouts:9.1%}{promoted / rollouts:10.1%}{spans[0]:>20}{spans[1]:>28}", flush=True)


if __name__ == "__main__":
    main()
