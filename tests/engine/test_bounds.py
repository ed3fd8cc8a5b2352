"""What admission counts, and what a slow reader can make the scheduler or a handle hold, and idleness."""

import asyncio
import itertools
import signal
import sys
import threading
import time

import psutil
import pytest

import rigray
from rigray import TopologyGraph
from rigray.client import runs
from rigray.core import engine
from rigray.runtime import callers, links, recent_text
from rigray.spec.messages import Progress
from tests.support import wait_until


def held(tally):
    async def work(x):
        tally.add("begun")
        await tally.gate()
        return x

    return TopologyGraph.chain("held", work)


def test_child_runs_and_calls_need_no_admission(local):
    async def hub(x, ctx):
        return await ctx.call("spoke", x)

    def spoke(x):
        return x + 1

    outer = TopologyGraph("outer", quota={"runs": 1}, execution={"pool": 1, "queue": 0})
    outer.add_node("child", TopologyGraph.hub("inner", hub, [spoke]), for_each=True)
    assert local(outer).map([[1, 2], [3]]) == [[2, 3], [4]]


def test_by_default_active_runs_and_held_submissions_are_both_bounded(local, tally, monkeypatch):
    monkeypatch.setattr(engine, "MAX_ACTIVE_RUNS", 2)
    monkeypatch.setattr(callers, "MAX_HELD", 3)

    async def crowd():
        tasks = [asyncio.create_task(app.arun(n)) for n in range(6)]
        with pytest.raises(rigray.Overloaded, match="2 runs are active"):
            await tasks.pop()
        assert (app.status().active_runs, app.status().held_runs) == (2, 3)
        tally.open()
        return await asyncio.gather(*tasks)

    app = local(held(tally))
    assert asyncio.run(crowd()) == [0, 1, 2, 3, 4]


def test_ctrl_c_cancels_the_run_of_a_blocking_call(local, tally):
    def interrupt():
        tally.wait_for("begun")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    app = local(held(tally))
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        app.run(1)
    wait_until(lambda: app.runs("cancelled"))


def interrupt_at_line(number, call):
    """Raise as Ctrl-C does, at one of the client's lines. Return False if the call began to wait before that."""
    lines, waits = itertools.count(), []

    def trace(frame, event, argument):
        if frame.f_code.co_name == "result":
            waits.append(True)
        if event == "line" and not waits and next(lines) == number:
            raise KeyboardInterrupt
        return trace if "rigray/client" in frame.f_code.co_filename else None

    sys.settrace(trace)
    try:
        with pytest.raises((KeyboardInterrupt, TimeoutError)):
            call()
    finally:
        sys.settrace(None)
    return not waits


def test_ctrl_c_at_any_line_of_a_call_leaves_no_run_and_a_handle_that_works(local, tally):
    app, number = local(held(tally)), 0
    while interrupt_at_line(number, lambda: app.run(1, timeout=0.01)):
        app.connection.request_within(30, "status", dict)
        wait_until(lambda: not app.runs("running"))
        number += 1
    assert number > 20


@pytest.mark.parametrize("slow", ["reader", "connection"])
def test_a_slow_reader_is_told_that_it_has_missed_updates(local, tally, monkeypatch, slow):
    async def talk(x, ctx):
        ctx.stream("first")
        await tally.gate()
        for _ in range(100):
            ctx.stream("more")

    monkeypatch.setattr(runs, "_STREAM_BUFFER", 10)
    run = local(TopologyGraph.chain("talks", talk)).submit()
    updates = itertools.dropwhile(lambda update: update.text != "first", run.stream())
    next(updates)
    if slow == "connection":
        monkeypatch.setattr(links.Link, "backlog", lambda link: 2**30)
    tally.open()
    run.result(60)
    assert [update.kind for update in updates] == ["token"] * (10 if slow == "reader" else 0) + ["lagged"]


def test_the_text_kept_for_late_readers_is_bounded():
    recent = recent_text.RecentText()
    for number in range(10):
        recent.add(str(number), Progress(str(number), "node", "node", "token", "x" * 2**20), 1)
    assert [bool(recent.of(str(number))) for number in range(10)] == [False] * 7 + [True] * 3


def test_nothing_wakes_an_idle_deployment(local, store):
    def wakes():
        return thread.num_ctx_switches().voluntary

    def is_left_alone():
        before = wakes()
        time.sleep(1.5)
        return wakes() == before

    graph = TopologyGraph("idle").add_node("work", lambda x: x, replicas={"min": 1, "max": 3})
    app = local(graph.add_node("ask", type="human", prompt="Go on?").add_edge("work", "ask"), store=store)
    app.submit()
    thread = psutil.Process(app.connection.thread.thread.native_id)
    wait_until(lambda: app.runs("parked"))
    assert wait_until(is_left_alone)
