"""The chain, support router and hub under topologies/, with their samples."""

import json
import shlex
from pathlib import Path

import pytest

import rigray
from rigray.cli.main import main
from rigray.testing import Call, ScriptedServer
from tests.models.real import chat_model
from tests.support import ROOT, wait_until

FOLDER = ROOT / "topologies"
QUESTION, REFUND, OTHER = map(json.loads, (FOLDER / "samples/tickets.jsonl").read_text().splitlines())


@pytest.fixture
def server(monkeypatch):
    with ScriptedServer() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


def follow_instructions(template, capsys):
    """Run the commands in a template's opening comment, and return the last one's output."""
    Path("topologies").symlink_to(FOLDER)
    for line in (FOLDER / template).read_text().splitlines():
        if line.startswith("#   rigray "):
            arguments = shlex.split(line.removeprefix("#   rigray "))
            assert main([*arguments, *["--host", "local"] * (arguments[0] == "run")]) == 0
            printed = capsys.readouterr().out
    return json.loads(printed)


def test_the_chain_extracts_and_then_writes(server, capsys):
    tasks = [{"owner": "Ada", "task": "order the shelves"}]
    server.add({"decisions": ["open on 3 March"], "tasks": tasks}, "Dear all")
    assert follow_instructions("chain.yaml", capsys) == {"tasks": tasks, "email": "Dear all"}
    assert "Li writes to the newspaper" in server.requests[0].prompt
    assert "open on 3 March" in server.requests[1].prompt


def test_the_hub_looks_up_rules_and_only_this_customers_orders(server, local, capsys):
    calls = [Call("search_handbook", {"input": "return"}), Call("list_orders", {"input": "li@example.com"})]
    server.add(calls, Call("list_orders", {}), "Yes, for 18 more days.", "You are welcome.")
    assert follow_instructions("hub.yaml", capsys) == "Yes, for 18 more days."
    seen = server.requests[2].text
    assert "within 30 days" in seen
    assert "A-1001" in seen
    assert "A-1002" not in seen
    local(FOLDER / "hub.yaml").run({"customer": "ada@example.com", "message": "Thanks"}, session="ada")
    assert "18 more days" in server.requests[3].text


@pytest.fixture
def desk(server, local):
    with rigray.open_memory(FOLDER / "support_router.yaml") as handbook:
        handbook.add_files(FOLDER / "samples/handbook")
    return local(FOLDER / "support_router.yaml")


def route(label):
    return {"value": label}


def test_the_desk_answers_a_question_from_the_handbook(server, desk):
    server.add(route("question"), "Up to seven days.")
    assert desk.run(QUESTION) == "Up to seven days."
    assert "up to seven abroad" in server.requests[1].prompt


@pytest.mark.parametrize(("approved", "reply"), [(True, "refunded 39.5 euros"), (False, "cannot refund")])
def test_the_desk_refunds_only_what_a_person_approves(server, desk, approved, reply):
    server.add(route("refund"), {"order": "A-1001"})
    run = desk.submit(REFUND)
    [question] = wait_until(desk.pending)
    assert question.prompt.startswith("Refund 39.5 euros to ada@example.com for order A-1001 (kettle)?")
    assert not Path("refunds").exists()
    desk.answer(question.id, approved)
    assert reply in run.result()
    assert Path("refunds/A-1001.json").exists() == approved


@pytest.mark.parametrize(
    "script",
    [[route("other")], [route("question")], [route("refund"), {"order": "A-1001"}], [route("refund"), {"order": None}]],
    ids=["other", "not in the handbook", "another's order", "no order"],
)
def test_the_desk_hands_the_rest_to_a_person(server, desk, script):
    server.add(*script)
    run = desk.submit({**OTHER, "message": "Cups?"})
    [question] = wait_until(desk.pending)
    assert question.node == "escalate"
    desk.answer(question.id, "Gladly.")
    assert run.result() == "Gladly."


def test_the_desk_runs_with_the_real_model(local):
    graph = rigray.load(FOLDER / "support_router.yaml")
    graph.settings["models"] = {"default": chat_model()}
    app = local(graph)
    run = app.submit(OTHER)
    [question] = wait_until(app.pending)  # wherever the model sends it, an unknown customer reaches a person
    app.answer(question.id, "Gladly.")
    assert run.result() == "Gladly."
    assert [call.kind for call in run.steps()[0].calls] == ["model"]
