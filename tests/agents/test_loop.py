import itertools

import pytest

import rigray
from rigray.testing import Call, Say
from tests.agents.shop import calls_of, failure_of, shop
from tests.models.helpers import followed
from tests.models.real import chat_model

TEA, RICE = Call("stock", {"product": "tea"}), Call("stock", {"product": "rice"})
UNKNOWN, REMOTE = Call("stock", {"product": "unknown"}), Call("stock", {"product": "remote"})
ORDER = Call("order", {"product": "tea"})


def endless_calls(tool="stock"):
    numbers = itertools.count()
    return lambda request: Call(tool, {"product": f"p{next(numbers)}"})


def test_the_model_sees_only_its_tools_and_then_their_results(local, model, tally):
    model.add(TEA, {"left": 3})
    app = local(shop(model, tally, tools=["stock"], response_schema={"left": "integer"}))
    assert app.run("Is there tea?") == {"left": 3}
    first, second = model.requests
    assert (first.prompt, first.tools) == ("Is there tea?", ["stock"])
    asked, told = second.messages[-2:]
    assert told == {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "3"}


def test_the_calls_of_one_turn_run_at_once_and_are_answered_in_order(local, model, tally):
    model.add([Call("order", {"product": "slow"}), RICE], "done")
    run = local(shop(model, tally)).submit("Go")
    tally.wait_for("stock rice")
    tally.open()
    assert run.result() == "done"
    assert [message["content"] for message in model.requests[1].messages[-2:]] == ["order-slow", "4"]


def test_a_call_waits_for_the_one_in_its_turn_that_it_requires(local, model, tally):
    model.add([TEA, ORDER], "done")
    assert local(shop(model, tally, contracts={"order": {"requires": ["stock"]}})).run("Go") == "done"
    assert tally.marks() == ["stock tea", "order tea"]


def test_a_forbidden_call_stops_the_agent_before_any_call_of_its_turn(local, model, tally):
    model.add([TEA, ORDER])
    app = local(shop(model, tally, tools=["stock"], retries=2))
    error = failure_of(app)
    assert (error.code, tally.marks(), len(model.requests)) == ("tool_forbidden", [], 1)
    assert 'may not call the tool "order"' in str(error)
    assert [(call.target, call.error.code) for call in calls_of(app, "tool")] == [("order", "tool_forbidden")]


def test_an_agent_has_no_tools_by_default(local, model, tally):
    model.add(ORDER)
    assert failure_of(local(shop(model, tally, tools=[]))).code == "tool_forbidden"
    assert (model.requests[0].tools, tally.marks()) == ([], [])


@pytest.mark.parametrize(
    ("default", "code", "message", "calls"),
    [
        (ORDER, "agent_repeats", 'keeps calling "order" with the same arguments', 1),
        (TEA, "agent_repeats", 'keeps calling "stock" with the same arguments', 2),
        ([ORDER] * 3, "agent_repeats", "max_repeats is 2", 0),
        (endless_calls(), "agent_turns", "no answer after 10 turns (max_turns)", 9),
        ([Call("stock", {"product": str(n)}) for n in range(101)], "agent_too_many_calls", "101 calls", 0),
    ],
)
def test_a_model_that_would_go_on_for_ever_is_stopped(local, model, tally, default, code, message, calls):
    model.default = default
    error = failure_of(local(shop(model, tally)))
    assert (error.code, len(tally.marks())) == (code, calls)
    assert message in str(error)


def test_a_once_call_that_the_model_repeats_is_not_made_again(local, model, tally):
    model.add(ORDER, TEA, [ORDER, RICE], "ordered")
    assert local(shop(model, tally)).run("Go") == "ordered"
    assert tally.marks() == ["order tea", "stock tea", "stock rice"]
    told = [message["content"] for message in model.requests[3].messages[-2:]]
    assert told == ["This call has just been made, and was not made again. Its result was: order-tea", "4"]


@pytest.mark.parametrize(
    ("turns", "keys"),
    [([ORDER, ORDER], {"max_repeats": 2}), ([ORDER, Call("order", {"product": "rice"}), ORDER], {})],
    ids=["the author allows it", "something has changed since"],
)
def test_a_once_call_can_be_made_again_on_purpose(local, model, tally, turns, keys):
    model.add(*turns, "ordered")
    local(shop(model, tally, **keys)).run("Go")
    assert tally.count("order tea") == 2


@pytest.mark.parametrize("result", [[], ValueError("no")])
def test_a_model_that_gets_nowhere_is_stopped(local, model, tally, result):
    def search(product: str):
        if isinstance(result, Exception):
            raise result
        return result

    model.default = endless_calls()
    error = failure_of(local(shop(model, tally, contracts={"stock": {"call": search}})))
    assert (error.code, len(model.requests)) == ("agent_stalled", 4)


def test_equal_results_of_different_calls_are_progress(local, model, tally):
    model.add(*[Call("stock", {"product": letter}) for letter in "abcdef"], "one of each")
    assert local(shop(model, tally)).run("Go") == "one of each"


@pytest.mark.parametrize(
    ("turns", "cause"),
    [
        ([UNKNOWN], "no such product"),
        ([[UNKNOWN, TEA]], "no such product"),
        ([UNKNOWN, ORDER], "no such product"),
        ([TEA, UNKNOWN, TEA], "no such product"),
        ([[UNKNOWN, Call("stock", {"product": 1})], TEA], "arguments.product"),
        ([REMOTE, TEA], "the other warehouse is down"),
        ([Call("stock", '{"product": "te')], "arguments"),
    ],
    ids=["alone", "beside a success", "another tool", "an old call", "one of two", "an outage", "broken arguments"],
)
def test_an_answer_does_not_count_while_a_call_stands_failed(local, model, tally, turns, cause):
    model.add(*turns, "There are 500.")
    error = failure_of(local(shop(model, tally)))
    assert error.code == "agent_tool_failed"
    assert "answered while a call of its own stands failed" in str(error)
    assert cause in str(error)


def test_a_model_is_told_why_a_call_failed_and_may_correct_it(local, model, tally):
    model.add(Call("stock", {"name": "tea"}), UNKNOWN, TEA, "3")
    assert local(shop(model, tally)).run("Go") == "3"
    assert '"product" is a required property' in model.requests[1].prompt
    assert "no such product" in model.requests[2].prompt
    assert tally.marks() == ["stock unknown", "stock tea"]


@pytest.mark.parametrize(("code", "is_mended"), [("http_404", True), ("http_429", False), ("http_503", False)])
def test_other_arguments_mend_a_refusal_and_not_an_outage(local, model, tally, code, is_mended):
    def stock(product: str) -> int:
        if product != "tea":
            raise rigray.StepError("no", code)
        return 3

    model.add(RICE, TEA, "3")
    app = local(shop(model, tally, contracts={"stock": {"call": stock}}, on_error="continue"))
    assert app.run("Go") == ("3" if is_mended else None)


def test_the_same_call_makes_good_an_outage(local, model, tally):
    model.add(REMOTE, lambda request: tally.open("mended") or REMOTE, "6")
    assert local(shop(model, tally)).run("Go") == "6"


def test_a_tool_can_excuse_its_failures(local, model, tally):
    model.add(UNKNOWN, "I could not find out.")
    assert local(shop(model, tally, contracts={"stock": {"on_error": "continue"}})).run("Go") == "I could not find out."


def test_a_reply_that_breaks_its_contract_never_reaches_the_model(local, model, tally):
    model.add(TEA)
    contract = {"call": lambda product: {"left": "500 units"}, "output_schema": {"left": "integer"}}
    error = failure_of(local(shop(model, tally, contracts={"stock": contract})))
    assert (error.code, len(model.requests)) == ("tool_bad_result", 1)
    assert ".left" in str(error)


def test_must_call_reminds_the_model_once(local, model, tally):
    model.add("Plenty.", TEA, "3", "Plenty.", "Plenty, I say.")
    app = local(shop(model, tally, must_call=["stock"]))
    assert app.run("Go") == "3"
    assert 'have to call "stock"' in model.requests[1].prompt
    assert 'answered without using "stock" (must_call)' in str(failure_of(app))


@pytest.mark.parametrize(("budget", "calls"), [({"tool_calls": 3}, 3), ({"tokens": 40}, 2)])
def test_budgets_bind_whatever_the_contracts_excuse(local, model, tally, budget, calls):
    model.default = endless_calls("order")
    graph = shop(model, tally, budget=budget, contracts={"order": {"on_error": "continue"}}, on_error="continue")
    error = failure_of(local(graph))
    assert (error.code, len(tally.marks())) == ("budget_exceeded", calls)
    assert f"{next(iter(budget))} budget" in str(error)


def test_the_turn_that_answers_is_held_to_the_budget_too(local, model, tally):
    model.add(Say("A long answer.", usage=(10, 1000)))
    assert failure_of(local(shop(model, tally, budget={"tokens": 100}))).code == "budget_exceeded"


def test_what_is_left_of_the_stream_is_the_answer(local, model, tally):
    model.add(Say("Let me look.", [TEA]), "Three are left.")
    run, updates = followed(local, shop(model, tally, stream=True), "clerk", tally)
    text = ""
    for update in updates:
        text = "" if update.kind == "reset" else text + update.text
    assert text == run.result() == "Three are left."


def test_the_real_model_calls_a_tool(local):
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        return "sunny, 21 degrees"

    graph = rigray.TopologyGraph("real", models={"default": chat_model()})
    graph.add_node("ask", type="agent", tools=[get_weather], must_call=[get_weather], max_tokens=300)
    app = local(graph)
    assert isinstance(app.run("What is the weather in Paris?"), str)
    assert "sunny, 21 degrees" in [call.output for call in calls_of(app, "tool")]


def test_schemas_have_the_properties_and_items_that_openai_demands(local, model):
    def plot(point: tuple[int, int]) -> None:
        pass

    tools = {"plot": {"call": plot}, "open": {"type": "http", "url": model.url}}
    graph = rigray.TopologyGraph("t", models={"default": model.model()}, tools=tools)
    model.add("done")
    local(graph.add_node("ask", type="agent", tools=list(tools))).run("Go")
    offered = {tool["function"]["name"]: tool["function"]["parameters"] for tool in model.requests[0].body["tools"]}
    assert offered["plot"]["properties"]["point"]["items"] == {"anyOf": [{"type": "integer"}] * 2}
    assert offered["open"] == {"type": "object", "properties": {}, "additionalProperties": True}
