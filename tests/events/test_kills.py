"""Ten thousand events from each source, with the scheduler, the ingress and the broker killed on the way."""

import asyncio
import contextlib
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest

from rigray.journal.reader import JournalReader
from tests.events.served import HOOK, Served, graph_of, publish, topic_on
from tests.support import wait_until

EVENTS = 10_000
STAGE = 1500
"""Nodes hold every event past a multiple of this until the next fault, so that each fault finds work under way."""
IN_FLIGHT = 400


def ingress_pid(url):
    port = urlsplit(url).port
    sockets = psutil.net_connections("tcp4")
    return next((each.pid for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr.port == port), None)


async def post_until_taken(url, bodies, stop):
    """Post as a careful sender does: again and again, until the answer is 202."""

    async def sender(session):
        for body in bodies:
            while not stop.is_set():
                with contextlib.suppress(aiohttp.ClientError):
                    async with session.post(url, data=body) as reply:
                        await reply.read()
                        assert reply.status in (202, 429, 503)
                        if reply.status == 202:
                            break
                await asyncio.sleep(0.1)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(sender(session) for _ in range(64)))


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("kind", "database"),
    [("webhook", "sqlite"), ("redis", "sqlite"), ("redis", "postgresql"), ("rabbitmq", "sqlite"), ("kafka", "sqlite")],
)
def test_none_is_lost_and_none_runs_twice(kind, database, request, tally, tmp_path):
    broker = None if kind == "webhook" else request.getfixturevalue(f"{kind}_server")
    store = str(tmp_path / "store.db") if database == "sqlite" else request.getfixturevalue("postgres").new_database()
    on_ray = request.getfixturevalue("on_ray")

    class Work:
        started = 0

        async def __call__(self, event):
            tally.add(event["n"])
            self.started += 1
            await tally.gate(f"stage-{self.started // STAGE}")

    source = topic_on(broker) if broker else HOOK
    # Redis and Kafka name each message themselves, so there the events need no key.
    key = None if kind in ("redis", "kafka") else {"key": "$.n"}
    graph = graph_of(Work, sources=[source], idempotency=key, quota={"runs": IN_FLIGHT}, execution={"pool": 64})
    bodies = [b'{"n": %d}' % n for n in range(EVENTS)]
    if broker:
        publish(source, bodies)
    served, marks = Served(on_ray, graph, store=store), Path(tally.path)

    def wait_for_marks(count):
        wait_until(lambda: marks.exists() and marks.read_bytes().count(b"\n") >= count, timeout=300)

    def kill_scheduler():
        os.kill(served.app.status().pid, signal.SIGKILL)

    def kill_ingress():
        os.kill(wait_until(lambda: ingress_pid(served.url)), signal.SIGKILL)

    faults = [kill_scheduler, kill_ingress] + ([broker.restart] if kind in ("redis", "rabbitmq") else [])
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        stack.callback(stop.set)
        sending = pool.submit(asyncio.run, post_until_taken(served.url + "/hook", iter(() if broker else bodies), stop))
        for stage in range(EVENTS // STAGE + 1):
            tally.open(f"stage-{stage}")
            if stage < len(faults):
                wait_for_marks((stage + 0.5) * STAGE)
                faults[stage]()
        sending.result(300)

    with contextlib.closing(JournalReader.open(store, "orders")) as journal:
        confirmed = "SELECT count(*) FROM inbox WHERE status = 'confirmed'"
        wait_for_marks(EVENTS)
        wait_until(lambda: journal.database.query(confirmed)[0][0] >= EVENTS)
        if kind == "redis":
            import redis

            with redis.from_url(broker.url) as client:
                wait_until(lambda: client.xpending(source["topic"], "orders")["pending"] == 0)
        served.app.shutdown()
        runs = journal.runs("1 = 1")
    assert sorted(json.loads(run.header.input)["n"] for run in runs) == list(range(EVENTS))
    assert {run.status for run in runs} == {"succeeded"}
    assert sorted(map(int, tally.marks())) == list(range(EVENTS))
