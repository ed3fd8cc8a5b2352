"""Pruning deletes what is old, spares what is needed, and survives a kill."""

import contextlib
import datetime
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import rigray
from rigray.journal.reader import JournalReader
from tests.events.served import NEVER_AGAIN, ONE_TRY, graph_of, post
from tests.support import cli, more, traffic, wait_until

NOW = "0s"
CONTACT = "kim@example.org"
OF_RUNS = ("runs", "records", "blobs", "blob_uses", "traces", "forks", "pruned", "questions")


def query(store, sql):
    with contextlib.closing(JournalReader.open(store)) as journal:
        return journal.database.query(sql)


def left(store):
    return {table: count for table in OF_RUNS if (count := query(store, f"SELECT count(*) FROM {table}")[0][0])}


def echo(value):
    if value == "fail":
        raise ValueError("no")
    return value


def echoing(**settings):
    return rigray.TopologyGraph.chain("shop", echo, **settings)


@rigray.tool(effect="none", sensitive=["contact"])
def look_up() -> dict:
    """Find a customer."""
    return {"contact": CONTACT}


async def find(value, ctx: rigray.Context):
    return (await ctx.tool("look_up"))["contact"] if value == "find" else value


def finding(**keys):
    graph = rigray.TopologyGraph("shop", tools=[look_up]).add_node("find", find, tools=["look_up"])
    return graph.add_node("echo", echo, **keys).add_edge("find", "echo")


def ended(run):
    wait_until(lambda: run.status in ("succeeded", "failed"))
    return run


def shown(run):
    return msgspec.json.encode(run.detail()).decode()


def test_old_runs_go_with_all_that_is_theirs_and_a_dry_run_only_counts(local, store):
    graph = finding().add_node("child", rigray.TopologyGraph.chain("child", echo)).add_edge("echo", "child")
    app = local(graph, store=store)
    runs = [ended(app.submit(value)) for value in ("find", "fail", "x" * 5000)]
    ended(runs[0].fork("echo"))
    before = left(store)
    assert app.prune(datetime.timedelta(days=30)).runs == 0
    counted = app.prune(NOW, dry_run=True)
    assert (counted.runs, counted.child_runs, counted.audit_entries, left(store)) == (4, 3, 1, before)
    assert app.prune(NOW) == msgspec.structs.replace(counted, dry_run=False)
    assert (left(store), app.runs(), [entry.kind for entry in app.audit()]) == ({}, [], ["edit"])
    with pytest.raises(rigray.NotFound):
        runs[0].result()
    assert app.run("x" * 5000) == "x" * 5000


def test_an_unfinished_run_keeps_its_finished_child_its_revision_and_a_value_that_it_shares(local, store):
    graph = rigray.TopologyGraph("shop").add_node("child", rigray.TopologyGraph.chain("child", echo))
    graph.add_node("ask", type="human", prompt="Go?").add_edge("child", "ask")
    app, large = local(graph, store=store), "y" * 5000
    cancelled, parked = app.submit(large), app.submit(large)
    wait_until(lambda: len(app.pending()) == 2)
    cancelled.cancel()
    wait_until(lambda: cancelled.status == "cancelled")
    app.apply(echoing())
    report = app.prune(NOW)
    assert (report.runs, report.child_runs) == (1, 1)
    app.shutdown()
    app = local(echoing(), store=store)
    run = app.get_run(parked.id)
    assert app.get_run(run.steps()[0].calls[0].target).result() == large
    app.answer(app.pending()[0].id, "yes")
    assert (run.result(), run.detail().input) == ("yes", large)


@pytest.mark.parametrize("key", ["order-1", "federation:a-callers-step"])
def test_a_key_keeps_its_answer_until_keys_are_forgotten(local, store, tally, key):
    def count(value):
        tally.add("ran")
        return value

    app, first = local(rigray.TopologyGraph.chain("shop", count), store=store), "z" * 5000
    app.run(first, idempotency_key=key)
    assert app.prune(NOW).spared == app.prune(NOW, keys_older_than="1d").spared == {"key": 1}
    assert (app.run(first, idempotency_key=key), tally.count("ran")) == (first, 1)
    assert app.prune(NOW, keys_older_than=NOW).runs == 1
    assert (app.run("other", idempotency_key=key), tally.count("ran")) == ("other", 2)


def test_a_fork_keeps_the_run_by_which_it_is_masked(local, store):
    app = local(finding(), store=store)
    source = ended(app.submit("find"))
    middle = ended(source.fork("echo"))
    app.apply(finding().add_node("ask", type="human", prompt="Go?").add_edge("echo", "ask"))
    fork = middle.fork("echo", latest=True)
    wait_until(app.pending)
    assert app.prune(NOW).spared == {"fork": 2}
    assert "[redacted]" in shown(fork)
    assert CONTACT not in shown(fork)
    fork.cancel()
    wait_until(lambda: fork.status == "cancelled")
    assert app.prune(NOW).runs == 3


def test_a_session_goes_whole_or_not_at_all(local, store):
    app = local(finding(input="{{ [value, history] }}"), store=store)
    app.run("find", session="ada")
    app.run("gone", session="bo")
    turn = ended(app.submit("second", session="ada", idempotency_key="k"))
    app.run("third", session="ada")
    report = app.prune(NOW)
    assert (report.runs, report.spared) == (1, {"key": 3})
    assert "[redacted]" in shown(turn)
    assert CONTACT not in shown(turn)
    assert len(app.run("fourth", session="ada")[1]) == 3
    assert app.run("again", session="bo") == ["again", []]
    app.apply(rigray.TopologyGraph("shop").add_node("ask", type="human", prompt="Go?"))
    app.submit("waits", session="ada")
    assert app.prune(NOW, keys_older_than=NOW).spared == {"session": 4}


def test_a_rollouts_report_keeps_the_run_by_which_it_is_masked(local):
    def bounce(value):
        raise ValueError(f"mail to {value} bounced")

    app = local(finding(effect="none"))
    app.run("plain")
    rollout = app.shadow("echo", bounce, weight=1, effect="none")
    app.run("find")
    wait_until(lambda: rollout.report().candidate.last_error)
    assert app.prune(NOW).runs == 0
    app.abort("echo")
    report = app.prune(NOW)
    assert (report.runs, report.spared) == (1, {"rollout": 1})
    assert rollout.report().candidate.last_error == "ValueError: mail to [redacted] bounced"


def test_a_dead_letter_keeps_its_run_and_an_events_key_outlives_its_payload(serve_on_both, store):
    def work(value):
        return echo(value) if not os.path.exists("mended") else value

    served = serve_on_both(graph_of(work, retry=ONE_TRY))
    app, key = served.app, {"Idempotency-Key": "a"}
    keyed, dead = served.send("private", key), served.send("fail")
    served.confirmed(1), served.wait(served.send("plain")), served.letters()
    counted, report = app.prune(NOW, dry_run=True), app.prune(NOW)
    assert (report.runs, report.events, report.spared, counted.events) == (2, 2, {"dead_letter": 1}, 2)
    assert {event.id for event in app.events()} == {keyed, dead}
    assert not any(b"private" in arrival for (arrival,) in query(store, "SELECT arrival FROM inbox"))
    assert served.post("private", key)[1]["status"] == "duplicate"
    assert app.prune(NOW).events == 0
    Path("mended").touch()
    app.redrive(dead)
    assert served.output(dead) == "fail"
    app.prune(NOW, keys_older_than=NOW)
    assert (app.events(), left(store)) == ([], {})
    assert served.output(served.send("anew", key)) == "anew"


def test_an_event_that_will_be_retried_keeps_its_run(serve_on_both):
    served = serve_on_both(graph_of(echo, retry=NEVER_AGAIN))
    id = served.wait(served.send("fail"), "retrying").id
    assert served.app.prune(NOW, keys_older_than=NOW).spared == {"event": 1}
    assert served.app.get_run(served.app.event(id).run_id).status == "failed"


def test_an_outgoing_event_keeps_its_run_until_it_is_delivered(local, store, receiver):
    receiver.answer = lambda path, data: (503, {}, {})
    sink = {"type": "webhook", "name": "out", "url": receiver.url, "outputs": True}
    sink["retry"] = {"delay": 0.05, "backoff": 1, "max_attempts": 10_000}
    app = local(echoing(events={"sinks": [sink]}), store=store)
    app.run(1)
    assert app.prune(NOW).spared == {"event": 1}
    receiver.answer = lambda path, data: (400, {}, {})
    [letter] = wait_until(app.dead_letters)
    assert app.prune(NOW).spared == {"dead_letter": 1}
    receiver.answer = lambda path, data: (200, {}, {})
    app.redrive(letter.id)
    assert receiver.taken(1)[0]["data"] == 1
    wait_until(lambda: app.prune(NOW).runs)


def test_no_number_or_position_is_used_twice(local, store):
    seen = []
    for _ in range(2):
        app = local(finding(), store=store)
        app.run("find")
        columns = ("number FROM runs", "position FROM audit WHERE run IS NOT NULL")
        seen.append([[n for (n,) in query(store, f"SELECT {column}")] for column in columns])
        assert app.prune(NOW).runs == 1
        app.shutdown()
    assert all(max(first) < min(second) for first, second in zip(*seen, strict=True))


def test_space_is_used_again(local, store):
    def size():
        if "://" not in store:
            return query(store, "PRAGMA page_count")[0][0]
        with contextlib.closing(JournalReader.open(store)) as journal:
            [(total,)] = journal.database.query("SELECT pg_total_relation_size('blobs')")
        return total

    app, sizes = local(echoing(), store=store), []
    for _ in range(4):
        app.map([os.urandom(20_000).hex() for _ in range(40)], progress=False)
        sizes.append(size())
        app.prune(NOW)
        if "://" in store:  # as autovacuum does in its own time
            with contextlib.closing(JournalReader.open(store)) as journal:
                journal.database.execute("VACUUM blobs")
    assert sizes[-1] < sizes[0] * 1.5


def test_retention_prunes_under_load_and_can_be_changed_live(local, store):
    app = local(echoing(), store=store)
    first = ended(app.submit("old"))
    app.apply(echoing(retention="0.2s"))
    with traffic(app, callers=3) as results:
        wait_until(lambda: not query(store, f"SELECT 1 FROM runs WHERE id = '{first.id}'"))
        more(results)
    assert all(given == output for given, output in results)
    app.apply(echoing(retention={"runs": "0.2s", "keys": "0.3s"}))
    app.run("keyed", idempotency_key="k")
    wait_until(lambda: left(store) == {})


def test_without_retention_nothing_is_deleted_and_nothing_polls(local, monkeypatch):
    passes = []
    monkeypatch.setattr("rigray.runtime.pruning.Pruning._retain", lambda *given: passes.append(given))
    app = local(echoing())
    app.run(1)
    assert (passes, len(app.runs())) == ([], 1)


@pytest.mark.parametrize("age", [30, "30", "-1d", "soon", "", True])
def test_an_age_needs_its_unit(local, age):
    with pytest.raises(rigray.BadInput, match=r"not an age|not a duration"):
        local(echoing()).prune(age)
    with pytest.raises(rigray.BadInput, match=r"not an age|not a duration"):
        local(echoing(retention=age))


def test_the_command_prunes_by_url_and_a_stopped_store_which_shrinks(local, store):
    app = local(echoing(), store=store)
    server = app.serve(port=0)
    app.run(1)
    app.map([os.urandom(20_000).hex() for _ in range(40)], key="batch", progress=False)
    assert json.loads(cli("prune", "--older-than", NOW, "--url", server.url, "--json").stdout)["runs"] == 1
    refused = cli("prune", "--older-than", NOW, "--store", store)
    assert (refused.returncode, "is running" in refused.stderr) == (2, True)
    app.shutdown()
    size = "://" in store or os.path.getsize(store)
    dry = cli("prune", "--older-than", NOW, "--store", store, "--dry-run").stdout
    assert "would delete runs: 0," in dry
    assert "spared 40 runs for an idempotency key" in dry
    assert "deleted runs: 40," in cli("prune", "--older-than", NOW, "--keys-older-than", NOW, "--store", store).stdout
    assert left(store) == {}
    assert "://" in store or os.path.getsize(store) < size / 4


def test_a_traced_run_is_pruned_on_either_host_by_the_command_in_its_folder(deploy):
    app = deploy(echoing())
    server = app.serve(port=0)
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "Authorization": f"Bearer {server.token}"}
    assert post(f"{server.url}/v1/runs", {"input": 1}, trace)[0] == 200
    assert left(".rigray/shop.db")["traces"] == 1
    assert "deleted runs: 1," in cli("prune", "--older-than", NOW).stdout
    assert left(".rigray/shop.db") == {}


KILLED = """
import contextlib, os, signal, sys
from rigray.client.pruning import prune_store
from rigray.journal import pruning, writer

pruning._ROWS, commits, transaction = 3, [], writer.Journal.transaction

@contextlib.contextmanager
def dying(journal):
    with transaction(journal) as database:
        yield database
        commits.append(1)
        if len(commits) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)

writer.Journal.transaction = dying
prune_store(sys.argv[1], "shop", 0, None, dry_run=False)
"""


def test_after_a_kill_each_run_is_whole_or_gone_and_the_next_pruning_finishes(local, store):
    graph = finding().add_node("child", rigray.TopologyGraph.chain("child", echo)).add_edge("echo", "child")
    app = local(graph, store=store)
    details = {(run := ended(app.submit(f"{number}" * 1000))).id: shown(run) for number in range(8)}
    app.shutdown()
    unswept = []
    for commit in (1, 2, 3, 6):
        assert subprocess.run([sys.executable, "-c", KILLED, store, str(commit)]).returncode == -signal.SIGKILL
        unswept.append(left(store).get("pruned", 0))
        app = local(graph, store=store)
        assert all(shown(app.get_run(run.id)) == details[run.id] for run in app.runs())
        assert left(store)["runs"] == 2 * len(app.runs())
        app.shutdown()
    assert any(unswept)
    assert 0 < local(graph, store=store).prune(NOW).runs < 8
    assert left(store) == {}
