import pydantic
import pytest

import rigray
from rigray.testing import Call
from tests.agents.shop import calls_of, failure_of, shop


class Parcel(pydantic.BaseModel):
    kilos: float
    to: str


@pytest.fixture
def hub(local, model, tally):
    def ship(parcel: Parcel) -> dict:
        """Send a parcel."""
        tally.add(f"ship {parcel.to}")
        if parcel.to == "Atlantis":
            raise ValueError("no road")
        return {"price": 2 * parcel.kilos}

    def total(amounts: list[int]) -> int:
        return sum(amounts)

    def add(a: int, b: int = 1) -> int:
        return a + b

    graph = shop(model, tally, tools=[], handoffs={"greet": {"name": "string"}})
    for function in (ship, total, add):
        graph.add_node(function.__name__, function)
    graph.add_node("greet", type="template", template="Hello, {{ value.name }}", description="Write a greeting.")
    graph.add_node("echo", type="template", template="{{ value }}" + "!" * 30_000)
    graph.add_node("count", type="tool", tool="stock")
    for spoke in ("ship", "total", "add", "greet", "echo", "count"):
        graph.add_call("clerk", spoke)
    return local(graph)


def test_spokes_are_tools_that_take_and_give_data(hub, model):
    handoffs = {
        "ship": {"kilos": 2, "to": "Oslo"},
        "total": {"input": [1, 2]},
        "add": {"a": 4},
        "greet": {"name": "Ada"},
        "count": {"product": "tea"},
        "echo": {"input": "hi"},
    }
    model.add([Call(*handoff) for handoff in handoffs.items()], "done")
    assert hub.run("Go") == "done"
    offered = {tool["function"]["name"]: tool["function"] for tool in model.requests[0].body["tools"]}
    assert {name: tool["parameters"]["required"] for name, tool in offered.items()} == {
        name: list(arguments) for name, arguments in handoffs.items()
    }
    assert (offered["ship"]["description"], offered["greet"]["description"]) == ("Send a parcel.", "Write a greeting.")
    *results, long = [message["content"] for message in model.requests[1].messages[-6:]]
    assert results == ['{"price":4.0}', "3", "5", "Hello, Ada", "3"]
    assert (long[:3], len(long)) == ("hi!", 20_000)


@pytest.mark.parametrize(
    "arguments", [{"kilos": "2", "to": "Oslo"}, {"to": "Oslo"}, {"kilos": 2, "to": "Oslo", "rush": True}, '{"kilos": 2']
)
def test_a_bad_handoff_is_recorded_and_never_reaches_the_spoke(hub, model, tally, arguments):
    model.add(Call("ship", arguments), Call("ship", {"kilos": 1, "to": "Rome"}), "sent")
    assert hub.run("Go") == "sent"
    assert tally.marks() == ["ship Rome"]
    assert model.requests[1].prompt.startswith("Error: ")
    assert [(call.target, call.error.code) for call in calls_of(hub, "handoff")] == [("ship", "bad_handoff")]


def test_a_failed_spoke_stands_like_a_failed_tool(hub, model):
    model.add(Call("ship", {"kilos": 1, "to": "Atlantis"}), "sent")
    error = failure_of(hub)
    assert error.code == "agent_tool_failed"
    assert 'node "ship" failed: ValueError: no road' in str(error)


def test_an_agent_can_be_the_spoke_of_another(local, model, tally):
    model.add(Call("clerk", {"input": "Count the tea."}), Call("stock", {"product": "tea"}), "3 left", "We have 3.")
    graph = shop(model, tally)
    graph.add_node("manager", type="agent", pool=1)
    graph.add_call("manager", "clerk")
    assert local(graph).run("Go") == "We have 3."
    assert [request.tools for request in model.requests[:2]] == [["clerk"], ["stock", "order"]]
    assert model.requests[1].text == "Count the tea."


def test_a_tool_and_a_spoke_cannot_share_a_name(local, model, tally):
    graph = shop(model, tally)
    graph.add_node("stock", type="template", template="none")
    graph.add_call("clerk", "stock")
    with pytest.raises(rigray.InvalidTopology, match='both named "stock"'):
        local(graph)


def test_a_spoke_that_reads_no_value_takes_no_arguments(local, model, tally):
    def today(ctx) -> str:
        return "Monday"

    def anything(**fields):
        return fields

    graph = shop(model, tally, tools=[]).add_node("today", today).add_node("anything", anything)
    graph.add_node("rules", type="template", template="No refunds.")
    for spoke in ("today", "rules", "anything"):
        graph.add_call("clerk", spoke)
    model.add([Call("today"), Call("rules"), Call("anything", {"input": {"a": 1}})], "done")
    assert local(graph).run("Go") == "done"
    offered = {tool["function"]["name"]: tool["function"]["parameters"] for tool in model.requests[0].body["tools"]}
    assert offered["today"] == offered["rules"] == {"type": "object", "properties": {}, "additionalProperties": False}
    assert [message["content"] for message in model.requests[1].messages[-3:]] == ["Monday", "No refunds.", '{"a":1}']
