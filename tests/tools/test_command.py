"""`rigray tool call`, `list` and `diff`."""

import json
from pathlib import Path

import pytest

from rigray.cli.main import main
from rigray.spec.schemas import expand_schema
from rigray.spec.tool_schemas import closed
from rigray.tools.changes import compare
from tests.support import ROOT, cli

INVENTORY = ROOT / "topologies/inventory_monitor.yaml"
ORDER = json.dumps({"product_id": "p", "urgent": True, "contact": "kim@example.org"})


@pytest.fixture
def run(capsys):
    def run(*arguments):
        return main(["tool", *map(str, arguments)]), *capsys.readouterr()

    return run


def write_shop(signature, body="return 1", options=""):
    Path("shop.py").write_text(f"import rigray, time\n@rigray.tool({options})\ndef price{signature}:\n    {body}\n")
    Path("shop.yaml").write_text("tools: {price: {call: 'shop:price'}}\nnodes: [{id: n, type: tool, tool: price}]")


def test_a_tool_is_called_alone_with_only_its_own_variables(run, web, monkeypatch):
    monkeypatch.setenv("INVENTORY_URL", web.url)
    web.replies = [(200, {"order_id": "for kim@example.org"}), (500, b"")]
    status, out, _ = run("call", INVENTORY, "create_work_order", "--input", ORDER)
    assert (status, json.loads(out), web.seen[0].body) == (0, {"order_id": "for [redacted]"}, json.loads(ORDER))
    status, out, error = run("call", INVENTORY, "create_work_order", "--input", ORDER)
    assert (status, out, "may have taken effect" in error, len(web.seen)) == (1, "", True, 2)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["create_work_order", "--input", '{"product_id": 1}'], "arguments.product_id"),
        (["create_work_order", "--input", "{"], "not JSON"),
        (["create_order"], 'Did you mean "create_work_order"'),
        (["query_inventory"], "INVENTORY_TOKEN is not set"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_sent(run, web, monkeypatch, arguments, said):
    monkeypatch.setenv("INVENTORY_URL", web.url)
    status, _, error = run("call", INVENTORY, *arguments)
    assert (status, said in error, web.seen) == (2, True, []), error


def test_approval_has_to_be_given_and_prints_are_not_the_result(run):
    write_shop("() -> int", "print('working'); return 1", "approval=True")
    assert run("call", "shop.yaml", "price")[:2] == (2, "")
    assert run("call", "shop.yaml", "price", "--approve") == (0, "1\n", "working\n")


def test_the_command_ends_although_its_tool_is_blocked():
    write_shop("()", "time.sleep(3600)", "timeout='50ms'")
    done = cli("tool", "call", "shop.yaml", "price")
    assert (done.returncode, "timeout of 0.05 s" in done.stderr) == (1, True)


def test_the_list_needs_no_variables_and_shows_who_uses_what(run):
    status, out, _ = run("list", INVENTORY)
    assert (status, out.splitlines()[1].split()[:6]) == (
        0,
        ["query_inventory", "http", "-", "none", "product_id", "querier"],
    )


@pytest.mark.parametrize(
    ("edits", "status", "said"),
    [
        ({}, 0, "No contract has changed"),
        ({"timeout: 5s": "timeout: 9s"}, 0, "timeout was 5.0 and is 9.0"),
        (
            {"{ stock: integer, location: string }\n  c": "{ stock: string }\n  c"},
            1,
            "location is gone (BREAKS querier)",
        ),
        ({"contact: string }": "contact: string, site: string }"}, 1, "site is now required (BREAKS notifier)"),
        (
            {"contact: string }": "contact: string, site: string }", "      urgent:": "      site: a\n      urgent:"},
            0,
            "site",
        ),
        ({"  query_inventory:": "  stock:"}, 1, "query_inventory: is gone (BREAKS querier)"),
        ({"query_inventory": "stock"}, 0, "stock: is new"),
        ({"    effect: none\n": ""}, 1, "effect was"),
    ],
)
def test_diff_fails_only_on_a_change_that_breaks_a_node(run, edits, status, said):
    text = INVENTORY.read_text()
    for old, new in edits.items():
        text = text.replace(old, new)
    Path("new.yaml").write_text(text)
    found, out, error = run("diff", INVENTORY, "new.yaml")
    assert (found, said in out) == (status, True), out + error


def test_a_saved_list_shows_a_changed_annotation(run):
    write_shop("(sku: str | int) -> int")
    Path("contracts.json").write_text(run("list", "shop.yaml", "--json")[1])
    assert run("diff", "contracts.json", "shop.yaml")[:2] == (0, "No contract has changed.\n")
    write_shop("(sku: str) -> int")
    status, out, _ = run("diff", "contracts.json", "shop.yaml", "--json")
    assert (status, json.loads(out)["changes"][0]["change"]) == (
        1,
        "arguments.sku no longer takes integer, only string",
    )


TREE = {"$defs": {"t": {"type": "object", "properties": {"kid": {"$ref": "#/$defs/t"}}}}, "$ref": "#/$defs/t"}


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("integer", "number"),
        ("string", "string | null"),
        ("string", "any"),
        (["integer"], ["integer | string"]),
        ({"enum": ["a"]}, {"enum": ["a", "b"]}),
        ({"type": "integer", "maximum": 5}, {"type": "integer", "maximum": 9}),
        ({"type": "string", "pattern": "^a"}, "string"),
        ({"b": {"c": "string"}}, {"b": {"c": "string | null"}}),
        (TREE, {"$defs": TREE["$defs"], "anyOf": [{"$ref": "#/$defs/t"}, {"type": "null"}]}),
    ],
)
def test_arguments_may_widen_and_results_may_narrow(narrow, wide):
    def breaks(key, old, new):
        contracts = [{key: closed(expand_schema(schema))} for schema in (old, new)]
        return any(change.breaking for change in compare("it", *contracts))

    assert [breaks("input_schema", narrow, wide), breaks("output_schema", wide, narrow)] == [False, False]
    assert [breaks("input_schema", wide, narrow), breaks("output_schema", narrow, wide)] == [True, True]


def test_a_tool_can_go_along_with_its_node_and_a_file_of_tools_is_held_to_the_old_nodes(run):
    write_shop("()")
    Path("plain.yaml").write_text("nodes: [{id: n, type: template, template: hi}]")
    Path("tools.yaml").write_text("tools: {}")
    assert [run("diff", "shop.yaml", new)[0] for new in ("plain.yaml", "tools.yaml")] == [0, 1]
