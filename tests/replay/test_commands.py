"""`rigray export`, `replay` and `fork` on a topology file, and the case file itself."""

import json
from pathlib import Path

import pytest

from rigray.cli.main import main

TOPOLOGY = """
id: desk
nodes:
  - {id: tidy, type: function, call: "desk_nodes:tidy", effect: none}
  - {id: word, type: template, template: "Dear {{ value }}"}
  - {id: send, type: function, call: "desk_nodes:send"}
edges:
  - {from: tidy, to: word}
  - {from: word, to: send}
"""
NODES = """
from pathlib import Path

OUTBOX = "outbox"

def tidy(name):
    return name.strip()

def loud(name):
    return name.strip().upper()

def write(text):
    with Path(OUTBOX).open("a") as file:
        file.write(text + "\\n")

def send(text):
    write(text)
    return text
"""


@pytest.fixture
def rigray(capsys):
    """Runs a command in a folder with two recorded runs. Returns its status, output and errors."""

    def run(*arguments):
        return (main(list(arguments)), *capsys.readouterr())

    Path("desk.yaml").write_text(TOPOLOGY)
    Path("desk_nodes.py").write_text(NODES)
    for name in ('" Ann"', '"BO"'):
        assert run("run", "desk.yaml", "--host", "local", "--input", name)[0] == 0
    assert run("export", "cases.jsonl")[:2] == (0, "wrote 2 cases to cases.jsonl\n")
    return run


def test_replay_exits_1_on_a_regression_and_shows_where_it_began(rigray):
    status, out, _ = rigray("replay", "cases.jsonl", "desk.yaml")
    assert (status, out.splitlines()[0]) == (0, "2 cases: 2 same")
    status, out, _ = rigray("replay", "cases.jsonl", "desk.yaml", "--node", "tidy", "--code", "desk_nodes:loud")
    assert status == 1
    assert 'first differs at step "tidy":\n    - "Ann"\n    + "ANN"' in out
    assert "2 cases: 1 same, 1 regressed" in out
    status, out, _ = rigray("replay", "cases.jsonl", "desk.yaml", "--node", "word", "--set", "template=Hi", "--json")
    assert (status, [case["effects"][0]["input"] for case in json.loads(out)["cases"]]) == (1, ["Hi", "Hi"])
    assert Path("outbox").read_text() == "Dear Ann\nDear BO\n"


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("return name.strip()\n", "return name.lstrip()\n", 0),
        ("    write(text)", "    write( text )  # at once", 0),
        ('OUTBOX = "outbox"', 'OUTBOX = "other"', 2),
        ('text + "', 'text + "!', 2),
    ],
)
def test_a_node_has_changed_only_if_code_that_it_uses_has(rigray, old, new, status):
    Path("desk_nodes.py").write_text(NODES.replace(old, new))
    got, _, error = rigray("replay", "cases.jsonl", "desk.yaml")
    assert (got, 'effect="none"' in error) == (status, status == 2)


def test_a_case_file_is_read_as_people_save_it_and_a_bad_one_is_refused_by_line(rigray):
    one, two = Path("cases.jsonl").read_text().splitlines()
    for encoding in ("utf-8-sig", "utf-16"):
        Path("saved.jsonl").write_bytes(f"{one}\r\n\r\n{two}\r\n{one}".encode(encoding))
        assert rigray("replay", "saved.jsonl", "desk.yaml")[1].startswith("2 cases: 2 same")
    for text, message in [
        (f"{one}\n{two[:-9]}", "bad.jsonl:2: this is not a case"),
        ('{"name": "Ann"}', "bad.jsonl:1: this is not a case"),
        (one.replace('"format":1', '"format":9'), "Upgrade"),
        (one.replace('"desk"', '"other"'), 'runs of "other"'),
        ("\n", "holds no case"),
    ]:
        Path("bad.jsonl").write_text(text)
        status, _, error = rigray("replay", "bad.jsonl", "desk.yaml")
        assert (status, message in error) == (2, True)


def test_export_loses_no_file(rigray):
    before = Path("cases.jsonl").read_bytes()
    assert rigray("export", "cases.jsonl")[0] == 2
    assert rigray("export", "cases.jsonl", "no-such-run", "--overwrite")[0] == 2
    assert rigray("export", "cases.jsonl", "--status", "failed", "--overwrite")[0] == 2
    assert Path("cases.jsonl").read_bytes() == before
    assert rigray("export", "cases.jsonl", "--limit", "1", "--overwrite")[0] == 0
    assert json.loads(Path("cases.jsonl").read_text())["input"] == "BO"


def test_a_run_of_a_file_is_forked_on_its_own_revision_or_on_the_edited_file(rigray):
    run = json.loads(Path("cases.jsonl").read_text().splitlines()[0])["id"]
    Path("desk.yaml").write_text(TOPOLOGY.replace("Dear", "Hello").replace(":tidy", ":loud"))
    command = ["fork", run, "--from", "word", "--file", "desk.yaml", "--host", "local"]
    assert rigray(*command)[:2] == (0, '"Dear Ann"\n')
    assert rigray(*command, "--latest")[:2] == (0, '"Hello Ann"\n')
    assert rigray("fork", run, "--from", "word")[0] == 2


def test_arguments_in_the_wrong_order_are_refused_with_the_right_one(capsys):
    run_id = "1a2e0bb3d9ecacdcd714807"
    for wrong, right in (
        (["export", run_id], f"rigray export cases.jsonl {run_id}"),
        (["replay", "desk.yaml", "cases.jsonl"], "rigray replay cases.jsonl desk.yaml"),
    ):
        assert main(wrong) == 2
        assert right in capsys.readouterr().err
