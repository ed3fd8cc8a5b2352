"""How a run proceeds: edges, joins, skips, items and loops."""

import subprocess
import sys

import pytest

import rigray
from rigray import TopologyGraph


def text(graph, **templates):
    for id, template in templates.items():
        graph.add_node(id, type="template", template=template)
    return graph


def wire(graph, *edges):
    for edge in edges:
        source, target, *condition = edge.split(" ", 2)
        graph.add_edge(source, target, condition=condition[0] if condition else None)
    return graph


def statuses(run):
    run.result(30)
    return {step.key: step.status for step in run.steps()}


def test_async_and_sync_functions_and_classes_form_a_chain(deploy):
    async def double(x: int) -> int:
        return 2 * x

    def describe(x: int) -> str:
        return f"<{x}>"

    class Numbered:
        def __init__(self):
            self.calls = 0

        def __call__(self, text: str) -> str:
            self.calls += 1
            return f"{self.calls}{text}"

    app = deploy(TopologyGraph.chain("line", double, describe, Numbered))
    assert [app.run(1), app.run("21")] == ["1<2>", "2<42>"]


def test_a_sync_function_fails_only_its_step_and_an_abandoned_one_lets_the_program_exit():
    program = """
import rigray, time
def work(how):
    return time.sleep(600) if how == "blocks" else next(iter([]))
app = rigray.deploy(rigray.TopologyGraph("exits").add_node("work", work, timeout=2), host="local")
print(*(error.code for error in app.map(["stops", "blocks"], return_exceptions=True, progress=False)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.stdout == "node_error timeout\n", done.stderr


def test_a_join_of_a_short_and_a_long_branch_runs_once_and_sees_both(deploy, tally):
    def join(short: str, long2: str) -> str:
        tally.add("join")
        return f"{short}+{long2}"

    graph = text(TopologyGraph("join"), short="s{{ input }}", long1="l{{ input }}", long2="{{ value }}!")
    wire(graph.add_node("join", join), "long1 long2", "short join", "long2 join")
    assert deploy(graph).run(1) == "s1+l1!"
    assert tally.count("join") == 1


@pytest.mark.parametrize(
    ("given", "expected"), [("a", {"a": "A"}), ("b", {"b": "B"}), ("c", {"c": "C"}), ("z", {"outer": "z"})]
)
def test_the_join_after_nested_choices_runs_even_with_a_route_wired_straight_to_it(local, given, expected):
    graph = text(TopologyGraph("choices"), outer="{{ input }}", inner="{{ input }}", a="A", b="B", c="C")
    graph.add_node("join", lambda taken: taken)
    wire(graph, "outer a output == 'a'", "outer inner output in ['b', 'c']", "outer join output == 'z'")
    wire(graph, "inner b output == 'b'", "inner c output == 'c'", "a join", "b join", "c join")
    assert local(graph).run(given) == expected


def test_a_quick_branch_finishes_while_its_sibling_is_held(deploy, tally):
    async def held(x):
        await tally.gate()
        return "held"

    def last(x):
        tally.add("last")
        return "quick"

    graph = text(TopologyGraph("branches"), first="1").add_node("held", held).add_node("last", last)
    run = deploy(wire(graph, "first last")).submit()
    tally.wait_for("last")
    assert run.status == "running"
    tally.open()
    assert run.result(30) == {"held": "held", "last": "quick"}


def test_skipping_spreads_and_a_skipped_output_is_null_or_empty_text(local):
    graph = text(TopologyGraph("skips"), a="a", b="b", c="c", d="[{{ nodes.c.output }}]")
    graph.add_node("e", lambda x: x, input="{{ nodes.c.output }}")
    run = local(wire(graph, "a b false", "b c", "c d", "a d", "d e")).submit()
    assert statuses(run) == {"a": "succeeded", "b": "skipped", "c": "skipped", "d": "succeeded", "e": "succeeded"}
    assert [step.output for step in run.steps() if step.key in "de"] == ["[]", None]


def test_join_any_runs_once_on_the_first_taken_edge(local, tally):
    async def slow(x):
        await tally.gate()
        return "slow"

    def first(taken):
        tally.add("first")
        return taken

    graph = text(TopologyGraph("race"), quick="quick").add_node("slow", slow).add_node("first", first, join="any")
    run = local(wire(graph, "slow first", "quick first")).submit()
    tally.wait_for("first")
    tally.open()
    assert run.result(30) == {"quick": "quick"}
    assert tally.count("first") == 1


def test_a_whole_template_keeps_its_type_and_data_in_text_is_json(local):
    given = {"whole": "{{ input.items }}", "inside": "got {{ input.items }}", "twice": "{{ input.note }}"}
    app = local(TopologyGraph("templates").add_node("echo", lambda x: x, input=given))
    assert app.run({"items": [True, None, "库存"], "note": "{{ 7 * 7 }}"}) == {
        "whole": [True, None, "库存"],
        "inside": 'got [true, null, "库存"]',
        "twice": "{{ 7 * 7 }}",
    }


def test_a_broken_condition_fails_its_own_run_and_names_the_field(local):
    app = local(wire(text(TopologyGraph("conditions"), b="big").add_node("a", lambda x: x), "a b output.size > 1"))
    bad, good = app.submit({"sise": 2}), app.submit({"size": 2})
    with pytest.raises(rigray.RunFailed, match="size") as failed:
        bad.result(30)
    assert failed.value.node == "a"
    assert good.result(30) == "big"


def test_the_topology_can_shape_its_output(local):
    graph = text(TopologyGraph("shaped", output={"first": "{{ nodes.a.output }}", "n": "{{ input }}"}), a="A", b="B")
    assert local(wire(graph, "a b")).run(3) == {"first": "A", "n": 3}


def test_for_each_keeps_the_order_of_its_items(deploy):
    async def square(x: int) -> int:
        import asyncio

        await asyncio.sleep(0.001 * (x % 5))
        return x * x

    app = deploy(TopologyGraph("items").add_node("square", square, for_each="{{ input.xs }}"))
    assert app.run({"xs": list(range(200))}) == [x * x for x in range(200)]
    assert app.run({"xs": []}) == []
    with pytest.raises(rigray.RunFailed, match="for_each needs a list"):
        app.run({"xs": 3})


def test_a_long_for_each_lets_other_runs_have_their_turn(local):
    seen = []

    async def note(x):
        seen.append(x)

    app = local(TopologyGraph("turns").add_node("note", note, for_each=True, pool=1))
    long = app.submit([0] * 20_000)
    app.run([1])
    assert len(seen) < 20_000
    long.cancel()


def test_batches_are_bounded_and_a_bad_input_fails_only_its_own_run(deploy, tally):
    async def invert(xs: list[int]) -> list[float]:
        tally.add(len(xs))
        await tally.gate()
        return [1 / x for x in xs]

    app = deploy(TopologyGraph("batches").add_node("invert", invert, batch_size=4, pool=1))
    runs = [app.submit(x) for x in (1, 2, 4, 0, 5, 8, 10)]
    tally.open()
    with pytest.raises(rigray.RunFailed, match="ZeroDivisionError"):
        runs.pop(3).result(30)
    assert [run.result(30) for run in runs] == [1, 0.5, 0.25, 0.2, 0.125, 0.1]
    assert max(map(int, tally.marks())) == 4


def test_a_self_loop_runs_its_passes_and_then_the_next_node_once(deploy, tally):
    def after(x):
        tally.add("after")
        return x

    graph = TopologyGraph("loop").add_node("count", lambda x: x + 1).add_node("after", after)
    graph.add_edge("count", "count", condition="output < 3", max_loops=5).add_edge("count", "after")
    app = deploy(graph)
    run = app.submit(0)
    assert list(statuses(run)) == ["count", "count@1", "count@2", "after"]
    assert (run.result(), tally.count("after")) == (3, 1)
    with pytest.raises(rigray.RunFailed, match="max_loops of 5") as failed:
        app.run(-100)
    assert (failed.value.code, tally.count("after")) == ("max_loops", 1)


def test_a_later_node_of_a_loop_is_read_from_the_previous_pass(local):
    graph = text(TopologyGraph("review"), draft="d({{ nodes.review.output }})", review="r{{ value }}")
    graph.add_edge("draft", "review").add_edge("review", "draft", condition="output | length < 8", max_loops=3)
    assert local(graph).run() == "rd(rd())"


def test_parallel_sub_topologies_with_the_same_inner_ids_do_not_collide(deploy):
    def inner(word):
        return text(TopologyGraph("inner"), say=word + "{{ input }}")

    graph = TopologyGraph("outer").add_node("left", inner("L")).add_node("right", inner("R"), for_each=True)
    assert deploy(graph).run([1, 2]) == {"left": "L[1, 2]", "right": ["R1", "R2"]}


@pytest.mark.parametrize(
    ("strategy", "given", "expected"),
    [
        ("list", {"a": 1, "b": None}, [1, None]),
        ("merge", [{"a": 1}, None, {"a": 2, "b": 3}], {"a": 2, "b": 3}),
        ("concat", ["a", "b"], "a\nb"),
        ("concat", [[1], [2, 3]], [1, 2, 3]),
        ("first", [None, 0, 1], 0),
        ("vote", [{"x": 1}, "y", {"x": 1}], {"x": 1}),
    ],
)
def test_an_aggregator_combines_its_inputs(local, strategy, given, expected):
    assert local(TopologyGraph("all").add_node("all", type="aggregator", strategy=strategy)).run(given) == expected
