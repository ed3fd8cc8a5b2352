"""Random topologies under random faults give what the reference interpreter gives.

For a long run, set RIGRAY_TEST_HISTORIES to how many histories to try.
"""

import inspect
import os
import random
import sys
import textwrap

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from rigray.core import calls, engine, flow, pools, restore
from tests.core.world import simulate

HISTORIES = int(os.environ.get("RIGRAY_TEST_HISTORIES", 500))
PER_TOPOLOGY = 5


@pytest.mark.timeout(0)
@pytest.mark.parametrize("half", [0, 1])
def test_random_histories_keep_every_guarantee(half):
    @seed(half)
    @settings(
        max_examples=HISTORIES // PER_TOPOLOGY // 2,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**64))
    def play(number):
        try:
            simulate(random.Random(number), PER_TOPOLOGY)
        except Exception as error:
            error.add_note(f"To repeat it: simulate(random.Random({number}), {PER_TOPOLOGY})")
            raise

    play()


BUGS = {
    "a pool takes one too many": (pools.Pools, "grants", "pool.running < pool.size", "pool.running <= pool.size"),
    "a join does not wait": (
        flow,
        "_taken_inputs",
        "if not node.join_any:\n                return None\n            waits = True",
        "pass",
    ),
    "a stale result counts": (
        engine.Engine,
        "receive",
        " or step.worker is not worker or step.attempt != message.attempt",
        "",
    ),
    "an intent is not journaled": (calls.Calls, "_log", "step.run.log.append(call)", "pass"),
    "a restart forgets answers": (restore, "_apply_to_step", "if record.replay else None", "if False else None"),
    "a run ends before its items": (engine.Engine, "_settled", "if run.fans and run.ending is None:", "if False:"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_planted_in_the_core_is_found(bug, monkeypatch):
    owner, name, right, wrong = BUGS[bug]
    function = getattr(owner, name)
    source = textwrap.dedent(inspect.getsource(function))
    assert right in source
    made = {}
    exec(
        f"from __future__ import annotations\n{source.replace(right, wrong)}",
        vars(sys.modules[function.__module__]),
        made,
    )
    monkeypatch.setattr(owner, name, made[name])
    with pytest.raises((AssertionError, LookupError)):  # noqa: PT012
        for number in range(500):
            simulate(random.Random(number), PER_TOPOLOGY)
