"""Values are JSON data, converted to and from annotated types."""

import dataclasses
import datetime
import threading

import pydantic
import pytest

import rigray
from rigray import TopologyGraph


def test_annotated_types_are_converted_on_both_sides(deploy):
    unrelated = threading.Lock()  # noqa: F841  which cannot be pickled, and which pydantic notes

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


@pytest.mark.parametrize("kind", ["alias", "validation_alias", "serialization_alias"])
def test_a_model_with_aliases_arrives_as_it_was_sent(local, kind):
    class User(pydantic.BaseModel):
        user_id: int = pydantic.Field(0, **{kind: "userId"})

    def make(x: int) -> User:
        return User.model_construct(user_id=x)

    def use(user: User) -> int:
        return user.user_id

    assert local(TopologyGraph.chain("aliases", make, use)).run(7) == 7


def test_a_secret_fails_its_node_rather_than_arriving_as_stars(local):
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

    with pytest.raises(rigray.RunFailed, match=r"output\.password is a secret"):
        local(TopologyGraph.chain("login", lambda x: Login(password=x))).run("hunter2")


def with_context(x: "int", context: "rigray.Context | None" = None):
    return [x, context.attempt]


def with_retrieved_text(question: "str", ctx: "str"):
    return question + ctx


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (with_context, 5, [5, 1]),
        (with_retrieved_text, {"question": "a", "ctx": "b"}, "ab"),
        (lambda row=None, n=3: [row, n], {"x": 1}, [{"x": 1}, 3]),
        (lambda row=None, n=3: [row, n], {"n": 1}, [None, 1]),
        (lambda *args, **keywords: [args, keywords], {"value": 1, "unit": "kg"}, [[{"value": 1, "unit": "kg"}], {}]),
        (lambda a, b, c=3, /: [a, b, c], {"b": 2, "a": 1}, [1, 2, 3]),
    ],
)
def test_no_signature_loses_or_mistakes_its_input(local, function, given, expected):
    assert local(TopologyGraph.chain("bound", function)).run(given) == expected
