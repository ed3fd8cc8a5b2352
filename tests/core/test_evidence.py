"""The judge of rollouts, on seeded traffic. `python -m benchmarks.rollouts` does the same at length."""

import pytest

from benchmarks.rollouts import simulate


@pytest.mark.parametrize("case", ["equal, no errors", "equal, 1% errors", "1 ms to 4 ms"])
def test_an_equal_canary_is_promoted(case):
    assert sum(outcome.verdict == "promoted" for outcome in simulate(case, 60)) >= 59


@pytest.mark.parametrize("case", ["1% to 10% errors", "latency doubled"])
def test_a_worse_canary_is_aborted(case):
    assert {outcome.verdict for outcome in simulate(case, 60)} == {"aborted"}


def test_the_verdicts_come_soon():
    assert max(outcome.canary_steps for outcome in simulate("always fails", 60)) <= 30
    assert max(max(outcome.runs_by_step) for outcome in simulate("equal, no errors", 60)) <= 1000
