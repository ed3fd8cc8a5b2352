"""A run whose data the store refuses fails alone, and does not keep the scheduler reloading."""

import asyncio
import contextlib

import pytest

import rigray
from rigray.journal.database import open_database
from rigray.testing import Say, ScriptedServer
from tests.support import wait_until


@pytest.mark.parametrize("included", [False, True], ids=["a run", "a child run"])
def test_a_result_that_cannot_be_stored_fails_its_run_alone(store, local, tally, included):
    async def wait(value):
        tally.add(value)
        await tally.gate()
        return value

    def answer(request):
        return Say("fine", usage=(5000 if "poison" in str(request.body) else 1, 1))

    with ScriptedServer(default=answer) as server:
        graph = rigray.TopologyGraph("inner", models={"default": {"model": "m", "base_url": server.url}})
        graph.add_node("wait", wait).add_node("ask", type="llm").add_edge("wait", "ask")
        app = local(rigray.TopologyGraph.chain("outer", graph) if included else graph, store=store)
        with contextlib.closing(open_database(store, app.name)) as other:
            other.execute("ALTER TABLE audit ADD COLUMN extra INTEGER CHECK (tokens < 1000)")
        before, poison, after = [app.submit(word) for word in ("before", "poison", "after")]
        tally.wait_for("after")
        tally.open()
        with pytest.raises(rigray.RunFailed, match="its data cannot be stored"):
            poison.result(60)
        assert [before.result(60), after.result(60), app.run("later", timeout=60)] == ["fine"] * 3
        assert (len(server.requests), len(tally.marks()), app.status().active_runs) == (4, 4, 0)


def test_a_submission_that_cannot_be_stored_is_refused_alone(store, local):
    app = local(rigray.TopologyGraph("shop").add_node("say", type="template", template="{{ input }}"), store=store)
    app.run("first", session="taken")
    with contextlib.closing(open_database(store, "shop")) as other:
        other.execute("CREATE UNIQUE INDEX one_turn ON runs (session)")

    async def together():
        runs = [app.arun(session, session=session) for session in ("one", "taken", "other")]
        return await asyncio.wait_for(asyncio.gather(*runs, return_exceptions=True), 60)

    one, refused, other = asyncio.run(together())
    assert (one, type(refused), other) == ("one", rigray.BadInput, "other")
    assert "the run was not accepted" in str(refused)
    assert len(app.runs()) == 3


def test_a_row_that_is_refused_again_stops_the_scheduler_and_loses_nothing(store, local, caplog):
    graph = rigray.TopologyGraph("shop").add_node("say", type="template", template="{{ input }}")
    app = local(graph, store=store)
    run = app.submit("kept")
    run.result(60)
    with contextlib.closing(open_database(store, "shop")) as other:
        other.execute("CREATE UNIQUE INDEX one_edit ON audit (kind)")
        with contextlib.suppress(rigray.RigrayError):
            app.swap("say", patch={"template": "{{ input }}!"})
        wait_until(lambda: 'the scheduler stops: the data of "edit" cannot be stored' in caplog.text)
        assert caplog.text.count("reloads after an error") == 1
        other.execute("DROP INDEX one_edit")
    app.shutdown()
    app = local(graph, store=store)
    assert (app.get_run(run.id).result(), app.run("new")) == ("kept", "new!")
    assert len(app.audit(kind="edit")) == 2
