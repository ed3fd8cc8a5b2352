"""What every kind of store must do. Each test runs on SQLite and on PostgreSQL."""

import contextlib
import json
import subprocess
import sys

import pytest

import rigray
from rigray.errors import StoreError
from rigray.journal import schema
from rigray.journal.database import open_database
from rigray.journal.reader import JournalReader
from rigray.journal.writer import Journal, Superseded
from tests.postgres_server import PASSWORD
from tests.support import cli, wait_until


def own(store, name="shop"):
    return contextlib.closing(Journal(open_database(store, name, create=True), name))


def beside(store):
    """A connection that holds no lease."""
    return contextlib.closing(open_database(store, "shop"))


def echo(value):
    return value


def echoing():
    return rigray.TopologyGraph.chain("shop", echo)


def two_steps(tally):
    def first(value):
        tally.add(f"first {value}")
        return value

    async def second(value):
        tally.add(f"second {value}")
        await tally.gate()
        return value * 2

    return rigray.TopologyGraph.chain("shop", first, second)


def test_each_owner_gets_a_later_epoch(store):
    with own(store) as first:
        pass
    with own(store) as second:
        assert second.epoch == first.epoch + 1


def test_a_second_owner_is_refused_by_name_and_the_first_goes_on(store):
    with own(store) as first:
        with pytest.raises(rigray.AlreadyOwned, match=r'"shop" is already deployed from .* by process \d+') as refused:
            own(store)
        assert PASSWORD not in str(refused.value)
        with first.transaction() as database:
            database.execute("INSERT INTO notes VALUES ('n', ?)", [b"1"])
        assert first.note("n") == 1


def test_a_killed_owners_lease_is_taken_over(store):
    program = (
        "import sys; from rigray.journal.database import open_database; from rigray.journal.writer import Journal;"
        "journal = Journal(open_database(sys.argv[1], 'shop', create=True), 'shop');"
        "print(journal.epoch, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program, store], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as it:
        epoch = int(it.stdout.readline())
        it.kill()
    with own(store) as successor:
        assert successor.epoch == epoch + 1


def test_a_superseded_owner_writes_nothing(store):
    with own(store) as old, beside(store) as other:
        other.execute("UPDATE deployment SET epoch = epoch + 1, owner = 'the successor'")
        with pytest.raises(Superseded, match="the successor"), old.transaction() as database:
            database.execute("INSERT INTO notes VALUES ('n', ?)", [b"1"])
        assert other.query("SELECT * FROM notes") == []


def test_a_superseded_scheduler_stops_without_running_anything(store, local, tally):
    app = local(two_steps(tally), store=store)
    with beside(store) as other:
        other.execute("UPDATE deployment SET epoch = epoch + 1")
        with pytest.raises(rigray.Unavailable):
            app.run(1, timeout=60)
        assert other.query("SELECT * FROM runs") == []
    assert tally.marks() == []


def test_a_newer_format_is_refused_and_left_as_it_is(store, local):
    with own(store) as journal:
        journal.database.execute("UPDATE deployment SET format = ?", [schema.FORMAT + 1])
        before = journal.database.query("SELECT * FROM deployment")
    with pytest.raises(StoreError, match=f"has format {schema.FORMAT + 1}.*Upgrade"):
        local(echoing(), store=store)
    with pytest.raises(StoreError, match="Upgrade"):
        JournalReader.open(store, "shop")
    with beside(store) as database:
        assert database.query("SELECT * FROM deployment") == before


def test_a_transaction_that_fails_leaves_nothing_and_the_next_one_works(store):
    def write(*names):
        with journal.transaction() as database:
            for name in names:
                database.execute("INSERT INTO notes VALUES (?, ?)", [name, b"1"])

    with own(store) as journal:
        with pytest.raises(StoreError):
            write("a", "b", "a", "c")
        with contextlib.suppress(KeyError), journal.transaction() as database:
            database.execute("INSERT INTO notes VALUES ('d', ?)", [b"1"])
            raise KeyError
        write("e")
        assert journal.database.query("SELECT name FROM notes") == [("e",)]


def test_a_query_sees_the_writes_before_it_in_its_transaction(store):
    with own(store) as journal, journal.transaction() as database:
        for count in range(1, 4):
            database.execute_many("INSERT INTO notes VALUES (?, ?)", [(f"{count}{part}", b"1") for part in "ab"])
            assert database.query("SELECT count(*) FROM notes") == [(2 * count,)]


def test_unfinished_runs_resume_without_repeating_a_committed_step(store, local, tally):
    app = local(two_steps(tally), store=store)
    ids = [app.submit(n).id for n in range(3)]
    for n in range(3):
        tally.wait_for(f"second {n}")
    app.shutdown(drain=0)
    tally.open()
    app = local(two_steps(tally), store=store)
    assert [app.get_run(id).result(timeout=60) for id in ids] == [0, 2, 4]
    assert [tally.count(f"first {n}") for n in range(3)] == [1, 1, 1]


def test_a_question_and_its_deadline_outlast_a_restart(store, local):
    graph = rigray.TopologyGraph("shop")
    graph.add_node("approve", type="human", prompt="Ship {{ input }}?", deadline="1000h")
    app = local(graph, store=store)
    run = app.submit("it")
    [asked] = wait_until(app.pending)
    app.shutdown()
    app = local(graph, store=store)
    assert app.pending() == [asked]
    app.answer(asked.id, "yes")
    assert app.get_run(run.id).result(timeout=60) == "yes"
    assert app.pending() == []


def test_the_runs_of_a_session_take_turns_and_see_the_earlier_ones(store, local):
    graph = rigray.TopologyGraph("shop")
    graph.add_node("say", type="template", template="{{ history | length }} before {{ input }}")
    app = local(graph, store=store)
    runs = [app.submit(word, session="chat") for word in "abc"]
    assert [run.result(timeout=60) for run in runs] == ["0 before a", "1 before b", "2 before c"]


def test_history_is_read_while_the_owner_runs(store, local):
    def divide(value):
        return 6 // value

    app = local(rigray.TopologyGraph.chain("shop", echo, divide), store=store)
    good, bad = app.submit(2), app.submit(0)
    assert good.result(timeout=60) == 3
    with pytest.raises(rigray.RunFailed):
        bad.result(timeout=60)
    app.swap("divide", echo, reason="no more dividing")
    app.rollback()

    assert [(run.id, run.status) for run in app.runs()] == [(bad.id, "failed"), (good.id, "succeeded")]
    assert [run.id for run in app.runs("failed")] == [bad.id]
    assert [run.id for run in app.runs(before=bad.id)] == [good.id]
    assert [(step.node, step.output) for step in good.steps()] == [("echo", 2), ("divide", 3)]
    assert [(entry.kind, entry.reason) for entry in app.history()][1] == ("edit", "no more dividing")
    listed = cli("runs", "--store", store, "--json")
    assert [run["id"] for run in json.loads(listed.stdout)] == [bad.id, good.id], listed.stderr
    with contextlib.closing(JournalReader.open(store)) as reader:
        assert sorted(run.status for run in reader.runs("1 = 1")) == ["failed", "succeeded"]


def test_a_big_value_is_stored_once_and_comes_back_whole(store, local):
    big = "é0123456789" * 800_000
    app = local(echoing(), store=store)
    ids = [app.submit(big).id for _ in range(2)]
    assert all(app.get_run(id).result(timeout=60) == big for id in ids)
    app.shutdown()
    assert local(echoing(), store=store).get_run(ids[0]).result() == big
    with beside(store) as database:
        assert database.query("SELECT count(*) FROM blobs") == [(1,)]


def test_keys_of_any_text_are_kept_apart(store, local):
    keys = ["a", "A", "a ", "a\uffff0", "a\uffff1", "?", "%s", "$1", "'; --", "订单"]
    app = local(echoing(), store=store)
    ids = [app.submit(n, idempotency_key=key, session=key).id for n, key in enumerate(keys)]
    app.shutdown()
    app = local(echoing(), store=store)
    assert [app.submit(n, idempotency_key=key, session=key).id for n, key in enumerate(keys)] == ids
    assert [run.idempotency_key for run in app.runs()] == keys[::-1]


def test_text_with_a_zero_character_comes_back_as_it_was(store):
    names = ["a", "a\0", "a\0b", "a\uffff0"]
    with own(store) as journal:
        journal.database.execute_many("INSERT INTO notes VALUES (?, ?)", [(name, b"1") for name in names])
        assert sorted(journal.database.query("SELECT name FROM notes")) == [(name,) for name in names]


def test_the_longest_key_that_is_accepted_can_be_stored(store, local):
    app = local(echoing(), store=store)
    noise = "".join(chr(0x20000 + n * 7919 % 40_000) for n in range(20_000))
    for length in (200, 256, 500, 512, 1000, 1024, 20_000):
        with contextlib.suppress(rigray.BadInput):
            assert app.run(length, idempotency_key=noise[:length], session=noise[:length], timeout=20) == length
    assert app.runs()


def test_after_a_commit_error_nothing_is_dispatched_until_the_store_works(store, local, tally, caplog):
    app = local(two_steps(tally), store=store)
    run = app.submit(1)
    tally.wait_for("second 1")
    with beside(store) as other:
        other.execute("ALTER TABLE records RENAME TO hidden")
        tally.open()
        wait_until(lambda: "reloads after an error" in caplog.text)
        assert other.query("SELECT status FROM runs") == [("running",)]
        other.execute("ALTER TABLE hidden RENAME TO records")
    assert run.result(timeout=60) == 2
    assert app.run(2, timeout=60) == 4
    assert tally.marks() == ["first 1", "second 1", "first 2", "second 2"]


def test_a_superseded_owner_does_not_commit_a_lone_step(store, local, tally, caplog):
    async def wait(value):
        tally.add("waits")
        await tally.gate()

    local(rigray.TopologyGraph.chain("shop", wait, echo), store=store).submit(1)
    tally.wait_for("waits")
    with beside(store) as other:
        other.execute("UPDATE deployment SET epoch = epoch + 1")
        before = other.query("SELECT count(*) FROM records")
        tally.open()
        wait_until(lambda: "has been taken over" in caplog.text)
        assert other.query("SELECT count(*) FROM records") == before


def test_rows_of_any_number_and_size_are_all_written_in_order(store):
    with own(store) as journal:
        for run, (count, size) in enumerate([(0, 1), (1, 1), (7, 1), (8, 1), (64 + 8 + 1, 1), (131, 1), (9, 200_000)]):
            rows = [(run, bytes([n]) * size) for n in range(count)]
            with journal.transaction() as database:
                database.execute_many("INSERT INTO records (run, records) VALUES (?, ?)", iter(rows))
            assert database.query("SELECT run, records FROM records WHERE run = ? ORDER BY position", [run]) == rows


def test_a_middling_value_is_stored_once_for_each_run(store, local):
    app = local(echoing(), store=store)
    assert app.map(["x" * 1000] * 2) == ["x" * 1000] * 2
    with beside(store) as database:
        assert database.query("SELECT count(*) FROM blobs") == [(2,)]


def recalling():
    def recall(text, history):
        return [turn["input"][:2] for turn in history]

    given = {"text": "{{ input }}", "history": "{{ history }}"}
    graph = rigray.TopologyGraph("shop").add_node("ask", type="human", prompt="Go?")
    return graph.add_node("recall", recall, input=given).add_edge("ask", "recall")


def take_turn(app, text):
    run = app.submit(text, session="chat")
    app.answer(wait_until(app.pending)[0].id, "yes")  # so that its history is read back from the store
    return run.result(60)


def test_a_turn_does_not_store_the_turns_before_it_again(store, local):
    app = local(rigray.TopologyGraph("shop").add_node("say", type="template", template="ok"), store=store)
    for n in range(20):
        app.run(f"{n:02}" * 2500, session="chat")
    with beside(store) as database:
        assert database.query("SELECT sum(length(value)) FROM blobs") == [(20 * 5002,)]


def test_a_history_holds_the_latest_turns_that_fit_in_a_value(store, local, monkeypatch):
    monkeypatch.setattr("rigray.journal.sessions.MAX_VALUE_BYTES", 2500)
    app = local(recalling(), store=store)
    seen = [take_turn(app, f"{n:02}" * 500) for n in range(4)]
    assert seen == [[], ["00"], ["00", "01"], ["01", "02"]]
