"""Searching runs, and how much of a large store a search may read."""

import contextlib

import pytest

from benchmarks import history as benchmark
from rigray.journal import search
from rigray.journal.reader import JournalReader
from rigray.journal.turns import at_once
from tests.server.calling import served


def all_pages(http, query):
    ids, cursor = [], ""
    while True:
        page = http.get(f"/v1/runs/search?limit=3&{query}{cursor}").json
        ids += [run["id"] for run in page["runs"]]
        if page["cursor"] is None:
            return ids
        cursor = f"&cursor={page['cursor']}"


def test_pages_hold_each_match_once_newest_first(local, store, monkeypatch):
    monkeypatch.setattr(search, "STRETCH", 5)
    app = local(benchmark.graph(), store=store)
    inputs = ["x", 1, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 0, 0, 1, 1]
    for n, value in enumerate(inputs):
        run = app.submit(value, idempotency_key=f"k{n}", session="invert" if n % 4 == 0 else f"s{n % 2}")
        with contextlib.suppress(Exception):
            run.result(60)
    runs, http = app.runs(limit=100), served(app)
    for text in ("", "invert", "parse", "s1", "k7", "k", runs[4].id, runs[4].id[:-3], "%25", "1"):
        for status in (None, "succeeded", "failed", "parked"):
            expected = [
                run.id
                for run in runs
                if status in (None, run.status)
                and text in ("", run.id, run.id[:-3], run.session, run.idempotency_key, run.error and run.error.node)
            ]
            assert all_pages(http, f"text={text}" + (f"&status={status}" if status else "")) == expected, (text, status)


@pytest.mark.parametrize("query", ["status=faild", "limit=0", "cursor=-1", "text=%00"])
def test_a_wrong_search_is_refused(local, query):
    assert served(local(benchmark.graph())).get(f"/v1/runs/search?{query}").status == 422


def instructions(store, count):
    """Count the work that SQLite does for the costliest of several searches."""
    benchmark.build(store, count)
    counts = []
    with contextlib.closing(JournalReader.open(store)) as journal:
        journal.database._connection.set_progress_handler(lambda: counts.append(counts.pop() + 1), 10)
        for text in ("", "parse", "invert", "chat-3", "key-9", "nothing", benchmark.run_id(9), "190000"):
            for status in (None, "succeeded", "failed", "cancelled"):
                counts.append(0)
                at_once(search.search_runs(journal, text, status))
    return max(counts)


def test_a_search_does_no_more_work_in_a_larger_store(monkeypatch):
    monkeypatch.setattr(search, "STRETCH", 50)
    assert instructions("large.db", 20_000) <= instructions("small.db", 2000) * 1.1


def test_the_benchmarks_pages_give_the_answers_that_it_expects(local, store, capsys):
    benchmark.build(store, 2000)
    benchmark.measure(local(benchmark.graph(), store=store), 2000, rounds=1)
    assert "beside a reader" in capsys.readouterr().out
