"""The time for which a scheduler stands still is not counted against steps that keep to their timeout."""

import asyncio
import concurrent.futures
import contextlib
import os
import signal
import sqlite3
import time

from rigray import TopologyGraph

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
