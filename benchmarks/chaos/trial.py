"""One trial, in a process and a folder of its own: the topology, its editor and its operator, and the verdict."""

import asyncio
import contextlib
import itertools
import json
import math
import random
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import uvloop

import rigray
from benchmarks.chaos import ledger, steps
from benchmarks.chaos.faults import ACTORS, Faults
from benchmarks.chaos.load import Load
from benchmarks.chaos.outside import TIMEOUT_S, Outside
from benchmarks.chaos.processes import left_behind
from rigray import errors
from rigray.journal.database import open_database

NAME = "chaos"
LEDGER = str(Path("ledger").resolve())
NODES = ("prepare", "square", "ask", "total", "charge")
STEPS = ("prepare", "square0", "square1", "ask", "total", "charge")
_PATIENT = {"timeout": TIMEOUT_S, "retries": 100, "retry_delay": 0.5, "backoff": 1}
"""Faults come so often that the default retries would run out, and here every run has to succeed."""
_LOOK_AFTER_S = 1.0
"""The operator lets a request that is on its way reach the tool."""


def topology(url: str) -> rigray.TopologyGraph:
    order = {"number": "integer", "amount": "integer", "stamp": "string"}
    charge = {"type": "http", "description": "Charge.", "method": "POST", "url": f"{url}/charge", **_PATIENT}
    graph = rigray.TopologyGraph(
        NAME,
        execution={**_PATIENT, "pool": 32},
        models={"default": {"model": "doubler", "base_url": f"{url}/v1"}},
        tools={"charge": {**charge, "input_schema": order, "output_schema": order}},
    )
    graph.add_node("prepare", steps.prepare, args={"ledger": LEDGER})
    graph.add_node("square", steps.square, args={"ledger": LEDGER}, for_each="{{ nodes.prepare.output['items'] }}")
    graph.add_node("ask", type="llm", prompt="{{ value.number }} {{ value.stamp }}")
    graph.add_node("total", steps.total, args={"ledger": LEDGER})
    graph.add_node("charge", type="tool", tool="charge", timeout=TIMEOUT_S + 1)
    graph.add_edge("prepare", ["square", "ask"]).add_edge(["square", "ask"], "total")
    return graph.add_edge("total", "charge")


def edit(app: rigray.Deployment, stopping: threading.Event, every_s: float, seed: int) -> Counter[str]:
    chance, made = random.Random(f"edits {seed}"), Counter[str]()
    for version, kind in enumerate(itertools.cycle(["swap", "canary", "end of a canary", "swap", "rollback"]), 1):
        node, promotes = chance.choice(NODES), chance.random() < 0.5
        if stopping.wait(chance.uniform(0, 2 * every_s)):
            break
        patch = (
            {"retries": 100 + version}
            if node in ("ask", "charge")
            else {"args": {"ledger": LEDGER, "version": version}}
        )
        try:
            canaries = [id for id, keys in app.graph.nodes.items() if "candidate" in keys]
            if kind == "rollback":
                app.rollback()
            elif kind == "end of a canary" and canaries:
                (app.promote if promotes else app.abort)(canaries[0])
            elif kind == "swap":
                app.swap(node, patch=patch)
            else:
                app.canary(node, patch=patch, weight=0.3)
                kind = "canary"
        except (errors.Unavailable, errors.DeployFailed, errors.EditRefused, errors.StoreError) as error:
            print(f"{time.strftime('%X')} {kind} of {node}: {error}", flush=True)
            kind = "refused or cut short"
        made[kind] += 1
    return made


def operate(app: rigray.Deployment, outside: Outside, stopping: threading.Event) -> Counter[str]:
    """Settle each unknown outcome from the tool's own receipts."""
    settled = Counter[str]()
    while not stopping.wait(0.5):
        with contextlib.suppress(errors.Unavailable, errors.StoreError):
            due = [q for q in app.pending() if q.kind == "outcome" and q.asked + _LOOK_AFTER_S < time.time()]
            outside.catch_up()
            for question in due:
                if receipt := outside.receipts.get(app.get_run(question.run_id).detail().input):
                    app.answer(question.id, receipt)
                else:
                    app.retry(question.id)
                settled["had taken effect" if receipt else "had not"] += 1
    return settled


async def trial(settings: SimpleNamespace, store: str, postgres: Any) -> bool:
    outside = Outside(LEDGER, settings.seed)
    faults = Faults(outside, store, postgres, settings.seed)
    calm, ended = threading.Event(), threading.Event()
    with rigray.deploy(topology(await outside.start()), store=store) as app:
        load, began = Load(app, app.serve(port=0), LEDGER), time.monotonic()
        others = asyncio.gather(
            asyncio.to_thread(faults.run, calm, settings.fault_every, settings.longest_fault),
            asyncio.to_thread(edit, app, calm, settings.edit_every, settings.seed),
        )
        operator = asyncio.gather(asyncio.to_thread(operate, app, outside, ended))
        progress = asyncio.create_task(show_progress(load))
        try:
            await load.run(settings.rate, settings.seconds, calm.set)
        finally:
            calm.set()
            ended.set()
            progress.cancel()
        (_, edits), (settled,) = await others, await operator
    ended_s = time.monotonic() - began
    print(f"{settings.store}, seed {settings.seed}: {load.lasted_s:.0f} s of load, all ended by {ended_s:.0f} s")
    print(f"runs: {load.started:,}, of which {load.over_http:,} over HTTP")
    for title, counts in (("faults", faults.struck), ("edits", edits), ("unknown outcomes", settled)):
        print(f"{title}: {counts.total():,} ({', '.join(f'{kind} {n:,}' for kind, n in sorted(counts.items()))})")
    return judge(load, store, math.ceil(settings.rate * settings.seconds))


async def show_progress(load: Load) -> None:
    while True:
        await asyncio.sleep(30)
        print(f"{time.strftime('%X')} {load.started:,} runs started, {len(load.right):,} right", flush=True)
        if load.wrong:
            print(f"{len(load.wrong):,} failed or wrong, such as {next(reversed(load.wrong.items()))}", flush=True)


def judge(load: Load, store: str, planned: int) -> bool:
    with contextlib.closing(open_database(store, NAME)) as database:
        stored = dict(database.query("SELECT id, status FROM runs"))
    reading, numbers = ledger.read(LEDGER), range(planned)
    counts = reading.executions
    breaches = {
        "runs that never started or never ended": [n for n in numbers if n not in load.right and n not in load.wrong],
        "failed runs and wrong outputs": list(load.wrong.items()),
        "accepted runs not stored as succeeded": [id for id in load.accepted.values() if stored.get(id) != "succeeded"],
        "runs made twice": list(stored.keys() - load.accepted.values()),
        "steps left out": [(n, step) for n in load.right for step in STEPS if not counts[n, step]],
        "committed steps repeated": sorted(reading.repeated_after_commit),
        "once effects repeated": [n for n in numbers if counts[n, "charge"] > 1],
        "actors left after the shutdown": left_behind(*ACTORS.values(), f"ray::{NAME}/"),
    }
    print(f"steps that executed again before their commit, as they may: {counts.total() - len(counts):,}")
    for title, found in breaches.items():
        print(f"{title}: {len(found):,}", *found[:5])
    return not any(breaches.values())


def main() -> int:
    settings = SimpleNamespace(**json.loads(sys.argv[1]))
    with contextlib.ExitStack() as stack:
        store, postgres = str(Path("store.db").resolve()), None
        if settings.store == "postgres":
            from tests.postgres_server import running_postgres

            postgres = stack.enter_context(running_postgres())
            store = postgres.new_database()
        return 0 if uvloop.run(trial(settings, store, postgres)) else 1


if __name__ == "__main__":
    sys.exit(main())
