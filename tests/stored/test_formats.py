"""The store of every format that has been released is opened whole, and resumed. So is a backup."""

import contextlib
import gzip
import json
import pkgutil
import re
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rigray
from rigray.client.memory import open_memory
from rigray.journal import schema
from rigray.journal.database import open_database
from rigray.journal.reader import JournalReader
from rigray.memory import tables
from rigray.memory.sqlite import SqliteStore
from rigray.memory.store import Filter
from rigray.spec.revision import Package
from tests.events.served import post
from tests.postgres_server import programs
from tests.stored import layout
from tests.stored.make_fixture import EMBEDDED, JOURNAL, MEMORY, SINK
from tests.support import cli, wait_until


@pytest.fixture(params=range(1, schema.FORMAT + 1))
def ids(request, receiver):
    """Unpacks a format's fixture into the working folder, and gives the ids of what it holds."""
    folder = Path(__file__).parent / f"format{request.param}"
    Path(MEMORY).parent.mkdir(parents=True)
    for path, name in ((MEMORY, "memory"), (EMBEDDED, "embedded"), (JOURNAL, "journal")):
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript(gzip.decompress((folder / f"{name}.sql.gz").read_bytes()).decode())
    with contextlib.closing(sqlite3.connect(JOURNAL, isolation_level=None)) as database:
        sql = "UPDATE revisions SET revision = CAST(replace(CAST(revision AS TEXT), ?, ?) AS BLOB)"
        database.execute(sql, [SINK, receiver.url])
    return json.loads((folder / "ids.json").read_text())


def deployed():
    with contextlib.closing(JournalReader.open(JOURNAL)) as journal:
        return Package(revision=journal.revision(1))


def test_a_fixture_holds_no_path_and_no_pickle(ids):
    assert not re.findall(rb'["\s\xa0-\xff]/(?:home|tmp|usr|opt|work|Users|var)/', Path(JOURNAL).read_bytes())
    with contextlib.closing(JournalReader.open(JOURNAL)) as journal:
        bundles = [journal.bundle(digest) for (digest,) in journal.database.query("SELECT digest FROM bundles")]
    assert [(bundle.pickle, bundle.paths) for bundle in bundles] == [(None, {"shop_nodes": "shop_nodes.py"})] * 4


def test_an_old_store_is_read_without_being_deployed(ids):
    statuses = {run["id"]: run["status"] for run in json.loads(cli("runs", "--json", "--limit", 99).stdout)}
    assert len(statuses) == 21
    for status in ("failed", "parked", "queued", "running"):
        assert statuses[ids[status]] == status


def test_an_old_store_is_opened_whole_and_resumed(ids, local, receiver):
    app = local(deployed())
    for run in app.runs(limit=99):
        assert app.get_run(run.id).detail().input["do"]
    assert app.run({"do": "echo", "text": "blåbær " * 100}, idempotency_key="order-1") == "blåbær " * 100
    assert app.get_run(ids["huge"]).result() == "blåbær " * 2000
    assert app.get_run(ids["fork"]).result() == "I am Ada"
    with pytest.raises(rigray.RunFailed, match="out of stock"):
        app.get_run(ids["failed"]).result()
    assert [(event["data"], event["runid"]) for event in receiver.taken(1)] == [({"n": 7}, ids["emitted"])]
    report = app.rollout("pack").report()
    assert (report.id, report.state, report.steps) == (ids["canary"], "running", [0.5])
    assert [report.stable.steps, report.candidate.steps] == ids["steps"]
    assert [entry.kind for entry in app.audit()].count("edit") == len(app.history()) == 2

    Path("mended").touch()
    assert app.get_run(ids["running"]).result(60) == "wait"
    assert app.get_run(ids["recalling"]).result(60) == "long " * 100
    [inner] = app.pending(ids["nested"])
    assert inner.prompt == 'Sign ["a!", "b!"]?'
    app.answer(inner.id, "signed")
    assert app.get_run(ids["nested"]).result(60) == "signed"
    [question] = app.pending()
    app.answer(question.id, "yes")
    assert app.get_run(ids["parked"]).result(60) == "yes"
    [letter] = app.dead_letters()
    assert app.get_run(app.redrive(letter.id)).id == ids["event"]
    wait_until(lambda: app.event(ids["event"]).status == "confirmed")
    assert app.get_run(ids["queued"]).result(60) == ["yes"]
    assert Path("taken").read_text() == "recall\n"  # no finished step ran again, and nothing was charged again

    assert post(app.serve(port=0).url + "/hook", {}, {"Idempotency-Key": "event-1"})[1]["status"] == "duplicate"
    assert app.run({"do": "recall"}, session="ada") == ["I am Ada"]
    assert app.run({"do": "search"}) == ["A refund takes five days."]
    for number in range(8):
        app.run({"do": "echo"}, routing_key=str(number))
    assert app.rollout("pack").report().candidate.steps > ids["steps"][1] > 0
    assert app.prune("36500d").runs == 0


def test_an_old_memory_is_searched_by_embedding_and_reviewed(ids):
    def found(vector, **only):
        return [p["text"] for p in store.search("?", np.array(vector, np.float32), "small", 1, Filter(**only))]

    with contextlib.closing(SqliteStore("embedded", EMBEDDED)) as store:
        assert found([0, 1]) == found([1, 0], metadata={"team": 7}) == ["south"]
        assert found([1, 0], versions=["1", "2"]) == ["north"]
        store.review([entry["id"] for entry in store.entries(pending=True)], approve=True)
        assert found([0, 1]) == ["east"]


@pytest.mark.parametrize("format", range(1, schema.FORMAT + 1))
def test_stored_fields_keep_their_places_and_named_code_its_name(format):
    then, now = json.loads((Path(__file__).parent / f"format{format}/layout.json").read_text()), layout.structs()
    for name, old in then["structs"].items():
        assert (name, now[name]["tag"]) == (name, old["tag"])
        assert now[name]["fields"][: len(old["fields"])] == old["fields"], f"add the new fields of {name} at its end"
        assert set(now[name]["required"]) <= set(old["required"]), f"give the new fields of {name} a default"
    assert all(map(pkgutil.resolve_name, then["code"]))


@pytest.mark.parametrize("ids", [schema.FORMAT], indirect=True)
def test_the_tables_do_not_change_without_a_new_format(ids):
    def described(database):
        with contextlib.closing(database):
            rows = database.query("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        return {name: sql.split() for name, sql in rows}

    schema.create(journal := open_database("journal.db", create=True), "shop")
    tables.create(memory := open_database("memory.db", create=True))
    assert described(journal) == described(open_database(JOURNAL))
    assert described(memory) == described(open_database(MEMORY))


def asking():
    return rigray.TopologyGraph("desk").add_node("ask", type="human", prompt="Go?")


def resumes(app, run):
    app.answer(app.pending()[0].id, "yes")
    return app.get_run(run.id).result(60) == "yes"


def test_a_copy_of_a_running_sqlite_store_resumes(local):
    app = local(asking())
    run = app.submit(1)
    wait_until(app.pending)
    with contextlib.closing(sqlite3.connect(".rigray/desk.db")) as database:
        database.execute("VACUUM INTO 'copy.db'")
    app.shutdown()
    assert resumes(local(asking(), store="copy.db"), run)


def test_a_dump_of_a_running_postgres_store_resumes(local, postgres):
    first, second = postgres.new_database(), postgres.new_database()
    app = local(asking(), store=first)
    run = app.submit(1)
    wait_until(app.pending)
    subprocess.run([programs() / "pg_dump", "-Fc", "-n", '"rigray_desk"', "-f", "desk.dump", first], check=True)
    app.shutdown()
    subprocess.run([programs() / "pg_restore", "--no-owner", "-d", second, "desk.dump"], check=True)
    assert resumes(local(asking(), store=second), run)


def test_a_copy_of_an_open_memory_is_searched():
    def graph(path):
        return rigray.TopologyGraph("desk", memory={"notes": {"type": "sqlite", "path": path}}).add_node(
            "search", type="retriever", memory="notes"
        )

    with open_memory(graph("notes.sqlite")) as memory, contextlib.closing(sqlite3.connect("notes.sqlite")) as database:
        memory.add("A refund takes five days.")
        database.execute("VACUUM INTO 'copy.sqlite'")
    with open_memory(graph("copy.sqlite")) as memory:
        assert [passage["text"] for passage in memory.search("refund")] == ["A refund takes five days."]
