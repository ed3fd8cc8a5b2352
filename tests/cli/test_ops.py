"""The commands that change and watch a running deployment."""

import json
from pathlib import Path

import pytest

from rigray.cli.main import main
from tests.support import traffic

FLOW = """\
id: ops
nodes:
  - {id: say, call: 'says:one', effect: none}
  - {id: wrap, type: template, template: '<{{ value }}>'}
edges: [{from: say, to: wrap}]
"""
SAYS = """
import asyncio
def one(x): return "one"
def two(x): return "two"
def broken(x): raise OSError("broken")
async def endless(x): await asyncio.sleep(600)
"""


@pytest.fixture
def app(local):
    Path("flow.yaml").write_text(FLOW)
    Path("says.py").write_text(SAYS)
    return local("flow.yaml")


@pytest.fixture
def ops(capsys):
    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr()
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in line else out + err

    return run


def test_each_edit_has_a_command(app, ops):
    for line, output in [
        ("swap say says:two --reason faster", "<two>"),
        ("swap wrap --set template=[{{value}}]", "[two]"),
        ("rollback", "<two>"),
        ("canary say says:one --weight 1", "<one>"),
        ("abort say", "<two>"),
        ("shadow say says:one", "<two>"),
        ("promote say", "<one>"),
        ("resize say --pool 3 --replicas 1-2", "<one>"),
        ("remove wrap", "one"),
    ]:
        assert ops(f"{line} -n ops --json")
        assert app.run() == output
    assert ops("status -n ops --json")["nodes"]["say"]["pool"] == 3
    assert all(words in ops("status -n ops") for words in ("revision 10", "P99", "stable"))
    assert all(words in ops("history -n ops") for words in ("swap say", "faster", "says:two"))
    assert "shadow of say" in ops("rollout say -n ops")
    assert 'Did you mean "say"' in ops("swap sey says:two -n ops", 2)


def test_a_dry_run_shows_the_diff_and_the_actors_and_changes_nothing(app, ops):
    Path("flow.yaml").write_text(FLOW.replace("says:one", "says:two"))
    assert all(words in ops("apply flow.yaml --dry-run") for words in ("says:two", "would start actors of: say\n"))
    assert app.run() == "<one>"
    assert "revision 7" in ops("apply flow.yaml --expect-revision 7", 1)
    assert "revision 2 is live" in ops("apply flow.yaml")
    assert app.run() == "<two>"


def test_waiting_for_a_canary_that_is_aborted_gives_status_1(app, ops):
    with traffic(app):
        assert "worse on errors" in ops("canary say says:broken --steps 0.2,0.5 --wait -n ops", 1)


def test_runs_are_cancelled_and_the_deployment_is_shut_down(app, ops):
    app.swap("say", "says:endless")
    run = app.submit()
    assert ops(f"cancel {run.id} -n ops --json") == {run.id: True}
    assert ops("shutdown -n ops") == "ops is shut down\n"
    assert ops("runs --json")[0]["status"] == "cancelled"
