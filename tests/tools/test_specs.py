"""Mistakes in a contract are found when the topology is loaded."""

import pytest

import rigray
from rigray.spec.schemas import SchemaCheck
from rigray.spec.tool_schemas import closed
from tests.support import ROOT
from tests.tools.servers import tool_graph

HTTP = {"type": "http", "url": "http://127.0.0.1/", "input_schema": {"id": "string"}, "output_schema": {"n": "integer"}}
TOKEN = {"headers": {"Authorization": "Bearer s3cret-token-1"}}


def test_the_inventory_monitor_loads_and_survives_being_written_out(tmp_path):
    graph = rigray.load(ROOT / "topologies/inventory_monitor.yaml")
    (tmp_path / "copy.yaml").write_text(graph.to_yaml())
    assert rigray.load(tmp_path / "copy.yaml").settings["tools"] == graph.settings["tools"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"retrys": 1}, 'Did you mean "retries"'),
        ({"url": "file:///data"}, "begins with http"),
        ({"url": "http://127.0.0.1/{id}"}, "two braces"),
        ({"url": "http://127.0.0.1/{{ idd }}"}, 'Did you mean "id"'),
        ({"url": "http://127.0.0.1/{{ id | }}"}, "url"),
        ({"json": {"a": "{{ id"}}, "end of"),
        ({"url": "{{ id }}/x", **TOKEN}, "carries a credential"),
        ({"url": "http://shop.test{{ id }}/x", **TOKEN}, "carries a credential"),
        ({"headers": {"a b": "c"}}, "header's name"),
        ({"input_schema": "string"}, "named arguments"),
        ({"examples": [{"input": {"id": 1}}]}, "example 1 does not fit: input.id"),
        ({"examples": [{"input": {"id": "a"}, "output": {"n": "x"}}]}, "output.n"),
        ({"success": "ok"}, "can read only output"),
        ({"approval": "amount > 1"}, "can read only input"),
        ({"sensitive": ["idd"]}, "in neither schema"),
        ({"errors": {"retry": [503]}}, "a once tool cannot retry it"),
        ({"errors": {"retry": [404], "stop": [404]}}, "listed twice"),
        ({"requires": ["login"]}, "no such tool"),
        ({"requires": ["it"]}, "requires itself"),
    ],
)
def test_a_mistake_is_named(keys, said):
    with pytest.raises(rigray.InvalidTopology, match=said):
        tool_graph({**HTTP, **keys}).validate()


def test_a_credential_may_go_to_a_subdomain_that_a_value_chooses():
    assert tool_graph({**HTTP, **TOKEN, "url": "https://{{ id }}.shop.test/"}).validate()


@pytest.mark.parametrize("keys", [{}, {"command": "a", "url": "http://127.0.0.1"}, {"command": "a", **TOKEN}])
def test_an_mcp_tool_has_one_transport(keys):
    with pytest.raises(rigray.InvalidTopology, match="command"):
        tool_graph({"type": "mcp", **keys}).validate()


def test_a_tool_node_cannot_name_a_group():
    graph = rigray.TopologyGraph("g", tools={"it": {**HTTP, "groups": ["web"]}}).add_node("n", type="tool", tool="web")
    with pytest.raises(rigray.InvalidTopology, match='names the group "web"'):
        graph.validate()


@pytest.mark.parametrize(
    ("schema", "fits"),
    [
        ({"properties": {"a": {}}}, False),
        ({"anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}, False),
        ({"properties": {"a": {}}, "additionalProperties": True}, True),
        ({"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}, True),
        ({"properties": {"a": {}}, "oneOf": [{"properties": {"b": {}}}]}, True),
    ],
)
def test_closing_a_schema_refuses_only_what_it_does_not_name(schema, fits):
    assert (SchemaCheck(closed(schema)).problem({"a": 1, "b": 2}) is None) == fits


def test_a_tool_nodes_edges_are_checked_against_its_contract():
    def stock(product: str) -> int:
        return 3

    def shout(text: str) -> str:
        return text.upper()

    def joined(schema, **keys):
        graph = rigray.TopologyGraph("t").add_node("ask", type="human", response_schema=schema)
        return graph.add_node("use", type="tool", tool=stock, **keys).add_edge("ask", "use")

    for fitting in (joined({"product": "string"}), joined("string", input={"product": "{{ value }}"}), joined("null")):
        fitting.validate()
    for graph, reason in [
        (joined("string"), "it is a string, not a dict"),
        (joined({"name": "string"}), 'it has no field "product"'),
        (joined({"product": "string"}).add_node("shout", shout).add_edge("use", "shout"), "an integer, not a string"),
    ]:
        with pytest.raises(rigray.InvalidTopology, match=reason):
            graph.validate()
