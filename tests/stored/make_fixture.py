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
import numpy as np

import rigray
from rigray.client.memory import open_memory
from rigray.journal.schema import FORMAT
from rigray.memory.chunks import Chunk
from rigray.memory.sqlite import SqliteStore
from rigray.memory.store import Document
from tests.events.served import Receiver, post
from tests.stored import layout
from tests.support import ROOT, wait_until

SINK = "SINK_URL"
"""Stands for the sink's address in the stored revisions."""
JOURNAL, MEMORY, EMBEDDED = ".rigray/shop.db", ".rigray/memory/handbook.sqlite", "embedded.sqlite"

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


def charge(amount):
    with open("taken", "a") as file:
        file.write("charge\\n")
    return amount


async def work(order: dict, history: list, ctx: rigray.Context):
    if order["do"] == "fail" and not os.path.exists("mended"):
        raise ValueError("out of stock")
    while order["do"] == "wait" and not os.path.exists("mended"):
        await asyncio.sleep(0.01)
    if order["do"] == "ask":
        await ctx.once(charge, {"euros": 1.5, "for": "blåbær"})
        return await ctx.ask("Ship it?")
    if order["do"] == "check":
        return await ctx.call("checks", ["a", "b"])
    if order["do"] == "recall":
        return [turn["output"] for turn in history]
    if order["do"] == "search":
        return [passage["text"] for passage in await ctx.memory("handbook").search("refund")]
    if order["do"] == "wait" and history:
        return history[0]["output"]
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
  - { id: checks, type: topology, file: checks.yaml }
edges: [{ from: take, to: work }, { from: work, to: pack }, { from: work, calls: [checks] }]
events:
  sources: [{ type: webhook, path: /hook }]
  sinks: [{ name: out, type: webhook, url: SINK_URL }]
  retry: { max_attempts: 1 }
"""

CHECKS = """
id: checks
nodes:
  - { id: label, type: template, for_each: true, template: "{{ item }}!" }
  - { id: sign, type: human, prompt: "Sign {{ value }}?" }
edges: [{ from: label, to: sign }]
"""


def fill_embedded():
    """Leave a memory with embeddings, an old version, metadata and a document that waits for review."""
    with contextlib.closing(SqliteStore("embedded", EMBEDDED)) as store:
        for text, vector, more in [
            ("north", [1, 0], {"version": "1"}),
            ("south", [-1, 0], {"version": "2", "metadata": {"team": 7}}),
            ("east", [0, 1], {"pending": True}),
        ]:
            store.put([Document("map", [Chunk("", text)], vectors=np.array([vector], np.float32), **more)], "small")


def fill(receiver):
    """Leave a store in this folder, and return the ids of what it holds."""
    Path("shop_nodes.py").write_text(NODES)
    Path("shop.yaml").write_text(TOPOLOGY.replace(SINK, receiver.url))
    Path("checks.yaml").write_text(CHECKS)
    fill_embedded()
    with open_memory("shop.yaml") as memory:
        memory.add("A refund takes five days.", source="refunds")
    app = rigray.deploy("shop.yaml", host="local")
    runs = {
        "large": app.submit({"do": "echo", "text": "blåbær " * 100}, idempotency_key="order-1"),
        "huge": app.submit({"do": "echo", "text": "blåbær " * 2000}),
        "long": app.submit({"do": "echo", "text": "long " * 100}, session="cy"),
        "recalling": app.submit({"do": "wait"}, session="cy"),
        "nested": app.submit({"do": "check"}),
        "turn": app.submit({"do": "echo", "text": "I am Ada"}, session="ada"),
        "emitted": app.submit({"do": "emit"}),
        "failed": app.submit({"do": "fail"}),
        "parked": app.submit({"do": "ask"}, session="bo"),
        "queued": app.submit({"do": "recall"}, session="bo"),
        "running": app.submit({"do": "wait"}),
    }
    for name in ("large", "huge", "turn", "emitted"):
        runs[name].result()
    runs["fork"] = runs["turn"].fork("pack")
    event = post(app.serve(port=0).url + "/hook", {"do": "fail"}, {"Idempotency-Key": "event-1"})[1]["id"]
    wait_until(lambda: app.dead_letters() and receiver.posts and len(runs["running"].steps()) == 2)
    wait_until(lambda: len(runs["recalling"].steps()) == 2)
    wait_until(lambda: runs["parked"].status == runs["nested"].status == "parked")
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
        (target / "embedded.sql.gz").write_bytes(dump(EMBEDDED, places))
        described = {"structs": layout.structs(), "code": layout.code_names()}
        (target / "layout.json").write_text(json.dumps(described, indent=1) + "\n")
        (target / "ids.json").write_text(json.dumps(ids, indent=2) + "\n")


if __name__ == "__main__":
    main()
