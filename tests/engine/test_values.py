"""Values are JSON data, converted to and from annotated types."""

import dataclasses
import datetime

import pydantic
import pytest

import rigray
from rigray import TopologyGraph


def test_annotated_types_are_converted_on_both_sides(deploy):
    class Order(pydantic.BaseModel):
        item: str
        due: datetime.date

    @dataclasses.dataclass
    class Label:
        text: str

    def label(order: Order) -> Label:
        return Label(f"{order.item} by {order.due:%d.%m.}")

    app = deploy(TopologyGraph.chain("typed", label))
    assert app.run({"item": "tea", "due": "2030-02-01"}) == {"text": "tea by 01.02."}
    assert app.run(Order(item="茶", due=datetime.date(2030, 3, 4))) == {"text": "茶 by 04.03."}
    with pytest.raises(rigray.RunFailed, match=r"order\.due") as failed:
        app.run({"item": "tea", "due": "soon"})
    assert failed.value.code == "bad_input"


@pytest.mark.parametrize("bad", [object(), float("nan"), "\ud800"], ids=["object", "nan", "surrogate"])
def test_what_cannot_be_stored_fails_the_node_that_made_it_and_names_the_field(local, bad):
    app = local(TopologyGraph("bad").add_node("make", lambda x: {"ok": 1, "parts": [0, bad]}))
    with pytest.raises(rigray.RunFailed, match=r"parts\[1\]") as failed:
        app.run()
    assert failed.value.node == "make"
    with pytest.raises(rigray.BadInput, match="thing"):
        app.run({"thing": bad})


def test_a_node_that_changes_its_input_changes_no_other_node_s(local):
    def spoil(xs):
        xs.append("spoilt")
        return len(xs)

    graph = TopologyGraph("immutable").add_node("spoil", spoil).add_node("look", lambda xs: xs, input="{{ input }}")
    assert local(graph.add_edge("spoil", "look")).run([1]) == [1]


def test_large_numbers_and_large_values_pass_unchanged_and_are_stored_once(deploy, tmp_path):
    given = {"n": 10**30, "text": "é" * 2_000_000}
    app = deploy(TopologyGraph.chain("large", lambda x: x, lambda x: x), store="large.db")
    run = app.submit(given)
    assert run.result(60) == given
    assert run.steps()[1].input == given
    app.shutdown()
    assert (tmp_path / "large.db").stat().st_size < 5_000_000


def test_a_value_over_the_limit_is_refused(local):
    app = local(TopologyGraph("huge").add_node("grow", lambda n: "x" * n))
    with pytest.raises(rigray.BadInput, match="64 MiB"):
        app.run("x" * 2**26)
    with pytest.raises(rigray.RunFailed, match="64 MiB"):
        app.run(2**26)


def test_several_parameters_are_bound_by_name(local):
    def greet(name: str, times: int = 1) -> str:
        return name * times

    app = local(TopologyGraph.chain("bound", greet))
    assert [app.run({"name": "a", "times": 2, "other": 0}), app.run("b")] == ["aa", "b"]
