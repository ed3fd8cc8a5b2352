"""Canaries, judged rollouts and shadows."""

import asyncio
import os
import signal

import pytest

import rigray
from rigray import TopologyGraph
from tests.support import more, traffic, wait_until

STEPS = [0.05, 0.25, 0.5]


def says(word, delay=0.0):
    async def work(x):
        await asyncio.sleep(delay)
        return word

    return work


async def fails(x):
    raise RuntimeError("broken canary")


def stable(function=None, **options):
    return TopologyGraph("rolls").add_node("work", function or says("stable"), **options)


def test_a_canary_takes_its_share_by_routing_key_and_raising_it_keeps_its_members(local):
    def members():
        runs = [app.submit(routing_key=f"user-{n}") for n in range(400)]
        return {n for n, run in enumerate(runs) if run.result(30) == "canary"}

    app = local(stable(), store=None)
    app.canary("work", says("canary"), weight=0.2)
    few = members()
    assert 35 < len(few) < 125
    assert members() == few
    app.canary("work", weight=0.6)
    assert few < members()
    app.abort("work")
    assert (members(), app.rollout("work").wait(30)) == (set(), "aborted")


def test_a_canary_that_began_a_once_call_does_not_fall_back(local, tally):
    async def charges(x, ctx):
        await ctx.once(tally.add, "charge")
        raise RuntimeError("after the charge")

    app = local(stable())
    app.canary("work", charges, weight=1)
    with pytest.raises(rigray.RunFailed, match="after the charge"):
        app.run()
    assert tally.marks() == ["charge"]


def test_a_canary_that_always_fails_is_aborted_within_30_steps_and_no_caller_sees_it(deploy):
    app = deploy(stable())
    with traffic(app) as results:
        rollout = app.canary("work", fails, steps=STEPS)
        assert rollout.wait(60) == "aborted"
        more(results)
    report = rollout.report()
    assert {output for _, output in results} == {"stable"}
    assert report.candidate.errors == report.candidate.steps <= 30
    assert "worse on errors" in report.verdict
    assert "100.0% errors" in report.verdict
    assert "broken canary" in str(report)


def test_an_equal_canary_goes_through_its_steps_and_is_promoted(local):
    app = local(stable())
    with traffic(app):
        rollout = app.canary("work", says("equal"), steps=STEPS)
        assert rollout.wait(120) == "promoted"
    assert [entry.summary for entry in app.history(3)] == ["promote work", "canary work at 0.5", "canary work at 0.25"]
    assert app.run() == "equal"


def test_without_traffic_there_is_no_verdict(local):
    app = local(stable())
    rollout = app.canary("work", says("equal"), steps=[0.5])
    app.map(range(20))
    with pytest.raises(TimeoutError, match="no verdict yet"):
        rollout.wait(0.2)
    assert rollout.report().state == "running"


@pytest.mark.parametrize(
    ("candidate", "options", "measure"),
    [(says("slow", 0.2), {}, "latency"), (says("poor"), {"score": lambda output: output != "poor"}, "score")],
)
def test_a_canary_is_aborted_on_latency_or_on_the_user_s_score(local, candidate, options, measure):
    app = local(stable(pool=64))
    with traffic(app, callers=16):
        rollout = app.canary("work", candidate, steps=[0.25, 0.5], **options)
        assert rollout.wait(120) == "aborted"
    assert f"worse on {measure}" in rollout.report().verdict


def test_a_rollout_survives_its_handle_and_a_killed_scheduler(on_ray):
    app = on_ray(stable())
    with rigray.connect("rolls") as script:
        script.canary("work", says("equal"), steps=[0.25, 0.5])
    with traffic(app):
        wait_until(lambda: app.rollout("work").report().weight == 0.5)
        os.kill(app.status().pid, signal.SIGKILL)
        assert app.rollout("work").wait(120) == "promoted"


def test_a_shadow_sees_real_inputs_and_its_results_reach_no_run(deploy):
    def shadow(x):
        return {0: x, 1: x, 2: "differs"}[x % 4]

    app = deploy(stable(lambda x: x, effect="none"))
    rollout = app.shadow("work", shadow)
    for n in range(20):
        assert app.run(n) == n
    report = wait_until(lambda: (now := rollout.report()).candidate.steps == 20 and now)
    assert (report.agreement, report.candidate.errors, report.dropped) == (0.5, 5, 0)
    assert {"2", "3"} <= {difference["input"] for difference in report.differences}
    assert len(app.runs(limit=100)) == 20


def test_a_stuck_shadow_holds_up_no_run_and_makes_no_once_call(local, tally):
    async def shadow(x, ctx):
        await tally.gate()
        await ctx.once(tally.add, "charge")

    app = local(stable(effect="none", pool=1))
    rollout = app.shadow("work", shadow)
    assert app.map(range(50)) == ["stable"] * 50
    assert rollout.report().dropped > 40
    tally.open()
    assert "a shadow cannot call" in wait_until(lambda: rollout.report().candidate.last_error)
    assert tally.marks() == []


@pytest.mark.parametrize(("condition", "measure"), [("output.ok", "errors"), (None, "runs")])
def test_a_canary_whose_output_breaks_what_follows_is_aborted(local, condition, measure):
    graph = stable(says({"ok": True})).add_node("next", lambda x: x["ok"]).add_edge("work", "next", condition=condition)
    app = local(graph)
    rollout, outputs = app.canary("work", says({"okay": True}), steps=STEPS), []
    while rollout.report().state == "running":
        outputs += app.map(range(20), return_exceptions=True)
    assert rollout.report().state == "aborted"
    assert f"worse on {measure}" in rollout.report().verdict
    assert sum(output is not True for output in outputs) <= (0 if condition else 30)
