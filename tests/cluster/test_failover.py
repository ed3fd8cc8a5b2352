"""Three raylets and PostgreSQL, with each part killed in turn under load. `pytest -rP` shows how long each took."""

import concurrent.futures
import contextlib
import itertools
import os
import shutil
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import psutil

import rigray
from rigray.journal.database import open_database
from tests.cluster.machines import actors, other_process, ray_cluster, raylet_of, run
from tests.postgres_server import running_postgres
from tests.support import wait_until

OPS_SCRIPT = """
import rigray, shipped
with rigray.connect("orders") as app:
    app.swap("label", shipped.label)
"""


def orders(tally):
    def reserve(order):
        tally.add(f"reserve {order}")
        return order

    async def pack(order):
        if isinstance(order, str):
            tally.add(f"held {order}")
            await tally.gate()
        return order

    def label(order):
        return f"old {order}"

    graph = rigray.TopologyGraph.chain("orders", reserve, pack, label)
    graph.swap("pack", patch={"replicas": 2, "pool": 64})
    return graph


def deploy(tally, store):
    rigray.deploy(orders(tally), store=store, detached=True).close()


@contextlib.contextmanager
def steady_orders(app):
    """Yield the runs that have been accepted, by order."""
    accepted, stop = {}, threading.Event()

    def submit():
        for order in itertools.count():
            accepted[order] = app.submit(order)
            if stop.wait(0.05):
                return

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        submitting = thread.submit(submit)
        try:
            yield accepted
        finally:
            stop.set()
            submitting.result()


def suffer(tally, server, store):
    app = rigray.connect("orders")
    outages, held, dead = {}, {}, set()

    def survive(name, fault):
        held[name] = app.submit(name)
        tally.wait_for(f"held {name}")  # so its first step is committed
        began = time.monotonic()
        fault()
        assert app.run(-1 - len(outages), timeout=150).startswith("new ")
        serving = time.monotonic() - began
        wait_until(all_are_back, 150)
        outages[name] = (serving, time.monotonic() - began)

    def kill_machine(raylet):
        machine = psutil.Process(raylet)
        machine.suspend()  # so that it starts no further process
        for process in (machine, *machine.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        dead.add(raylet)

    def everyone():
        return [pid for node in ("reserve", "pack", "label") for pid in actors(app, node)]

    def all_are_back():
        with contextlib.suppress(psutil.NoSuchProcess, StopIteration):  # one that has died is still listed
            return len(set(everyone())) == 4 and dead.isdisjoint([*map(raylet_of, everyone())])

    with steady_orders(app) as accepted:
        schedulers = raylet_of(app.status().pid)
        [workers] = set(map(raylet_of, everyone())) - {schedulers}
        survive("a worker's raylet", lambda: kill_machine(workers))
        survive("the scheduler's raylet", lambda: kill_machine(schedulers))
        assert {raylet_of(pid) for pid in [app.status().pid, *everyone()]}.isdisjoint({workers, schedulers})
        before = everyone()
        survive("PostgreSQL", server.restart)
        assert sorted(everyone()) == sorted(before)
    tally.open()

    runs = {**accepted, **held}
    assert {order: run.result(timeout=150) for order, run in runs.items()} == {order: f"new {order}" for order in runs}
    for run_ in runs.values():
        assert [sum(attempt.error is None for attempt in step.attempts) for step in run_.steps()] == [1, 1, 1]
    reserved = Counter(tally.marks())
    assert [reserved[f"reserve {order}"] for order in held] == [1, 1, 1]
    # Only a step that was running when its machine died can have run twice, and orders came one at a time.
    assert sum(reserved[f"reserve {order}"] - 1 for order in accepted) <= 2 * 8
    with contextlib.closing(open_database(store, "orders")) as database:
        assert database.query("SELECT status, count(*) FROM runs GROUP BY status") == [("succeeded", len(runs) + 3)]
    app.shutdown()
    return outages


def test_no_accepted_run_is_lost_and_no_committed_step_repeated(tally):
    machines = ({"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1})
    with running_postgres() as server, ray_cluster(*machines) as environment:
        store = server.new_database()
        with other_process(environment) as call:
            call(deploy, tally, store)

        (ops := Path("ops")).mkdir()
        (ops / "main.py").write_text(OPS_SCRIPT)
        (ops / "shipped.py").write_text("import wording\ndef label(order): return f'{wording.WORD} {order}'\n")
        (ops / "wording.py").write_text("WORD = 'new'\n")
        run(sys.executable, "main.py", cwd=ops, env=environment)
        shutil.rmtree(ops)

        with other_process(environment) as call:
            outages = call(suffer, tally, server, store)
    for fault, (serving, whole) in outages.items():
        print(f"after losing {fault}, service was back in {serving:.1f} s, and every actor in {whole:.1f} s")
    print(f"load average {os.getloadavg()[0]:.1f}, on {os.cpu_count()} CPUs")
