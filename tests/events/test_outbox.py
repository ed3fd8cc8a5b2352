"""What `ctx.emit` and sinks publish: committed with the step, and delivered at least once with a stable id."""

import contextlib
import json
import os
import threading

import pytest
from standardwebhooks import Webhook

import rigray
from tests.events.served import ONE_TRY, graph_of
from tests.support import wait_until

SECRET = "whsec_c2lnbmVkIGJ5IHRoZSBzaW5r"


def sink(receiver, name="out", **keys):
    return {"type": "webhook", "name": name, "url": f"{receiver.url}/{name}", "retry": {"delay": 0.01}, **keys}


async def announce(value, ctx: rigray.Context):
    ctx.emit(value["type"], value.get("payload"), to=value.get("to"))
    return "done"


def test_only_the_attempt_that_succeeds_emits_and_the_post_is_a_signed_cloudevent(serve_on_both, receiver):
    async def ship(order, ctx: rigray.Context):
        ctx.emit("order.shipped", {"order": order, "attempt": ctx.attempt})
        if ctx.attempt == 1:
            raise RuntimeError("after the emit")

    sinks = [sink(receiver, secret=SECRET, headers={"X-Team": "a"})]
    served = serve_on_both(graph_of(ship, execution={"retries": 1, "retry_delay": 0}, sinks=sinks))
    run = served.app.submit(7)
    [event] = receiver.taken(1)
    assert (event["type"], event["source"], event["runid"]) == ("order.shipped", "/rigray/orders", run.id)
    assert (event["specversion"], event["data"]) == ("1.0", {"order": 7, "attempt": 2})
    [(_, headers, body, _)] = receiver.posts
    assert Webhook(SECRET).verify(body, dict(headers)) == event
    assert (headers["webhook-id"], headers["x-team"]) == (event["id"], "a")


def test_an_event_keeps_its_id_through_failures_and_a_restart(serve_on_both, receiver):
    receiver.answer = lambda path, data: (503, {}, {})
    served = serve_on_both(graph_of(announce, sinks=[sink(receiver)]))
    served.app.run({"type": "a"})
    wait_until(lambda: len(receiver.posts) >= 2)
    served.stop()
    receiver.answer = lambda path, data: (200, {}, {})
    served.start()
    receiver.taken(1)
    assert len({body for _, _, body, _ in receiver.posts}) == 1
    assert len({headers["webhook-id"] for _, headers, _, _ in receiver.posts}) == 1


def test_sinks_work_before_the_deployment_is_served_and_the_ingress_takes_over(local, receiver):
    app = local(graph_of(announce, sinks=[sink(receiver, concurrency=1)]))
    for n in range(250):
        app.run({"type": "a", "payload": n})
    receiver.taken(1)
    app.serve(port=0)
    app.run({"type": "a", "payload": 250})
    assert [event["data"] for event in receiver.taken(251)] == list(range(251))


def test_a_script_that_never_serves_delivers_what_it_emits_before_it_ends(deploy, receiver, monkeypatch):
    monkeypatch.setenv("SINK_TOKEN", token := os.urandom(12).hex())
    app = deploy(graph_of(announce, sinks=[sink(receiver, headers={"Authorization": "Bearer ${SINK_TOKEN}"})]))
    app.run({"type": "a"})
    receiver.taken(1)
    app.run({"type": "b"})
    app.shutdown()
    assert [event["type"] for event in receiver.taken()] == ["a", "b"]
    assert receiver.posts[0][1]["authorization"] == f"Bearer {token}"


def test_an_edit_mends_the_sink_of_a_deployment_that_is_not_served(local, receiver):
    receiver.answer = lambda path, data: (503 if path == "/out" else 200, {}, {})
    app = local(graph_of(announce, sinks=[sink(receiver)]))
    app.run({"type": "a"})
    wait_until(lambda: receiver.posts)
    app.apply(graph_of(announce, sinks=[sink(receiver, url=f"{receiver.url}/mended")]))
    assert receiver.taken(1, "/mended")[0]["type"] == "a"


@pytest.mark.parametrize("is_served", [False, True])
def test_what_a_step_emits_while_a_shutdown_waits_for_it_is_delivered(local, receiver, tally, is_served):
    async def last(value, ctx):
        tally.add("begun")
        await tally.gate()
        ctx.emit("bye", value)

    def open_once_draining():
        with contextlib.suppress(rigray.Unavailable):
            while True:
                app.submit(0, idempotency_key="only")
        tally.open()

    app = local(graph_of(last, sinks=[sink(receiver)]), store=None)
    if is_served:
        app.serve(port=0)
    app.submit(0, idempotency_key="only")
    tally.wait_for("begun")
    threading.Thread(target=open_once_draining).start()
    app.shutdown(drain=60)
    assert [event["type"] for event in receiver.taken()] == ["bye"]


def test_sinks_take_events_by_type_or_by_name_and_outputs_if_they_ask(serve, receiver):
    sinks = [sink(receiver, "all"), sink(receiver, "orders", types="order.*"), sink(receiver, "outputs", outputs=True)]
    served = serve(graph_of(announce, sinks=sinks))
    for event in ({"type": "user.joined"}, {"type": "order.paid"}, {"type": "private", "to": "orders"}):
        served.app.run(event)
    receiver.taken(7)
    assert sorted(event["type"] for event in receiver.taken(path="/all")) == ["order.paid", "user.joined"]
    assert sorted(event["type"] for event in receiver.taken(path="/orders")) == ["order.paid", "private"]
    assert [event["data"] for event in receiver.taken(path="/outputs")] == ["done"] * 3


@pytest.mark.parametrize(("status", "attempts"), [(500, 3), (429, 3), (404, 1), (307, 1)])
def test_what_a_sink_will_not_take_is_a_dead_letter_until_it_is_redriven(serve, receiver, status, attempts):
    receiver.answer = lambda path, data: (status, "no room", {"location": "/elsewhere"})
    served = serve(graph_of(announce, sinks=[sink(receiver, retry={"delay": 0, "max_attempts": 3})]))
    served.app.run({"type": "a", "payload": 1})
    [letter] = served.letters()
    assert (letter.kind, letter.source, letter.attempts, len(receiver.posts)) == ("outgoing", "out", attempts, attempts)
    assert f'{status}: "no room"' in letter.cause.message
    receiver.answer = lambda path, data: (200, {}, {})
    served.app.redrive(letter.id)
    assert receiver.taken(1) == [letter.payload]


def test_a_failing_sink_holds_up_neither_runs_nor_other_sinks(serve, receiver):
    receiver.answer = lambda path, data: (429, {}, {"retry-after": 3000}) if path == "/slow" else (200, {}, {})
    served = serve(graph_of(announce, sinks=[sink(receiver, "slow"), sink(receiver, "quick")]))
    for count in (1, 2, 3):
        served.app.run({"type": "a"})
        receiver.taken(count)
        wait_until(lambda count=count: len(receiver.posts) >= 2 * count)
    assert len(receiver.posts) == 6


def test_an_event_without_a_sink_is_not_lost(serve_on_both, receiver):
    receiver.answer = lambda path, data: (503, {}, {})
    served = serve_on_both(graph_of(announce, sinks=[sink(receiver, types="a")]))
    for event in ({"type": "b"}, {"type": "a", "to": "ot"}, {"type": "a"}):
        served.app.run(event)
    served.app.apply(graph_of(announce))
    no_type, no_name, removed = served.letters(3)
    assert 'no sink takes events of type "b"' in no_type.cause.message
    assert 'Did you mean "out"' in no_name.cause.message
    assert "has been removed" in removed.cause.message
    with pytest.raises(rigray.BadInput, match="no sink"):
        served.app.redrive(no_type.id)
    served.app.apply(graph_of(announce, sinks=[sink(receiver)]))
    receiver.answer = lambda path, data: (200, {}, {})
    served.app.redrive(no_type.id)
    served.app.redrive(removed.id)
    wait_until(lambda: {event["type"] for event in receiver.taken()} == {"a", "b"})


def test_a_sink_gets_a_copy_of_each_dead_letter_but_none_about_such_a_copy(serve, receiver):
    served = serve(graph_of(announce, retry=ONE_TRY, sinks=[sink(receiver, dead_letters=True)]))
    id = served.send({"no": "type"})
    [copy] = receiver.taken(1)
    assert (copy["type"], copy["data"]["id"], copy["data"]["payload"]) == ("rigray.dead_letter", id, {"no": "type"})
    assert "KeyError" in copy["data"]["cause"]["message"]
    receiver.answer = lambda path, data: (400, {}, {})
    served.send({})
    assert [letter.kind for letter in served.letters(3)] == ["event", "event", "outgoing"]
    assert len(receiver.posts) == 2


def test_a_credential_is_neither_published_nor_kept_in_a_dead_letter(serve, receiver, monkeypatch):
    async def leak(value, ctx: rigray.Context):
        ctx.emit("a", f"it is {os.environ['SINK_TOKEN']}")

    monkeypatch.setenv("SINK_TOKEN", token := os.urandom(12).hex())
    receiver.answer = lambda path, data: (401, f"{token} is wrong", {})
    served = serve(graph_of(leak, sinks=[sink(receiver, headers={"Authorization": "Bearer ${SINK_TOKEN}"})]))
    served.app.run()
    [letter] = served.letters()
    [(_, headers, body, _)] = receiver.posts
    assert (headers["authorization"], json.loads(body)["data"]) == (f"Bearer {token}", "it is [redacted]")
    assert token not in repr(letter)
