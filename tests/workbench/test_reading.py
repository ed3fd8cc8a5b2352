"""Reading history takes turns with the scheduler's work, however large a run or a store is."""

import contextlib

import pytest

import rigray
from benchmarks import history as benchmark
from rigray.client import deployment
from rigray.journal import history
from rigray.journal.reader import JournalReader
from rigray.journal.turns import at_once
from rigray.runtime import browsing
from tests.server.calling import served
from tests.support import wait_until


def fan():
    return rigray.TopologyGraph("fan").add_node("each", lambda item: item, for_each=True, pool=1)


@pytest.mark.parametrize("path", ["detail", "case"])
def test_a_large_run_is_read_in_turns(local, store, monkeypatch, path):
    app = local(fan(), store=store)
    run = app.submit(list(range(100)))
    run.result(60)
    pauses = []

    async def counting(query):
        def counted():
            try:
                while True:
                    yield pauses.append(next(query))
            except StopIteration as end:
                return end.value

        return at_once(counted())

    monkeypatch.setattr(browsing, "in_turns", counting)
    steps = served(app).get(f"/v1/runs/{run.id}/{path}").json["steps"]
    assert [step["output"] for step in steps] == list(range(100))
    assert len(pauses) >= 100


def test_a_list_is_the_same_in_stretches_of_any_length(store, monkeypatch):
    benchmark.build(store, 300)
    with contextlib.closing(JournalReader.open(store, benchmark.graph().id)) as journal:
        every = history.list_runs(journal, limit=1000)
        assert len(every) >= 300
        monkeypatch.setattr(history, "_STRETCH", 7)
        for status in (None, "succeeded", "failed", "cancelled"):
            expected = [run for run in every[11:] if status in (None, run.status)][:40]
            assert history.list_runs(journal, status, 40, every[10].id) == expected
        assert len(list(history.runs_query(journal, "cancelled", 40, None))) >= 300 // 7


def test_questions_come_in_pages_that_outlast_their_answers(local, store, monkeypatch):
    monkeypatch.setattr(deployment, "QUESTIONS_A_PAGE", 4)
    graph = rigray.TopologyGraph("asking").add_node("ask", type="human", prompt="{{ item }}?", for_each=True)
    app = local(graph, store=store)
    run, http = app.submit(list(range(105))), served(app)
    wait_until(lambda: len(app.pending()) == 105)
    ids = [question.id for question in app.pending(run.id)]
    assert len(set(ids)) == 105
    assert [question.id for question in app.pending(limit=6)] == ids[:6]
    last = (first := http.get("/v1/questions").json)[-1]
    app.answer(last["id"], "yes")
    rest = http.get(f"/v1/questions?since={last['asked']}&after={last['id']}").json
    assert (len(first), [question["id"] for question in first + rest]) == (100, ids)
    assert http.get(f"/v1/questions?after={last['id']}").status == 422
