"""Edits of a running deployment."""

import asyncio
import collections
import concurrent.futures
import os
import textwrap

import psutil
import pytest

import rigray
from rigray import TopologyGraph
from tests.support import more, peak, traffic, wait_until


def line(name="line", **templates):
    graph = TopologyGraph(name)
    for id, template in templates.items():
        graph.add_node(id, type="template", template=template)
    for source, target in zip(templates, list(templates)[1:], strict=False):
        graph.add_edge(source, target)
    return graph


def pids(app):
    nodes = app.status().nodes
    return {name: {a.pid for version in node.versions for a in version.actors} for name, node in nodes.items()}


@pytest.mark.timeout(400)  # it starts 25 processes, one after another, against its own load
def test_twenty_swaps_a_canary_and_a_removal_under_load_fail_and_repeat_nothing(on_ray, tally):
    def version(number):
        async def work(x):
            tally.add("+")
            await asyncio.sleep(0.003)
            tally.add("-")
            tally.add(f"input {x}")
            return [x, number, os.getpid()]

        return work

    graph = TopologyGraph("busy").add_node("before", lambda x: x).add_node("work", version(0), pool=3)
    graph.add_node("extra", lambda x: x).add_node("after", lambda x: x)
    app = on_ray(graph.add_edge("before", "work").add_edge("work", "extra").add_edge("extra", "after"))
    first = pids(app)
    with traffic(app) as results:
        for number in range(1, 21):
            more(results, 16)
            app.swap("work", version(number))
        more(results, 16)
        app.canary("work", version(21), weight=0.5)
        more(results, 100)
        app.remove("extra")
        app.promote("work")
        more(results)
    assert all(output[0] == number for number, output in results)
    assert {output[1] for _, output in results} == set(range(22))
    assert collections.Counter(m for m in tally.marks() if m[0] == "i") == {f"input {n}": 1 for n, _ in results}
    assert peak(tally.marks()) == 3
    last = wait_until(lambda: len((now := pids(app))["work"]) == 1 and "extra" not in now and now)
    assert (last["before"], last["after"]) == (first["before"], first["after"])
    old = {output[2] for _, output in results} - last["work"] | first["extra"]
    wait_until(lambda: not any(map(psutil.pid_exists, old)))


def test_a_swap_whose_constructor_raises_reports_that_and_changes_nothing(deploy):
    class Broken:
        def __init__(self):
            raise OSError("no weights here")

        def __call__(self, x):
            return x

    app = deploy(line(a="A"))
    with pytest.raises(rigray.DeployFailed, match=r"(?s)no weights here.*in __init__"):
        app.swap("a", Broken)
    assert (app.run(), app.revision, len(app.status().nodes["a"].versions)) == ("A", 1, 1)


def gated(tally):
    async def wait(x):
        tally.add("waiting")
        await tally.gate()
        return x

    return line(b="old").add_node("wait", wait).add_edge("wait", "b")


@pytest.mark.parametrize(("withdraw", "expected"), [(False, "old"), (True, "new")])
def test_a_run_keeps_its_revision_unless_a_version_is_withdrawn(local, tally, withdraw, expected):
    app = local(gated(tally))
    run = app.submit()
    app.swap("b", template="new", withdraw=withdraw)
    tally.open()
    assert (run.result(30), run.revision, app.run()) == (expected, 1, "new")


def asking(**templates):
    async def ask(x, ctx):
        return await ctx.ask("go on?")

    return line(**templates).add_node("ask", ask).add_edge("ask", next(iter(templates)))


def parked(app):
    run = app.submit()
    wait_until(lambda: run.status == "parked")
    return run


def test_a_paused_run_resumes_on_its_revision_after_later_deploys_and_a_restart(deploy):
    app = deploy(asking(b="one {{ value }}"))
    run = parked(app)
    app.swap("b", template="two")
    wait_until(lambda: len(app.status().nodes["b"].versions) == 1)
    app.shutdown()
    app = deploy(line(c="three"))
    app.answer(app.pending()[0].id, "yes")
    assert (app.get_run(run.id).result(60), app.run()) == ("one yes", "three")


def test_paused_runs_move_to_a_revision_that_fits_them(local):
    app = local(asking(b="one"))
    fits, stays = parked(app), parked(app)
    app.swap("b", template="two")
    assert app.move(fits.id).moved == [fits.id]
    app.apply(line(b="three"))
    assert app.move(stays.id).refused == {stays.id: 'it has reached node "ask", which is gone'}
    app.shutdown()
    app = local(line(b="three"))
    for question in app.pending():
        app.answer(question.id, True)
    assert [app.get_run(run.id).result(30) for run in (fits, stays)] == ["two", "one"]


def test_a_version_runs_its_stored_source_whatever_the_files_say_now(deploy, tmp_path):
    (tmp_path / "words.py").write_text("WORD = 'one'")
    (tmp_path / "says.py").write_text("import words\ndef say(x): return words.WORD")
    app = deploy(TopologyGraph("stored").add_node("say", "says:say"))
    (tmp_path / "words.py").write_text("WORD = 'two'")
    app.swap("say", "says:say")
    assert app.run() == "two"
    for name in ("words.py", "says.py"):
        (tmp_path / name).unlink()
    app.rollback()
    assert app.run() == "one"


def test_code_that_can_no_longer_load_parks_only_its_own_runs(local, tmp_path):
    source = """
        import pathlib
        class Model:
            def __init__(self): self.word = pathlib.Path("weights").read_text()
            def __call__(self, x): return self.word
    """
    (tmp_path / "model.py").write_text(textwrap.dedent(source))
    (tmp_path / "weights").write_text("loaded")
    app = local(asking(b="").swap("b", "model:Model"))
    run = parked(app)
    app.apply(line(c="new"))
    wait_until(lambda: "b" not in app.status().nodes)
    (tmp_path / "weights").unlink()
    app.answer(app.pending()[0].id, True)
    [question] = wait_until(lambda: [question for question in app.pending() if question.kind == "code"])
    assert ("weights" in question.prompt, app.run()) == (True, "new")
    (tmp_path / "weights").write_text("mended")
    app.retry(question.id)
    assert run.result(60) == "mended"


def test_rollback_goes_further_back_each_time_and_history_says_who_and_why(local):
    app = local(line(a="1"))
    app.swap("a", template="2", reason="ticket 7")
    app.swap("a", template="3")
    assert [(app.rollback().revision, app.run()) for _ in range(2)] == [(4, "2"), (5, "1")]
    with pytest.raises(rigray.EditRefused, match="no earlier"):
        app.rollback()
    entry = app.history()[-2]
    assert (entry.revision, entry.summary, entry.reason, "@" in entry.author) == (2, "swap a", "ticket 7", True)
    assert [text[0] for text in entry.diff.splitlines() if "template" in text and text[0] in "+-"] == ["-", "+"]


def test_removing_a_node_keeps_its_successor_s_keys_and_the_incoming_condition(local):
    graph = line(a="{{ input }}", b="B").add_node("join", lambda x: x).remove_edge("a", "b")
    graph.add_edge("a", "b", condition="output != 'no'").add_edge("b", "join")
    app = local(graph.add_node("c", type="template", template="C").add_edge("c", "join"))
    app.remove("b")
    assert [app.run("go"), app.run("no")] == [{"b": "go", "c": "C"}, {"c": "C"}]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda app: app.remove("a"), "reads nodes.a"),
        (lambda app: app.remove("bb"), 'Did you mean "b"'),
        (lambda app: app.swap("b", patch={"tempalte": "x"}), 'Did you mean "template"'),
        (lambda app: app.swap("b", template="{{ nodes.c.output }}"), "does not come before it"),
        (lambda app: app.swap("b", patch={"id": "q"}), 'cannot set the "id"'),
        (lambda app: app.canary("b", template="x", steps=0.5), "a list of shares"),
        (lambda app: app.apply(print), "TopologyGraph or a file"),
        (lambda app: app.swap("b"), "nothing to change"),
        (lambda app: app.resize("b", pool=0), "pool"),
        (lambda app: app.resize("b", pool=11), "max_pool"),
        (lambda app: app.canary("b", template="x", weight=2), "weight"),
        (lambda app: app.canary("b", template="x", steps=[0.5, 0.1]), "larger than the one before"),
        (lambda app: app.canary("b", template="B"), "same as its stable"),
        (lambda app: app.shadow("b", lambda x: x), 'effect="none"'),
        (lambda app: app.promote("b"), "no canary"),
        (lambda app: app.rollback(9), "no revision 9"),
        (lambda app: app.apply(line("other", a="A")), 'this graph is "other"'),
    ],
)
def test_a_bad_edit_is_refused_with_its_reason_and_changes_nothing(local, edit, reason):
    graph = line(a="A", b="B", c="{{ nodes.a.output }}{{ value }}")
    graph.settings["execution"] = {"max_pool": 10}
    app = local(graph)
    with pytest.raises(rigray.BadInput, match=reason):
        edit(app)
    assert (app.revision, app.run()) == (1, "AB")


def test_many_changes_are_one_revision_and_two_operators_cannot_overwrite_each_other(local):
    app = local(line(a="A", b="{{ value }}B"))
    with app.edit() as graph:
        graph.add_node("c", type="template", template="{{ value }}C").add_edge("b", "c").swap("a", template="a")
    assert (app.revision, app.run()) == (2, "aBC")
    with pytest.raises(rigray.Conflict, match="swap b"), app.edit() as graph:  # noqa: PT012
        graph.swap("b", template="mine")
        app.swap("b", template="{{ value }}b")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        list(threads.map(lambda node: app.resize(node, pool=2), "abc"))
    assert ([node.pool for node in app.status().nodes.values()], app.run()) == ([2, 2, 2], "abC")


def test_a_resize_applies_at_once_to_runs_under_way_and_keeps_the_actor(on_ray, tally):
    app = on_ray(gated(tally).resize("wait", pool=1))
    before = pids(app)
    for _ in range(4):
        app.submit()
    assert app.resize("wait", pool=4).started == []
    tally.wait_for("waiting", 4)
    assert pids(app) == before
    app.resize("wait", replicas=2)
    assert before["wait"] < pids(app)["wait"]


def test_deploying_the_same_graph_keeps_live_edits_and_a_changed_one_is_the_next_revision(local):
    app = local(line(a="A", b="{{ value }}B"))
    app.swap("a", template="live")
    app.shutdown()
    app = local(line(a="A", b="{{ value }}B"))
    assert (app.revision, app.run()) == (2, "liveB")
    app.canary("b", template="canary")
    with pytest.raises(rigray.Conflict, match="canary"):
        rigray.deploy(line(a="live", b="changed"), host="local")
    preview = app.apply(line(a="live", b="changed"), dry_run=True)
    assert (preview.started, preview.revision, app.revision) == (["b"], 3, 3)
    rigray.deploy(line(a="live", b="changed"), host="local", force=True).close()
    assert (app.revision, app.run()) == (4, "changed")


def test_a_refused_deploy_names_all_that_force_would_undo(local, monkeypatch):
    app = local(line(a="A", b="{{ value }}B", c="{{ value }}C"))
    with monkeypatch.context() as patch:
        patch.setattr("rigray.client.editing.this_process", lambda: "an ops script")
        app.swap("a", template="one")
        app.swap("a", template="two")
        app.swap("b", template="three")
        app.canary("c", template="four")
    with pytest.raises(rigray.Conflict) as refused:
        rigray.deploy(line(a="changed", b="{{ value }}B", c="{{ value }}C"), host="local")
    losses = ['running on node "c"', "revision 3", 'in node "a", and earlier edits', "revision 4", 'in node "b"']
    assert [loss for loss in losses if loss not in str(refused.value)] == []


@pytest.mark.parametrize(("end", "outputs"), [("promote", ["1y", "1x", "0x"]), ("abort", ["1x", "0x"])])
def test_a_rollback_brings_back_no_canary_and_undoes_one_thing_at_a_time(local, end, outputs):
    app = local(line(a="0", b="{{ value }}x"))
    app.swap("a", template="1")
    app.canary("a", template="2", steps=[0.9])
    app.swap("b", template="{{ value }}y")
    getattr(app, end)("a")
    for output in outputs:
        app.rollback()
        assert (app.run(), "candidate" in app.graph.node("a")) == (output, False)


def test_a_local_package_reads_its_data_files(deploy, tmp_path):
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / "greeting.txt").write_text("hi")
    (tmp_path / "prompts" / "__init__.py").write_text(
        "import importlib.resources, pkgutil\n"
        "def read(name):\n"
        "    return [(importlib.resources.files(__name__) / name).read_text(), pkgutil.get_data(__name__, name)]"
    )
    assert deploy(TopologyGraph("data").add_node("read", "prompts:read")).run("greeting.txt") == ["hi", "hi"]


def test_removing_a_router_or_a_function_s_spoke_is_refused():
    graph = line(a="A").add_node("b", type="template", template="B").add_node("spoke", type="aggregator")
    graph.add_node("route", type="router", routes={"x": "a", "y": "b"}).add_call("a", "spoke")
    for node, reason in (("route", "choice between its routes"), ("spoke", "may call it")):
        with pytest.raises(rigray.EditRefused, match=reason):
            graph.remove(node)


def test_a_swap_keeps_the_options_of_the_old_code_s_decorator_unless_the_new_code_has_its_own(local):
    app = local(TopologyGraph("kept").add_node("work", rigray.node(pool=2, retries=1, retry_delay=0)(lambda x: x)))
    app.swap("work", lambda x, ctx: 1 / (ctx.attempt - 1))
    assert (app.run(), app.status().nodes["work"].pool) == (1, 2)
    app.swap("work", rigray.node(pool=3)(lambda x, ctx: 2 / (ctx.attempt - 1)))
    assert (app.run(), app.status().nodes["work"].pool) == (2, 3)
