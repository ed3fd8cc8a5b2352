"""Reading and writing topology files."""

import json
import textwrap
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

import rigray
from rigray.topology.freeze import freeze
from rigray.topology.schema import topology_schema
from tests.support import ROOT

GREETER = """\
id: greeter
execution: {retryDelay: 500ms}
nodes:
  - id: hello
    type: template
    template: |
      你好, {{ input }}
      bye
  - {id: loud, type: template, template: "{{ value | upper }}"}
edges:
  - {from: hello, to: loud}
"""
SHIPPED = sorted(path for folder in ("topologies", "examples") for path in (ROOT / folder).rglob("*.yaml"))
SHIPPED = [path for path in SHIPPED if "\nnodes:" in path.read_text(encoding="utf-8") and "plugin" not in path.parts]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text), encoding="utf-8")
    return name


def problems(text):
    with pytest.raises(rigray.InvalidTopology) as refused:
        rigray.load(write("t.yaml", text))
    return refused.value.problems


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + GREETER.encode(),
        GREETER.replace("\n", "\r\n").encode(),
        GREETER.encode("utf-16"),
        f"# a note\n\n---\n{GREETER}\n\n".encode(),
        GREETER.rstrip().encode(),
    ],
    ids=["bom", "crlf", "utf-16", "document marker", "no last newline"],
)
def test_a_file_as_editors_save_it_is_the_same_topology(content):
    Path("saved.yaml").write_bytes(content)
    assert freeze(rigray.load("saved.yaml")) == freeze(rigray.load(write("clean.yaml", GREETER)))


def test_json_with_tabs_and_escapes_is_the_same_topology():
    data = yaml.safe_load(GREETER.replace("bye", "👋"))
    as_yaml = rigray.load(write("t.yaml", GREETER.replace("bye", "👋")))
    assert freeze(rigray.load(write("t.json", json.dumps(data, indent="\t")))) == freeze(as_yaml)


@pytest.mark.parametrize("word", ["yes", "no", "on", "off", "12:30", "2030-01-02", "007", "0x1f", "1_000"])
def test_what_only_looks_like_another_type_is_text(local, word):
    file = write("t.yaml", f"nodes:\n  - id: a\n    type: aggregator\n    input:\n      - {word}")
    assert local(file).run() == [word]


def test_a_repeated_key_is_an_error_across_includes_too():
    write("parts/more.yaml", "name: other\n")
    found = problems("name: one\n$include: parts/more.yaml\nnodes:\n  - {id: a, type: aggregator, pool: 1, pool: 2}")
    assert found == [
        'parts/more.yaml:1: the key "name" is repeated; it is also at t.yaml:1',
        't.yaml:4: the key "pool" is repeated; it is also at t.yaml:4',
    ]


def test_includes_splice_lists_and_their_code_is_found_beside_them(deploy):
    write("flows/parts/words.py", "def shout(text: str) -> str:\n    return text.upper()")
    write("flows/parts/nodes.yaml", "- {id: shout, call: 'words:shout'}")
    write("flows/child.yaml", "nodes: [{id: wrap, type: template, template: '<{{ input }}>'}]")
    main = """
        nodes:
          - $include: parts/nodes.yaml
          - {id: child, type: topology, file: child.yaml}
        edges: [{from: shout, to: child}]
    """
    assert deploy(write("flows/main.yaml", main)).run("hi") == "<HI>"


def test_variables_work_everywhere_but_in_templates(local, monkeypatch):
    monkeypatch.setenv("POOL", "3")
    file = write(
        "t.yaml", "nodes:\n- {id: a, type: template, template: '${POOL}', pool: '${POOL}', timeout: '${T:-2m}'}"
    )
    app = local(file)
    assert (app.run(), app.status().nodes["a"].pool, app.graph.node("a")["timeout"]) == ("${POOL}", 3, "2m")


def test_every_mistake_is_reported_at_once_with_its_line():
    write("code.py", "def count(text: str) -> int: ...\ndef first(items: list[str]) -> str: ...")
    found = problems("""\
        id: wrong
        nodes:
          - {id: search, type: template, template: x, retrys: 2}
          - {id: draft, type: template, template: "{{ nodes.serach.output }}"}
          - {id: count, call: "code:count"}
          - {id: first, call: "code:first"}
          - {id: a, type: aggregator}
          - {id: b, type: aggregator}
          - {id: c, type: templat}
          - {id: d, call: "code:frist"}
          - {id: e, type: aggregator, timeout: soon}
        edges:
          - {from: count, to: first}
          - {from: a, to: b}
          - {from: b, to: a}
          - {from: draft, to: nowhere}
    """)
    for line, words in [
        (3, 'Did you mean "retries"?'),
        (4, 'Did you mean "search"?'),
        (9, 'Did you mean "template"?'),
        (10, 'Did you mean "first"?'),
        (11, "500ms"),
        (13, "count"),
        (16, "nowhere"),
    ]:
        assert [problem for problem in found if problem.startswith(f"t.yaml:{line}: ") and words in problem], found
    assert any("max_loops" in problem for problem in found), found


def test_a_node_that_no_run_can_reach_is_a_mistake():
    nodes = "nodes: [{id: a, type: aggregator}, {id: b, type: aggregator}, {id: c, type: aggregator}]\n"
    [problem, _] = problems(nodes + "edges: [{from: b, calls: c}, {from: c, calls: b}]")
    assert "can never run" in problem


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds none"),
        ("nodes:\n\t- id: a", "spaces, not tabs"),
        ("nodes:\n  - id: a\n    template: {{ input }}", "Put quotes"),
        ("```yaml\nid: a\n```", "Remove the ```"),
        ("id:\xa0a\nnodes: []", "no-break space"),
        ("nodes: !!python/object/apply:os.getcwd []", "tags"),
        ("$include: t.yaml", "includes itself"),
        ("$include: gone.yaml", "cannot read"),
        ("nodes: [{id: a, type: topology, file: t.yaml}]", "circle"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than"),
        (BOMB, "more than 1,000,000 values"),
        ("nodes: [{id: my-a, type: aggregator}]\noutput: '{{ nodes.my-a.output }}'", 'subtraction. Write nodes["my-'),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(text, words):
    assert words in "\n".join(problems(text))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_topologies_fit_the_schema_and_round_trip(path, monkeypatch):
    graph = rigray.load(path)
    written = graph.to_yaml()
    jsonschema_rs.validate(topology_schema(), yaml.safe_load(written))
    monkeypatch.syspath_prepend(path.parent)
    assert rigray.load(write("again.yaml", written)).to_yaml() == written


def test_a_python_graph_round_trips_through_yaml_and_networkx(local):
    graph = rigray.TopologyGraph.chain("text", textwrap.dedent, json.loads)
    graph.add_node("yes", type="template", template="true").add_edge("loads", "yes", condition="output == 'no'")
    assert freeze(rigray.load(write("t.yaml", graph.to_yaml()))) == freeze(graph)
    assert list(graph.to_networkx().edges) == [("dedent", "loads", "flow"), ("loads", "yes", "flow")]
    with pytest.raises(rigray.InvalidTopology, match="Move it into a module"):
        rigray.TopologyGraph.chain("lambda", lambda x: x).to_yaml()


def test_only_a_name_stays_text_when_it_looks_like_a_number(local):
    write("parts.yaml", "- {id: 1e3, type: aggregator, input: [{id: 5, from: 1, to: 2.5, version: true, model: null}]}")
    file = write("t.yaml", "version: 1.10\nnodes: [$include: parts.yaml]\nedges: [{from: start, to: [1e3]}]")
    assert rigray.load(file).settings["version"] == "1.10"
    assert local(file).run() == [{"id": 5, "from": 1, "to": 2.5, "version": True, "model": None}]


def test_any_json_data_is_read_as_it_is_and_written_back():
    data = {"text": "a\x85b \u2028 c\x7f", "small": 1e-300, "call": "x", "code": 1, "file": "x", "graph": 2}
    document = {"nodes": [{"id": "a", "type": "aggregator", "input": data}]}
    graph = rigray.load(write("t.json", json.dumps(document, ensure_ascii=False)))
    assert graph.node("a")["input"] == rigray.load(write("t.yaml", graph.to_yaml())).node("a")["input"] == data


def test_a_label_or_an_amount_is_not_taken_for_a_credential(local, monkeypatch):
    monkeypatch.setenv("TOKENS", "2000")
    text = """
        budget: {tokens: "${TOKENS}"}
        nodes:
          - {id: sort, type: router, routes: {password: reset}, examples: {password: [I forgot my login]}}
          - {id: reset, type: template, template: "{{ value }}"}
    """
    assert local(write("t.yaml", text)).run("I forgot my login") == "I forgot my login"


def test_the_schema_describes_keys_for_an_editor():
    keys = topology_schema()["$defs"]["TemplateSpec"]["properties"]
    assert keys["timeout"]["description"] == "An attempt's running time."
