"""`rigray.connect(url)`, and the commands that use it."""

import json
import socket

import pytest

import rigray
from rigray.cli.main import main
from rigray.spec.messages import Submit
from tests.support import wait_until


@pytest.fixture
def app(local, tally):
    async def work(value, ctx: rigray.Context):
        tally.add(value)
        if value == "hold":
            await tally.gate()
        return await ctx.ask("Sure?") if value == "ask" else 10 // len(value)

    graph = rigray.TopologyGraph.chain("work", work).add_node("say", type="template", template="got {{ value }}")
    return local(graph.add_edge("work", "say"))


@pytest.fixture
def remote(app):
    with rigray.connect(app.serve(0).url) as remote:
        yield remote


def test_runs_work_as_on_any_handle(remote, tally):
    assert (remote.name, remote.run("ab")) == ("work", "got 5")
    assert remote.map(["a" * n for n in range(1, 300)]) == [f"got {10 // n}" for n in range(1, 300)]
    assert remote.submit("key", idempotency_key="k").id == remote.submit("key", idempotency_key="k").id
    with pytest.raises(rigray.RunFailed, match="ZeroDivisionError"):
        remote.run("")
    run = remote.submit("ask")
    [question] = wait_until(remote.pending)
    remote.answer(question.id, 2**70)
    assert (run.result(60), [step.node for step in run.steps()]) == (f"got {2**70}", ["work", "say"])
    assert (remote.events(), remote.dead_letters(), remote.move().moved) == ([], [], [])
    with pytest.raises(rigray.NotFound):
        remote.get_run("none")


def test_giving_up_cancels_the_run_and_closing_leaves_the_deployment(app, remote):
    with pytest.raises(TimeoutError):
        remote.run("hold", timeout=0.2)
    remote.close()
    wait_until(lambda: [run.status for run in app.runs()] == ["cancelled"])


def test_edits_without_code_are_made_by_the_server(app, remote):
    assert remote.swap("say", patch={"template": "a"}, reason="why").revision == remote.revision == 2
    rollout = remote.canary("say", template="b", weight=1)
    assert remote.run("x") == "b"
    remote.promote("say")
    assert rollout.wait(60) == "promoted"
    assert remote.shadow("say", patch={"template": "c"}).report().kind == "shadow"
    remote.abort("say")
    remote.resize("work", pool=2)
    remote.remove("say")
    assert (list(remote.graph.nodes), remote.status().nodes["work"].pool) == (["work"], 2)
    remote.rollback(1)
    assert (remote.run("x"), remote.history()[-2].reason) == ("got 10", "why")


def test_code_is_refused_by_the_handle_and_by_the_server(app, remote):
    for attempt in (
        lambda: remote.swap("work", len),
        lambda: remote.swap("work", call="builtins:len"),
        lambda: remote.canary("say", template="a", score=len),
        lambda: remote.apply(app.graph),
        remote.edit,
    ):
        with pytest.raises(rigray.EditRefused, match="accepts no code"):
            attempt()
    unguarded = rigray.Deployment(remote.connection, owns=False)
    for attempt in (
        lambda: unguarded.swap("work", lambda value: 0),
        lambda: unguarded.apply(app.graph, force=True),
        lambda: unguarded.graph,
        lambda: unguarded.serve(0),
        lambda: remote.connection.request("served", dict, unlike=""),
        lambda: remote.connection.ask(Submit(remote.connection.next_ticket(), "0" * 23, b"{")),
    ):
        with pytest.raises(rigray.BadInput):
            attempt()
    assert (app.revision, app.runs()) == (1, [])


def test_a_wrong_token_or_url_is_named(app, monkeypatch, tmp_path_factory):
    server = app.serve(0)
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    with pytest.raises(rigray.BadInput, match="needs its token"):
        rigray.connect(server.url)
    with pytest.raises(rigray.BadInput, match="refused the token"):
        rigray.connect(server.url, token="wrong")
    with pytest.raises(rigray.NotFound, match="not the URL of a rigray server"):
        rigray.connect(f"{server.url}/more", token=server.token)
    with pytest.raises(rigray.BadInput, match="reads like") as refused:
        rigray.connect(server.url.replace("//", "//me:password@"))
    assert "password" not in str(refused.value)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(rigray.NotFound, match="no deployment answers"):
            rigray.connect(f"http://127.0.0.1:{deaf.getsockname()[1]}", token="any")


def test_the_commands_work_from_another_folder(app, monkeypatch, tmp_path_factory, capsys):
    def command(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    server = app.serve(0)
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    monkeypatch.setenv("RIGRAY_TOKEN", server.token)
    assert command("status", "--url", server.url)["name"] == "work"
    monkeypatch.setenv("RIGRAY_URL", server.url)
    assert command("swap", "say", "--set", "template=hi")["revision"] == 2
    assert command("canary", "say", "--set", "template=ho")["weight"] == 0.1
    assert command("rollback")["revision"] == 4
    run = app.submit("hold")
    assert command("cancel", run.id) == {run.id: True}
    assert [listed["id"] for listed in command("runs")] == [run.id]
    assert command("show", run.id)["input"] == "hold"
    assert command("dlq", "list") == []
    assert main(["status", "--url", server.url.removeprefix("http://")]) == 2
    assert main(["swap", "work", "builtins:len"]) == 2
    assert command("shutdown", "--drain", "0") == {"name": "work", "running": False}
    with pytest.raises(rigray.Unavailable):
        app.run("a")
