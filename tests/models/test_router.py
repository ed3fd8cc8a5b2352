"""The router: by value, by comparison, by a model's label and by examples."""

import pytest

import rigray
from rigray.testing import Fault
from tests.models.helpers import failure_of, model_calls

EXAMPLES = {
    "billing": ["I want a refund for my invoice", "我要退款"],
    "tech": ["The app crashes when I log in", "软件无法启动"],
}
DESKS = {"billing": "a", "tech": "b"}


def routing(models=None, **keys):
    graph = rigray.TopologyGraph("t", models=models or {}).add_node("pick", type="router", **keys)
    graph.add_node("join", type="aggregator", strategy="first")
    for id in sorted({*keys["routes"].values(), keys.get("default")} - {None}):
        graph.add_node(id, type="template", template=id).add_edge(id, "join")
    return graph


def test_a_value_goes_unchanged_down_its_one_route(local):
    graph = rigray.TopologyGraph("t").add_node(
        "pick", type="router", input_field="user.tags.0", routes={"vip": "a"}, default="b"
    )
    graph.add_node("a", type="template", template="a: {{ value.text }}").add_node("b", type="template", template="b")
    run = local(graph).submit({"user": {"tags": ["vip"]}, "text": "hi"})
    assert run.result() == {"a": "a: hi"}


def test_labels_match_text_numbers_booleans_and_null(local):
    app = local(routing(routes={"Yes": "a", 2: "b", True: "c", "null": "d"}, default="e"))
    assert "".join(app.map(["Yes", " yes\n", 2, 2.0, "2", True, "true", None, False, "02", [2], ""])) == "aabbbccdeeee"


def test_a_label_is_found_in_the_marks_that_a_model_puts_around_it(local):
    app = local(routing(routes={"billing": "a", "net": "b", "etc.": "c"}, default="e"))
    assert "".join(app.map(["Billing.\n", '"billing"', "**Billing**.", ".net", "etc.", "not billing"])) == "aaaece"


def test_the_first_comparison_that_holds_is_taken_also_after_a_reordering(local):
    routes = {"> 100": "a", ">= 0.1 and < 20": "b", "> 10": "c", "0": "d"}
    app = local(routing(routes=routes, default="e"))
    assert "".join(app.map([101, 100, 15, "15", 0.1, 0, -1, "many", True, "nan"])) == "acbbbdeeee"
    app.apply(routing(routes=dict(reversed(routes.items())), default="e"))
    app.swap("e", patch={"template": "f"})  # which reads the router back from the store
    assert "".join(app.map([101, 15, -1])) == "ccf"


def test_a_missing_field_or_route_fails_by_name(local):
    app = local(routing(routes=DESKS, input_field="kind"))
    assert 'no field "kind". Did you mean "kinds"' in str(failure_of(app, {"kinds": 1}))
    error = failure_of(app, {"kind": "sales"})
    assert (error.code, "'sales'" in str(error), "billing, tech" in str(error)) == ("no_route", True, True)


def test_a_model_picks_a_label_and_the_default_takes_the_rest(server, local):
    server.add({"value": "tech"}, "Billing.", {"value": "other"}, *["no idea"] * 4, Fault(401))
    app = local(routing({"default": server.model()}, routes=DESKS, default="c", prompt="Which desk?"))
    assert [app.run("my phone") for _ in range(4)] == ["b", "a", "c", "c"]
    assert server.requests[0].prompt == "Which desk?\n\nmy phone"
    assert server.requests[0].schema["properties"]["value"]["enum"] == ["billing", "tech", "other"]
    assert failure_of(app).code == "model_denied"  # an outage is not a reason to take the default


def test_examples_are_compared_by_wording_with_no_model(local):
    app = local(routing(routes=DESKS, default="c", examples=EXAMPLES))
    assert (
        "".join(
            app.map(["Refund my invoices!", "it crashed at login", "请给我退款", "软件启动不了", "Nice weather", ""])
        )
        == "ababcc"
    )


def test_examples_are_embedded_once_and_compared_by_meaning(server, local):
    server.embed = lambda text: [
        any(word in text for word in words) * 1.0 for words in (["refund", "money"], ["crash"])
    ]
    app = local(routing({"vectors": server.model()}, routes=DESKS, default="c", examples=EXAMPLES, embedding="vectors"))
    assert app.map(["money back", "a crash", "hello"]) == ["a", "b", "c"]
    assert sorted(len(request.body["input"]) for request in server.embedding_requests) == [1, 1, 1, 4]
    (run := app.submit("money")).result()
    assert [(call.output, call.usage.tokens) for call in model_calls(run)] == [("billing", 1)]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"routes": {"=> 5": "a"}}, "not a comparison"),
        ({"routes": DESKS, "examples": {"biling": ["x"]}}, 'Did you mean "billing"'),
        ({"routes": DESKS, "examples": {"billing": ["x"]}}, '"tech" has no examples'),
        ({"routes": DESKS, "examples": EXAMPLES, "prompt": "?"}, "not both"),
    ],
)
def test_a_miswritten_router_is_refused(local, keys, words):
    with pytest.raises(rigray.InvalidTopology, match=words):
        local(routing(**keys))


def test_an_input_that_is_too_long_to_embed_is_routed_by_its_beginning(server, local):
    too_long = Fault(500, "input (2402 tokens) is too large to process. increase the physical batch size")
    server.embed = lambda text: too_long if len(text) > 500 else [float("refund" in text), float("crash" in text)]
    graph = rigray.TopologyGraph("t", models={"near": server.model()})
    examples = {"billing": ["refund"], "tech": ["crash"]}
    graph.add_node("route", type="router", embedding="near", examples=examples, routes={key: key for key in examples})
    for label in examples:
        graph.add_node(label, type="template", template=label)
    assert local(graph).run("A crash. " + "Here is the log. " * 200) == {"tech": "tech"}
