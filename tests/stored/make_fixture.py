"""Makes the fixture store of the current format: `python -m tests.stored.make_fixture`.

Run it once for each new format. A fixture that a release has shipped with is never made again.
"""

import contextlib
import gzip
import json
import os
import sqlite3
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

import msgspec

import rigray
from rigray.client.memory import open_memory
from rigray.journal.schema import FORMAT
from tests.events.served import Receiver, post
from tests.support import ROOT, wait_until

SINK = "SINK_URL"
"""Stands for the sink's address in the stored revisions."""
JOURNAL, MEMORY = ".rigray/shop.db", ".rigray/memory/handbook.sqlite"

NODES = """
import asyncio
import os

import rigray


def take(order: dict, ctx: rigray.Context) -> dict:
    with open("taken", "a") as file:
        file.write(order["do"] + "\\n")
    if order["do"] == "emit":
        ctx.emit("order.taken", {"n": 7})
    return order


async def work(order: dict, history: list, ctx: rigray.Context):
    if order["do"] == "fail" and not os.path.exists("mended"):
        raise ValueError("out of stock")
    while order["do"] == "wait" and not os.path.exists("mended"):
        await asyncio.sleep(0.01)
    if order["do"] == "ask":
        return await ctx.ask("Ship it?")
    if order["do"] == "recall":
        return [turn["output"] for turn in history]
    if order["do"] == "search":
        return [passage["text"] for passage in await ctx.memory("handbook").search("refund")]
    return order.get("text", order["do"])


def pack(result):
    return result


def pack_anew(result):
    return result
"""

TOPOLOGY = """
id: shop
memory: { handbook: { type: sqlite } }
nodes:
  - { id: take, call: "shop_nodes:take" }
  - id: work
    call: "shop_nodes:work"
    input: { order: "{{ value }}", history: "{{ history }}" }
  - { id: pack, call: "shop_nodes:pack" }
edges: [{ from: take, to: work }, { from: work, to: pack }]
events:
  sources: [{ type: webhook, path: /hook }]
  sinks: [{ name: out, type: webhook, url: SINK_URL }]
  retry: { max_attempts: 1 }
"""


def fill(receiver):
    """Leave a store in this folder, and return the ids of what it holds."""
    Path("shop_nodes.py").write_text(NODES)
    Path("shop.yaml").write_text(TOPOLOGY.replace(SINK, receiver.url))
    with open_memory("shop.yaml") as memory:
        memory.add("A refund takes five days.", source="refunds")
    app = rigray.deploy("shop.yaml", host="local")
    runs = {
        "large": app.submit({"do": "echo", "text": "blåbær " * 100}, idempotency_key="order-1"),
        "turn": app.submit({"do": "echo", "text": "I am Ada"}, session="ada"),
        "emitted": app.submit({"do": "emit"}),
        "failed": app.submit({"do": "fail"}),
        "parked": app.submit({"do": "ask"}, session="bo"),
        "queued": app.submit({"do": "recall"}, session="bo"),
        "running": app.submit({"do": "wait"}),
    }
    for name in ("large", "turn", "emitted"):
        runs[name].result()
    runs["fork"] = runs["turn"].fork("pack")
    event = post(app.serve(port=0).url + "/hook", {"do": "fail"}, {"Idempotency-Key": "event-1"})[1]["id"]
    wait_until(lambda: app.dead_letters() and app.pending() and receiver.posts and len(runs["running"].steps()) == 2)
    canary = app.canary("pack", "shop_nodes:pack_anew", steps=[0.5])
    for number in range(8):
        app.run({"do": "echo"}, routing_key=str(number))
    report = canary.report()
    app.shutdown(drain=0)
    ids = {name: run.id for name, run in runs.items()}
    return ids | {"event": event, "canary": canary.id, "steps": [report.stable.steps, report.candidate.steps]}


def without(data, places):
    """Replace these texts wherever a value holds them."""
    if isinstance(data, str):
        for place, instead in places.items():
            data = data.replace(place, instead)
    elif isinstance(data, list):
        data = [without(part, places) for part in data]
    elif isinstance(data, dict):
        data = {key: without(part, places) for key, part in data.items()}
    elif isinstance(data, bytes) and any(place.encode() in data for place in places):
        coding = msgspec.json if data[:1] in b'{["' else msgspec.msgpack
        data = coding.encode(without(coding.decode(data), places))
    return data


def dump(path, places):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.create_function("scrubbed", 1, lambda data: without(data, places))
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for _, column, *_ in database.execute(f"PRAGMA table_info({table})").fetchall():
                database.execute(f'UPDATE {table} SET "{column}" = scrubbed("{column}")')
            if table == "outbox":  # whatever the clock says where it is opened
                database.execute("UPDATE outbox SET due = 0")
        return gzip.compress("\n".join(database.iterdump()).encode(), mtime=0)


def main():
    target, receiver = Path(__file__).resolve().parent / f"format{FORMAT}", Receiver()
    receiver.answer = lambda path, data: (503, {}, {})
    threading.Thread(target=receiver.server.serve_forever, daemon=True).start()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch("socket.gethostname", return_value="example"),
        mock.patch("getpass.getuser", return_value="ada"),
    ):
        sys.path.insert(0, folder)
        ids = fill(receiver)
        places = {f"{place}/": "" for place in (os.getcwd(), ROOT.resolve(), sys.prefix, sys.base_prefix)}
        target.mkdir(exist_ok=True)
        (target / "journal.sql.gz").write_bytes(dump(JOURNAL, places | {receiver.url: SINK}))
        (target / "memory.sql.gz").write_bytes(dump(MEMORY, places))
        (target / "ids.json").write_text(json.dumps(ids, indent=2) + "\n")


if __name__ == "__main__":
    main()
