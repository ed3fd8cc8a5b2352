"""Processes that stand still: no step is timed out for the scheduler, and no `once` call is made late."""

import asyncio
import concurrent.futures
import contextlib
import os
import signal
import sqlite3
import time

import psutil
import pytest

from rigray import OutcomeUnknown, TopologyGraph
from tests.support import wait_until

TIMEOUT_S = 2


def test_a_step_is_not_timed_out_for_the_slow_commit_before_it(local):
    async def work(x):
        await asyncio.sleep(0.05)
        return x

    app = local(TopologyGraph("slow").add_node("work", work, timeout=TIMEOUT_S), store="slow.db")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        with contextlib.closing(sqlite3.connect("slow.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            output = threads.submit(app.run, 1)
            time.sleep(TIMEOUT_S + 0.5)
        assert output.result(60) == 1


def test_a_result_that_waited_for_a_frozen_scheduler_counts(on_ray, tally):
    async def work(scheduler):
        os.kill(scheduler, signal.SIGSTOP)
        tally.add("frozen")
        await asyncio.sleep(0.05)
        return "done"

    app = on_ray(TopologyGraph("frozen").add_node("work", work, timeout=TIMEOUT_S))
    scheduler = app.status().pid
    with concurrent.futures.ThreadPoolExecutor() as threads:
        output = threads.submit(app.run, scheduler)
        try:
            tally.wait_for("frozen")
            time.sleep(TIMEOUT_S + 0.5)
        finally:
            os.kill(scheduler, signal.SIGCONT)
        assert output.result(60) == "done"


@pytest.mark.parametrize("restarts", [False, True])
def test_nobody_is_asked_about_a_once_call_that_a_frozen_actor_could_still_make(on_ray, tally, restarts):
    async def charge(x):
        tally.add(os.getpid())
        os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(600)  # the signal takes a moment to reach this thread

    timeout = 600 if restarts else TIMEOUT_S
    app = on_ray(TopologyGraph("thaws").add_node("charge", charge, effect="once", timeout=timeout))
    run = app.submit()
    actor = psutil.Process(int(wait_until(tally.marks)[0]))
    if restarts:
        os.kill(app.status().pid, signal.SIGKILL)
    with pytest.raises(OutcomeUnknown):
        run.result(120)
    with contextlib.suppress(psutil.NoSuchProcess):
        assert actor.status() == psutil.STATUS_ZOMBIE


def test_a_once_call_that_ends_late_counts_while_its_actor_has_other_work(local, tally):
    def charge(gate):
        asyncio.run(tally.gate(gate))
        tally.add("charged")
        return "receipt"

    async def work(gate, ctx):
        if gate == "late":
            return await ctx.once(charge, gate)
        async with ctx.waiting():
            tally.add("waiting")
            return await tally.gate(gate)

    app = local(TopologyGraph("late").add_node("work", work, timeout=0.5, retries=1, retry_delay=0))
    other = app.submit("other")
    tally.wait_for("waiting")
    late = app.submit("late")
    wait_until(lambda: len(app.status().nodes["work"].versions[0].actors) == 2)  # its replacement has started
    assert app.pending() == []
    tally.open("late")
    assert (late.result(60), tally.count("charged")) == ("receipt", 1)
    tally.open("other")
    other.result(60)


def test_a_late_once_call_is_asked_about_though_its_caller_waits_on_the_same_actor(local, tally):
    def charge():
        asyncio.run(tally.gate())

    async def work(depth, ctx):
        return await (ctx.call("work", depth - 1) if depth else ctx.once(charge))

    graph = TopologyGraph("nested").add_node("work", work, timeout=0.5)
    app = local(graph.add_edge("start", "work").add_call("work", "work"))
    try:
        with pytest.raises(OutcomeUnknown):
            app.submit(1).result(15)
    finally:
        tally.open()
