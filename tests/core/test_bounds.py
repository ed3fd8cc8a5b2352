"""The core neither tries a step for ever nor keeps what finished runs needed."""

import pytest

import rigray
from rigray.core.engine import Engine
from rigray.core.records import Header
from rigray.spec.revision import Change
from rigray.topology.freeze import freeze


def test_a_failing_canary_that_a_rollback_has_made_the_stable_version_fails_once(local, tally):
    async def hold(value):
        await tally.gate()

    def bad(value):
        tally.add("bad")
        raise RuntimeError("broken")

    app = local(rigray.TopologyGraph.chain("g", hold, bad))
    app.swap("bad", lambda value: "good")
    app.canary("bad", bad, weight=1)
    run = app.submit()
    app.rollback(to=1)
    tally.open()
    with pytest.raises(rigray.RunFailed, match="broken"):
        run.result(30)
    assert tally.marks() == ["bad"]


def test_the_timers_of_finished_runs_are_dropped_and_the_others_still_fire():
    graph = rigray.TopologyGraph("g", budget={"time": "1d"})
    graph.add_node("say", type="template", template="x", queue_timeout="1h")
    engine = Engine()
    engine.revision_committed(Change(number=1, kind="deploy"), freeze(graph).revision)
    waiting = engine.accept(Header("waiting", b"null", 0.0))
    for number in range(5000):
        engine.cancel(engine.accept(Header(str(number), b"null", 0.0)))
    assert len(engine._timers) <= 256
    engine.now = 3600.0
    engine.advance()
    assert (waiting.status, waiting.ending.code) == ("failed", "queue_timeout")
