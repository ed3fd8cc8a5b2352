"""A fork reuses the results that do not follow from a node, and runs the rest again."""

import pytest

import rigray
from rigray.replaying import export_cases, replay
from tests.server.calling import Caller
from tests.support import wait_until


def step(tally, name):
    def work(value):
        tally.add(name)
        return f"{name}{tally.count(name)}"

    return work


def graph_of(tally, *edges, **keys):
    graph = rigray.TopologyGraph("g")
    for name in dict.fromkeys("".join(edges)):
        graph.add_node(name, step(tally, name), **keys.get(name, {}))
    for source, target in edges:
        graph.add_edge(source, target)
    return graph


def finished(app, value=None, **keys):
    run = app.submit(value, **keys)
    wait_until(lambda: run.status in ("succeeded", "failed"))
    return run


def test_only_what_follows_from_the_node_runs_again_on_either_revision(deploy, tally):
    app = deploy(graph_of(tally, "ab", "ac"))
    run = finished(app)
    app.swap("b", lambda value: f"new {value}")
    fork = run.fork(from_node="b")
    assert (fork.result(), fork.revision) == ({"b": "b2", "c": "c1"}, 1)
    latest = fork.fork("b", latest=True)
    assert (latest.result(), latest.revision) == ({"b": "new a1", "c": "c1"}, 2)
    assert (sorted(tally.marks()), run.result()) == (["a", "b", "b", "c"], {"b": "b1", "c": "c1"})


def test_a_loop_runs_again_from_the_pass_that_is_named(local, tally):
    graph = graph_of(tally, "ab", "bc", "cd").add_edge("c", "b", condition="output in ['c1', 'c2']", max_loops=5)
    run = finished(local(graph))
    assert run.fork("d").result() == "d2"
    assert run.fork("c@2").result() == "d3"
    assert run.fork("c").result() == "d4"
    assert "".join(tally.marks()) == "abcbcbcd" + "d" + "cd" + "cd"


def test_a_fork_survives_a_restart_with_its_routes_items_and_history(local, tally):
    async def confirm(items, ctx: rigray.Context):
        return [items, await ctx.ask("Sure?")]

    graph = rigray.TopologyGraph("g").add_node("pick", type="router", input_field="0", routes={"x": "a", "y": "b"})
    graph.add_node("a", step(tally, "a"), for_each=True, pool=1).add_node("b", step(tally, "b"))
    graph.add_node("confirm", confirm, input="{{ [value, history | length] }}").add_edge("a", "confirm")
    app = local(graph)
    finished(app, ["y"], session="s")
    run = app.submit(["x", "x"], session="s")
    app.answer(wait_until(app.pending)[0].id, "first")
    run.result()
    fork = run.fork("confirm")
    wait_until(app.pending)
    app.shutdown()
    app = local(graph)
    app.answer(app.pending()[0].id, "second")
    assert app.get_run(fork.id).result() == {"confirm": [[["a1", "a2"], 1], "second"]}
    assert tally.marks() == ["b", "a", "a"]


def test_a_failed_run_goes_on_with_mended_code_and_keeps_its_finished_items(local, tally):
    def item(n):
        tally.add(n)
        return 6 // n

    graph = graph_of(tally, "ab").add_node("each", item, for_each=True, pool=1)
    graph.add_node("after", step(tally, "after")).add_edge("each", "after")
    graph.add_node("hold", type="human", prompt="Wait").add_edge("b", "hold")
    app = local(graph.swap("each", input="{{ item }}", for_each="{{ input }}").add_edge("b", "each"))
    run = finished(app, [3, 2, 0])
    with pytest.raises(rigray.BadInput, match='did not reach "after"'):
        run.fork("after")
    app.swap("each", lambda n: "mended")
    fork = run.fork("hold", latest=True)
    app.answer(wait_until(app.pending)[0].id, True)
    assert fork.result() == {"after": "after1", "hold": True}
    assert [each.input for each in fork.steps() if each.node == "after"] == [[2, 3, "mended"]]


def test_an_unfinished_effect_beside_the_node_is_not_repeated_unasked(local, tally):
    async def pay(value, ctx: rigray.Context):
        await ctx.once(tally.add, "paid")
        return await ctx.ask("Sure?")

    app = local(graph_of(tally, "ab").add_node("pay", pay))
    run = app.submit()
    wait_until(lambda: run.status == "parked")
    with pytest.raises(rigray.BadInput, match='fork from "pay" too'):
        run.fork("b")
    assert (len(app.runs()), tally.count("paid")) == (1, 1)
    run.fork(["b", "pay"])
    tally.wait_for("paid", 2)


def test_a_fork_that_cannot_reuse_what_it_should_is_refused(local, tally):
    app = local(graph_of(tally, "ab", "bc").add_node("spoke", step(tally, "spoke")).add_call("a", "spoke"))
    run = finished(app)
    with app.edit() as graph:
        graph.remove_edge("a", "b").add_node("new", type="template", template="x")
        graph.add_edge("a", "new").add_edge("new", "b")
    for node, message in [("cc", 'Did you mean "c"'), ("spoke", 'Fork from "a"'), ("c", "new"), ("new@3", "reach")]:
        with pytest.raises(rigray.BadInput, match=message):
            run.fork(node, latest=True)
    assert len(app.runs()) == 1
    assert run.fork("new", latest=True).result() == "c2"


def test_forks_and_cases_work_by_url(local, tally):
    app = local(graph := graph_of(tally, "ab"))
    run, served = finished(app), app.serve(0)
    with rigray.connect(served.url) as remote:
        assert remote.get_run(run.id).fork("b").result() == "b2"
        assert export_cases(remote, "cases.jsonl") == 2
    assert replay("cases.jsonl", graph).ok
    caller, path = Caller(served.url, served.token), f"/v1/runs/{run.id}/fork"
    assert app.get_run(caller.post(path, {"from_node": "b"}).json["id"]).result() == "b3"
    assert caller.post(path, {"from_node": "z"}).status == 404
    assert caller.anonymous.post(path, {"from_node": "b"}).status == 401
    assert tally.count("a") == 1
