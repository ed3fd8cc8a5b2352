"""Calls that a step makes: to spokes, and those that must happen once."""

import asyncio

import pytest

import rigray
from rigray import TopologyGraph


def test_a_waiting_hub_holds_no_slot_and_spends_no_timeout(deploy, tally):
    async def hub(x, ctx):
        return sum(await asyncio.gather(ctx.call("spoke", x), ctx.call("spoke", x)))

    async def spoke(x):
        tally.add("spoke")
        await tally.gate()
        await asyncio.sleep(1.2)
        return x

    graph = TopologyGraph.hub("hub", hub, [spoke]).swap("hub", pool=1, timeout=1)
    app = deploy(graph)
    runs = [app.submit(n) for n in range(3)]
    tally.wait_for("spoke", 6)
    tally.open()
    assert [run.result(30) for run in runs] == [0, 2, 4]


def test_a_sync_hub_calls_without_awaiting_and_can_catch_a_failure(local):
    def hub(x, ctx):
        try:
            return ctx.call("spoke", x)
        except rigray.CallFailed as error:
            return str(error)

    def spoke(x):
        return 1 / x

    app = local(TopologyGraph.hub("hub", hub, [spoke]))
    assert app.run(2) == 0.5
    assert 'node "spoke" failed: ZeroDivisionError' in app.run(0)


def test_a_call_needs_a_call_edge_and_depth_is_capped(local):
    async def hub(name, ctx):
        return await ctx.call(name, name)

    app = local(TopologyGraph("hub").add_node("hub", hub).add_edge("start", "hub").add_call("hub", "hub"))
    with pytest.raises(rigray.RunFailed, match='no call edge to "hob"'):
        app.run("hob")
    with pytest.raises(rigray.RunFailed, match="more than 32 deep"):
        app.run("hub")


def test_a_retried_step_gets_the_recorded_answers(deploy, tally):
    def charge(amount):
        tally.add("charge")
        return {"paid": amount}

    def spoke(x):
        tally.add("spoke")
        return x + 1

    async def hub(x, ctx):
        result = await ctx.once(charge, await ctx.call("spoke", x))
        if ctx.attempt < 3:
            raise RuntimeError("not yet")
        return result

    app = deploy(TopologyGraph.hub("hub", hub, [spoke], execution={"retries": 2, "retry_delay": 0}))
    assert app.run(1) == {"paid": 2}
    assert tally.marks() == ["spoke", "charge"]


def test_a_step_that_makes_another_once_call_the_second_time_has_diverged(local, tally):
    async def work(x, ctx):
        await ctx.once(tally.add, ctx.attempt)
        raise RuntimeError("again")

    graph = TopologyGraph.chain("diverge", work, execution={"retries": 3, "retry_delay": 0, "on_error": "continue"})
    with pytest.raises(rigray.RunFailed) as failed:
        local(graph).run()
    assert (failed.value.code, tally.marks()) == ("diverged", ["1"])


@pytest.mark.parametrize(("settle", "output", "charges"), [("answer", "by hand", 1), ("retry", "paid", 2)])
def test_nothing_absorbs_an_unclear_outcome_until_an_operator_settles_it(local, tally, settle, output, charges):
    def charge():
        tally.add("charge")
        if tally.count("charge") == 1:
            raise TimeoutError
        return "paid"

    async def work(x, ctx):
        try:
            return await ctx.once(charge)
        except Exception:
            return "swallowed"

    app = local(TopologyGraph.chain("unclear", work, execution={"retries": 3, "on_error": "continue"}))
    run = app.submit()
    with pytest.raises(rigray.OutcomeUnknown, match="charge"):
        run.result(30)
    [question] = app.pending()
    assert (question.kind, question.run_id, run.status) == ("outcome", run.id, "parked")
    app.answer(question.id, "by hand") if settle == "answer" else app.retry(question.id)
    assert (run.result(30), tally.count("charge")) == (output, charges)


def test_cancelling_a_run_stops_its_child_runs(deploy, tally):
    async def wait(x):
        tally.add("started")
        try:
            await tally.gate()
        finally:
            tally.add("stopped")

    run = deploy(TopologyGraph("outer").add_node("child", TopologyGraph.chain("inner", wait))).submit()
    tally.wait_for("started")
    assert run.cancel()
    with pytest.raises(rigray.RunCancelled):
        run.result(30)
    tally.wait_for("stopped")
    assert (run.status, run.cancel()) == ("cancelled", False)
