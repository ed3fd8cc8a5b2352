"""The example notebook in a real Jupyter kernel, what handles display, and history as records."""

from xml.etree import ElementTree

import nbclient
import nbformat
import pandas as pd
from traitlets.config import Config

import rigray
from tests.support import ROOT, wait_until

MARKUP = "<script>alert(1)</script>"


def parsed(html):
    return ElementTree.fromstring(html)


def states(html):
    return {each.get("data-node"): each.get("class").split()[-1] for each in parsed(html).iterfind(".//*[@data-node]")}


def taken(html):
    edges = parsed(html).iterfind(".//*[@data-from]")
    return {(edge.get("data-from"), edge.get("data-to")) for edge in edges if "taken" in edge.get("class")}


def test_the_example_notebook_runs_in_a_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook/hot_swap.ipynb", as_version=4)
    # Over TCP, Jupyter picks five ports and lets them go, for any other worker to take before the kernel has started.
    config = Config(KernelManager={"transport": "ipc", "ip": "kernel"})
    nbclient.NotebookClient(notebook, config=config, timeout=150, resources={"metadata": {"path": tmp_path}}).execute()
    shown = {cell.id: out.data for cell in notebook.cells for out in cell.get("outputs", ()) if "data" in out}
    assert set(states(shown["graph"]["image/svg+xml"])) == {"classify", "refund", "answer", "reply"}
    assert shown["deploy"]["text/plain"] == "'Order 17 will be refunded.'"
    assert states(shown["map"]["text/html"])["refund"] == "failed"
    assert "invalid literal" in shown["failed"]["text/html"]
    assert shown["swap"]["text/plain"] == "'Order 34 will be refunded.'"
    assert "canary of answer" in shown["canary"]["text/html"]
    assert "within a day" in shown["promote"]["text/plain"]
    assert "failed" in shown["runs"]["text/plain"]


def test_a_run_displays_the_branches_loops_and_calls_that_it_took(local):
    async def count(number, ctx):
        return await ctx.call("add", number)

    graph = rigray.TopologyGraph("paths").add_node("count", count).add_call("count", ["add", "idle"])
    for name in ("add", "idle", "even", "odd"):
        graph.add_node(name, lambda number: number + 1)
    graph.add_edge("count", "count", condition="output < 2", max_loops=5)
    graph.add_edge("count", "even", condition="output == 2").add_edge("count", "odd", condition="output == 3")
    run = local(graph).submit(0)
    assert run.result(60) == {"even": 3}
    html = run._repr_html_()
    assert taken(html) == {("count", "add"), ("count", "count"), ("count", "even")}
    assert states(html) == dict.fromkeys(("count", "add", "even"), "succeeded") | {"idle": "skipped", "odd": "skipped"}


def test_a_child_run_is_drawn_over_its_own_graph(local):
    inner = rigray.TopologyGraph("inner").add_node("ask", type="human", prompt="Well?")
    app = local(rigray.TopologyGraph("outer").add_node("included", inner))
    app.submit()
    [question] = wait_until(app.pending)
    [child] = app._connection.request(
        "search_runs", dict, text="", status=None, root=question.run_id, limit=9, cursor=None
    )["runs"]
    assert set(states(app.get_run(child["id"])._repr_html_())) == {"ask"}


def test_markup_is_displayed_as_text_and_a_closed_deployment_plainly(local):
    def fail(value):
        raise ValueError(value)

    app = local(rigray.TopologyGraph("markup").add_node("say", type="template", template="{{ input }}"))
    rollout = app.canary("say", fail, weight=1)
    run = app.submit(MARKUP)
    run.result(60)
    for handle in (run, rollout):
        page = parsed(handle._repr_html_())
        assert (MARKUP in "".join(page.itertext()), page.find(".//script")) == (True, None)
    app.shutdown()
    assert [handle._repr_html_() for handle in (app, run, rollout)] == [None] * 3


def test_history_converts_to_data_frames(local):
    app = local(rigray.TopologyGraph("inverse").add_node("invert", lambda n: 1 / n, retries=1, retry_delay=0))
    app.map(range(130), return_exceptions=True)
    runs = pd.DataFrame(app.run_records(limit=None))
    assert list(runs.input) == list(range(130))[::-1]
    assert (runs.status.value_counts().to_dict(), runs.created.dtype.kind) == ({"succeeded": 129, "failed": 1}, "M")
    assert len(app.run_records(limit=101)) == 101
    [step] = app.step_records("failed")
    assert (step["node"], step["attempts"], step["input"], "division" in step["error"]) == ("invert", 2, 0, True)


def test_a_handle_from_a_url_displays_and_gives_records_too(local):
    server = local(rigray.TopologyGraph("remote").add_node("say", type="template", template="hi")).serve(0)
    with rigray.connect(server.url, token=server.token) as app:
        run = app.submit()
        run.result(60)
        assert [list(states(handle._repr_html_())) for handle in (app, run)] == [["say"], ["say"]]
        assert [record["output"] for record in app.run_records()] == ["hi"]
