"""A node's options: pools, queues, rates, timeouts, retries, fallbacks and locks; and budgets and quotas."""

import asyncio
import concurrent.futures
import itertools
import os
import random
import time

import psutil
import pytest

import rigray
from rigray import TopologyGraph
from tests.support import peak, wait_until


def one(function, settings=None, **options):
    return TopologyGraph("one", **(settings or {})).add_node("work", function, **options)


def held(tally):
    async def work(x):
        tally.add("+")
        await tally.gate()
        tally.add("-")
        return x

    return work


def test_a_pool_bounds_the_steps_of_all_replicas_together(deploy, tally):
    app = deploy(one(held(tally), pool=3, replicas=2))
    runs = [app.submit(n) for n in range(10)]
    tally.wait_for("+", 3)
    node = app.status().nodes["work"]
    assert (node.running, node.queued) == (3, 7)
    assert sorted(actor.steps for actor in node.versions[0].actors) == [1, 2]
    tally.open()
    assert [run.result(30) for run in runs] == list(range(10))
    assert peak(tally.marks()) == 3


def test_a_full_queue_rejects_new_runs_and_loses_no_accepted_one(local, tally):
    app = local(one(held(tally), pool=1, queue=2, overflow="reject"))
    runs = [app.submit(n) for n in range(3)]
    with pytest.raises(rigray.Overloaded, match='node "work"'):
        app.submit(3)
    tally.open()
    assert [run.result(30) for run in runs] + [app.run(4)] == [0, 1, 2, 4]


def test_by_default_a_full_queue_holds_new_runs_back(local, tally):
    app = local(one(held(tally), pool=1, queue=1))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        outputs = threads.submit(app.map, range(10))
        wait_until(lambda: app.status().held_runs + app.status().active_runs == 10)
        assert app.status().active_runs == 2
        tally.open()
        assert outputs.result(30) == list(range(10))


def test_a_step_that_queues_too_long_fails(local, tally):
    app = local(one(held(tally), pool=1, queue_timeout="1s"))
    first = app.submit(1)
    tally.wait_for("+")
    with pytest.raises(rigray.RunFailed) as failed:
        app.run(2, timeout=60)
    assert failed.value.code == "queue_timeout"
    tally.open()
    assert first.result(30) == 1


def test_no_window_holds_more_starts_than_the_rate_limit(local):
    app = local(one(lambda x: x, rate_limit="4/s"))
    runs = [app.submit(n) for n in range(9)]
    assert [run.result(30) for run in runs] == list(range(9))
    starts = sorted(run.steps()[0].attempts[0].started for run in runs)
    assert all(later - earlier > 0.999 for earlier, later in zip(starts, starts[4:], strict=False))


def test_retries_back_off_and_keep_their_idempotency_key(deploy, tally):
    async def flaky(x, ctx):
        tally.add(ctx.idempotency_key)
        if ctx.attempt <= x:
            raise ConnectionError(f"attempt {ctx.attempt}")
        return ctx.attempt

    app = deploy(one(flaky, retries=2, retry_delay="20ms", backoff=3))
    run = app.submit(2)
    assert run.result(30) == 3
    assert len(set(tally.marks())) == 1
    starts = [attempt.started for attempt in run.steps()[0].attempts]
    assert all(b - a >= least for (a, b), least in zip(itertools.pairwise(starts), (0.02, 0.06), strict=True))
    with pytest.raises(rigray.RunFailed, match="attempt 3"):
        app.run(3)
    assert len(set(tally.marks())) == 2


def test_a_failure_gives_the_node_and_the_user_s_traceback_and_harms_no_other_run(deploy):
    def work(x):
        if x == "exit":
            raise SystemExit(3)
        return 1 / x

    outputs = deploy(one(work)).map([1, 0, "exit", 2], return_exceptions=True)
    assert (outputs[0], outputs[3]) == (1, 0.5)
    assert (outputs[1].node, outputs[2].node) == ("work", "work")
    assert "return 1 / x" in outputs[1].traceback
    assert "rigray/" not in outputs[1].traceback


def test_on_error_continues_with_null_or_falls_back(local):
    graph = TopologyGraph("errors").add_node("spare", lambda x: f"spare {x}")
    graph.add_node("a", lambda x: 1 / x, on_error="continue")
    graph.add_node("b", lambda x: 1 / x, on_error="fallback", fallback={"value": [0]})
    graph.add_node("c", lambda x: 1 / x, on_error="fallback", fallback={"node": "spare"})
    run = local(graph).submit(0)
    assert run.result(30) == {"a": None, "b": [0], "c": "spare 0"}
    assert len(run.warnings) == 3


def test_a_timeout_stops_the_work_and_spends_a_retry(deploy, tally):
    async def work(x):
        try:
            await asyncio.sleep(60)
        finally:
            tally.add("stopped")

    with pytest.raises(rigray.RunFailed) as failed:
        deploy(one(work, timeout="1500ms", retries=1, retry_delay=0)).run()
    assert (failed.value.code, tally.count("stopped")) == ("timeout", 2)


@pytest.mark.parametrize("blocks_the_loop", [False, True])
def test_an_attempt_that_ignores_its_timeout_has_its_actor_replaced(on_ray, blocks_the_loop):
    def in_thread(seconds):
        time.sleep(seconds)
        return os.getpid()

    async def on_loop(seconds):
        return in_thread(seconds)

    app = on_ray(one(on_loop if blocks_the_loop else in_thread, timeout=1, pool=1))
    first = app.run(0)
    with pytest.raises(rigray.RunFailed, match="timeout"):
        app.run(600)
    assert app.run(0) != first
    wait_until(lambda: not psutil.pid_exists(first))


def test_after_200_runs_are_cancelled_at_random_moments_a_pool_of_one_still_serves(deploy):
    async def work(x):
        await asyncio.sleep(0.002)
        return x

    async def churn():
        chance = random.Random(7)
        for _ in range(20):
            tasks = [asyncio.create_task(app.arun(n)) for n in range(10)]
            for task in chance.sample(tasks, 10):
                await asyncio.sleep(chance.uniform(0, 0.002))
                task.cancel()
            await asyncio.wait(tasks)

    app = deploy(one(work, pool=1))
    asyncio.run(churn())
    assert app.run("still") == "still"
    wait_until(lambda: app.status().active_runs == 0)
    node = app.status().nodes["work"]
    assert (node.running, node.queued) == (0, 0)
    assert app.runs("cancelled")


def test_a_lock_keeps_steps_of_different_runs_off_one_resource(local, tally):
    app = local(one(held(tally), lock="account-{{ input }}"))
    runs = [app.submit(account) for account in "aabb"]
    tally.wait_for("+", 2)
    assert app.status().nodes["work"].running == 2
    tally.open()
    assert [run.result(30) for run in runs] == list("aabb")


def test_a_step_budget_is_shared_with_child_runs_and_no_on_error_absorbs_it(local, tally):
    inner = TopologyGraph("inner").add_node("each", lambda x: tally.add("step"), for_each=True, pool=1)
    app = local(TopologyGraph("outer", budget={"steps": 5}).add_node("child", inner, on_error="continue"))
    assert app.run([1, 2, 3, 4]) == [None] * 4
    with pytest.raises(rigray.RunFailed, match="steps budget of 5"):
        app.run(list(range(50)))
    assert tally.count("step") <= 8


def test_a_time_budget_stops_a_run(local, tally):
    with pytest.raises(rigray.RunFailed, match=r"time budget of 0\.1 s"):
        local(one(held(tally), {"budget": {"time": "100ms"}})).run()


@pytest.mark.parametrize("quota", [{"runs": 2}, {"rate": "2/min"}])
def test_a_quota_bounds_the_deployment(local, tally, quota):
    app = local(one(held(tally), {"quota": quota, "execution": {"overflow": "reject"}}))
    app.submit(), app.submit()
    with pytest.raises(rigray.Overloaded, match="quota"):
        app.submit()


def test_replicas_follow_the_backlog(local, tally):
    def actors():
        return len(app.status().nodes["work"].versions[0].actors)

    app = local(one(held(tally), replicas={"min": 1, "max": 3, "shrink_after": "100ms"}))
    assert actors() == 1
    runs = [app.submit(n) for n in range(40)]
    tally.wait_for("+", 24)
    wait_until(lambda: actors() == 3)
    tally.open()
    assert [run.result(30) for run in runs] == list(range(40))
    wait_until(lambda: actors() == 1)
    assert peak(tally.marks()) == 24
