"""Failed tool calls as dead letters, what a letter may show, and `rigray dlq`."""

import json
from pathlib import Path

import pytest

import rigray
from rigray.cli.main import main
from tests.events.served import AT_ONCE, HOOK, ONE_TRY, graph_of
from tests.support import cli


def with_tool(receiver, node=None, *, events=None, **options):
    tool = {"type": "http", "url": f"{receiver.url}/order", "method": "POST", "sensitive": ["contact"]}
    graph = rigray.TopologyGraph("orders", tools={"order": tool}, events=events)
    if node:
        return graph.add_node("place", node, tools=["order"], **options)
    return graph.add_node("place", type="tool", tool="order", **options)


def refuse(receiver):
    receiver.answer = lambda path, data: (422, "out of stock", {}) if path == "/order" else (200, {}, {})


def test_a_failed_tool_call_is_a_dead_letter_whose_redrive_reopens_its_run(serve_on_both, receiver):
    refuse(receiver)
    served = serve_on_both(with_tool(receiver))
    with pytest.raises(rigray.RunFailed) as failed:
        served.app.run({"item": 7})
    served.restart()
    [letter] = served.letters()
    assert (letter.kind, letter.source, letter.payload) == ("tool", "order", {"item": 7})
    assert "out of stock" in letter.cause.message
    receiver.answer = lambda path, data: (200, "placed", {})
    assert served.app.redrive(letter.id) == failed.value.run_id
    assert served.app.get_run(letter.run_id).result() == "placed"
    assert (served.app.dead_letters(), len(receiver.posts)) == ([], 2)


def test_a_call_that_a_person_declines_leaves_no_letter_and_raises_no_alert(local, caplog):
    @rigray.tool(approval=True)
    def order(item: int) -> str:
        return "placed"

    app = local(rigray.TopologyGraph("shop", tools=[order]).add_node("place", type="tool", tool="order"))
    run = app.submit({"item": 7})
    app.answer(next(update.text for update in run.stream() if update.kind == "question"), False)
    with pytest.raises(rigray.RunFailed, match="declined"):
        run.result()
    assert (app.dead_letters(), [record for record in caplog.records if record.name == "rigray.alerts"]) == ([], [])


def test_a_tool_call_that_succeeds_on_a_retry_leaves_no_letter(serve_on_both, receiver):
    receiver.answer = lambda path, data: (200 if len(receiver.posts) == 2 else 422, "", {})
    served = serve_on_both(with_tool(receiver, events={"sources": [HOOK], "retry": AT_ONCE}))
    assert served.wait(served.send({})).attempts == 3
    assert served.app.dead_letters() == []


def test_an_event_that_dies_of_a_tool_call_leaves_one_letter(serve, receiver):
    refuse(receiver)
    served = serve(with_tool(receiver, events={"sources": [HOOK], "retry": AT_ONCE}))
    served.wait(served.send({}), "dead")
    assert [(letter.kind, letter.attempts) for letter in served.letters()] == [("event", 3)]


def test_a_failed_call_that_its_run_got_over_is_kept_but_cannot_be_redriven(serve, receiver):
    refuse(receiver)
    served = serve(with_tool(receiver, on_error="continue"))
    served.app.run({})
    [letter] = served.letters()
    with pytest.raises(rigray.BadInput, match="went on without"):
        served.app.redrive(letter.id)
    served.app.drop(letter.id)
    assert served.app.dead_letters() == []


def test_sensitive_values_are_masked_in_every_letter_and_its_copy_but_a_redrive_has_them(serve_on_both, receiver):
    async def place(order, ctx: rigray.Context):
        try:
            await ctx.tool("order", {"contact": order["email"]})
        except rigray.StepError:
            raise RuntimeError(f"could not order for {order['email']}") from None
        ctx.emit("placed", order)

    sinks = [{"type": "webhook", "name": "dead", "url": f"{receiver.url}/dead", "dead_letters": True}]
    events = {"sources": [HOOK], "retry": ONE_TRY, "sinks": sinks, "rules": [{"condition": "payload.email"}]}
    refuse(receiver)
    served = serve_on_both(with_tool(receiver, place, events=events))
    served.wait(id := served.send({"email": "ada@example.org"}), "dead")
    served.send({"contact": "bob@example.org"})
    letters = served.letters(3)
    assert [letter.kind for letter in letters] == ["tool", "event", "message"]
    assert letters[1].payload == {"email": "[redacted]"}
    assert "@example.org" not in repr([letters, receiver.taken(3)])

    receiver.answer = lambda path, data: (200, {}, {})
    served.app.redrive(id)
    served.wait(id)
    outgoing = served.letters(2)[-1]
    assert (outgoing.kind, outgoing.payload["data"]) == ("outgoing", {"email": "[redacted]"})
    events["sinks"] = [{"type": "webhook", "name": "out", "url": f"{receiver.url}/out"}]
    served.app.apply(with_tool(receiver, place, events=events))
    served.app.redrive(outgoing.id)
    assert receiver.taken(1, "/out")[0]["data"] == {"email": "ada@example.org"}


# The command.


async def ship(order):
    if not Path(order["needs"]).exists():
        raise RuntimeError("no courier\x1b[2J\nanywhere")
    return "shipped"


@pytest.fixture
def command(capsys):
    def command(*arguments):
        capsys.readouterr()
        return main(arguments), *capsys.readouterr()

    return command


def test_the_command_lists_shows_redrives_and_drops(serve, command, tmp_path):
    served = serve(graph_of(ship, retry=ONE_TRY))
    ids = [served.wait(served.send({"needs": str(tmp_path / "courier")}), "dead").id for _ in range(3)]
    listed = cli("dlq")
    assert [line.split()[:2] for line in listed.stdout.splitlines()[1:]] == [[id, "event"] for id in ids[::-1]]
    assert [
        each["id"] for each in json.loads(command("dlq", "list", "--limit=1", "--before", ids[1], "--json")[1])
    ] == ids[:1]
    shown = command("dlq", "show", ids[0])[1]
    assert all(part in shown for part in ("no courier", 'payload: {"needs":', "in ship", f"run: {ids[0]}"))
    assert "\x1b" not in shown + listed.stdout

    for wrong, said in [
        (["drop", ids[0], "nonesuch"], "no dead letter"),
        (["drop"], "or --all"),
        (["drop", ids[0], "--all"], "or --all"),
        (["drop", ids[0], "--fresh"], "--fresh"),
        (["show"], "one id"),
        (["list", "--limit=0"], "limit"),
    ]:
        status, _, error = command("dlq", *wrong)
        assert (status, said in error) == (2, True), error
    dropped = cli("dlq", "drop", ids[0])  # another process finds a local deployment by its server
    assert (dropped.returncode, dropped.stdout) == (0, f"dropped {ids[0]}\n")
    Path("courier").touch()
    status, printed, _ = command("dlq", "redrive", "--all", "--json", "--url", served.url)
    assert (status, json.loads(printed)) == (0, [{"id": id, "run_id": id} for id in ids[1:]])
    assert served.confirmed(2) == ["shipped"] * 2
    assert command("dlq", "--json")[1] == "[]\n"
    assert [line.split()[1] for line in command("events")[1].splitlines()[1:]] == ["confirmed", "confirmed", "dropped"]


def test_the_command_reads_the_store_of_a_deployment_that_is_down(serve_on_both, store, command):
    served = serve_on_both(graph_of(ship, retry=ONE_TRY))
    served.wait(id := served.send({"needs": "nothing"}), "dead")
    served.stop()
    assert json.loads(command("dlq", "show", id, "--json", "--store", store)[1])["payload"] == {"needs": "nothing"}
    assert id in command("events", "--status", "dead", "--store", store)[1]
    assert command("dlq", "redrive", id, "--store", store)[0] == command("dlq", "redrive", id)[0] == 2


def test_the_command_finds_the_default_store_but_never_reads_it_in_place_of_a_server(serve, command, monkeypatch):
    served = serve(graph_of(ship, retry=ONE_TRY))
    served.wait(id := served.send({"needs": "nothing"}), "dead")
    served.stop()
    assert id in command("dlq")[1]
    monkeypatch.setenv("RIGRAY_URL", served.url)
    status, printed, _ = command("dlq")
    assert (status != 0, printed) == (True, "")
