"""Webhooks: who may post, what a body may be, and which posts are one event."""

import base64
import contextlib
import datetime
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from standardwebhooks import Webhook

import rigray
from rigray.events.model import Undecodable, read_message
from rigray.journal.database import open_database
from tests.events.served import HOOK, graph_of
from tests.support import wait_until

SECRET = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes....").decode()
CLOUD = {"specversion": "1.0", "id": "c-1", "source": "/shop", "type": "order.paid"}
WHOLE_EVENT = [{"input": "{{ event }}"}]


async def echo(value):
    return value


def signed(body, id="msg-1", age_s=0, secret=SECRET):
    at = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=age_s)
    signature = Webhook(secret).sign(id, at, body)
    return {"webhook-id": id, "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}


def test_a_post_is_one_run_with_three_signals(serve_on_both):
    served = serve_on_both(graph_of(echo))
    status, reply = served.post({"order": 1})
    assert (status, reply["status"]) == (202, "accepted")
    assert served.app.get_run(reply["run_id"]).result() == {"order": 1}
    event = served.app.event(reply["id"])
    assert (event.status, event.attempts, event.source) == ("confirmed", 1, "/hook")
    assert event.received <= event.acted <= event.confirmed


def test_only_a_listed_token_is_let_in_and_none_is_stored(serve, monkeypatch):
    variable, literal = uuid.uuid4().hex, uuid.uuid4().hex
    monkeypatch.setenv("HOOK_TOKEN", variable)
    served = serve(graph_of(echo, sources=[{**HOOK, "tokens": ["${HOOK_TOKEN}", literal]}], idempotency={"key": "$"}))
    for wrong in ("", "Bearer", f"Bearer {variable[:-1]}", f"Basic {variable}", "Bearer é", "Bearer ${HOOK_TOKEN}"):
        status, reply = served.post(1, {"authorization": wrong} if wrong else {})
        assert (status, reply["error"]["code"]) == (401, "unauthorized")
    assert served.app.events() == []
    served.send(variable, {"authorization": f"Bearer {variable}"})
    served.send(2, {"authorization": f"bearer {literal}"})
    assert served.confirmed(2) == ["[redacted]", 2]
    stored = b"".join(file.read_bytes() for file in Path(".rigray").glob("orders.db*"))
    assert (variable.encode() in stored, literal.encode() in stored) == (False, False)


def test_a_signature_must_be_fresh_and_of_this_very_body(serve):
    served = serve(graph_of(echo, sources=[{**HOOK, "secret": SECRET}]))
    body = b'{"order": 1}'
    wrong = [{}, signed(b"{}"), signed(body, age_s=3600), signed(body, secret="whsec_b3RoZXI=")]
    wrong += [signed(body) | {name: "é,"} for name in signed(body)]
    assert [served.post(body, headers)[0] for headers in wrong] == [401] * len(wrong)
    first = served.send(body, signed(body))
    assert served.send(body, signed(body)) == first
    assert served.send(body, signed(body, id="msg-2")) != first
    assert served.confirmed(2) == [{"order": 1}] * 2


def test_a_secret_that_is_not_base64_fails_the_serve(local):
    app = local(graph_of(echo, sources=[{**HOOK, "secret": "a"}]))
    with pytest.raises(rigray.BadInput, match="must be base64"):
        app.serve(port=0)


def test_twenty_simultaneous_posts_with_one_key_and_one_after_a_restart_give_one_run(serve_on_both, tally):
    async def work(order):
        tally.add("work")

    served = serve_on_both(graph_of(work, idempotency={"key": "$.order.id"}))
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda n: served.post({"order": {"id": 7}, "try": n})[1], range(20)))
    assert sorted(reply["status"] for reply in replies) == ["accepted"] + ["duplicate"] * 19
    served.wait(replies[0]["id"])
    served.restart()
    replies.append(served.post({"order": {"id": "7"}})[1])
    assert {reply["run_id"] for reply in replies} == {run.id for run in served.app.runs()}
    assert (len(served.app.runs()), tally.marks()) == (1, ["work"])


def test_equal_bodies_without_a_key_are_different_events(serve):
    served = serve(graph_of(echo))
    assert served.send({"id": 1}) != served.send({"id": 1})
    assert served.send(1, {"idempotency-key": "k"}) == served.send(1, {"idempotency-key": "k"})
    assert served.confirmed(3) == [{"id": 1}, {"id": 1}, 1]


def test_a_source_with_its_own_key_shares_none_with_the_others(serve):
    own = {"type": "webhook", "path": "/own", "idempotency": {"key": "$.n"}}
    free = {"type": "webhook", "path": "/free", "idempotency": {"key": None}}
    served = serve(graph_of(echo, sources=[HOOK, {**HOOK, "path": "/b"}, own, free], idempotency={"key": "$.n"}))
    ids = [served.send({"n": 1}, path=path) for path in ("/hook", "/b", "/own", "/own")]
    assert ids[0] == ids[1] != ids[2] == ids[3]
    assert served.output(served.send("no key", path="/free")) == "no key"


def test_a_post_that_is_sent_again_is_known_by_its_senders_own_header(serve):
    served = serve(graph_of(echo))
    for name in ("Idempotency-Key", "X-Idempotency-Key", "Svix-Id", "X-GitHub-Delivery", "X-Shopify-Webhook-Id"):
        assert served.send(1, {name: name}) == served.send(1, {name: name}) != served.send(1, {name: f"{name} 2"})


def test_a_message_may_take_16_mib_and_be_nested_200_deep():
    for fits, breaks, said in [
        (b'"%s"' % (b"x" * (2**24 - 2)), b" " * 2**24 + b"1", "16 MiB"),
        (b'{"a":' * 200 + b"1" + b"}" * 200, b'{"a":' * 201 + b"1" + b"}" * 201, "200 deep"),
    ]:
        assert read_message(fits, {}) == (json.loads(fits), None)
        with pytest.raises(Undecodable, match=said):
            read_message(breaks, {})


def test_an_event_that_the_store_refuses_is_a_dead_letter_and_others_go_on(serve_on_both, store):
    served = serve_on_both(graph_of(echo, sources=[{**HOOK, "ordering": {"key": "$.n"}}, {**HOOK, "path": "/other"}]))
    with contextlib.closing(open_database(store, "orders")) as other:
        other.execute("ALTER TABLE inbox ADD COLUMN extra INTEGER CHECK (ordering IS NULL)")
    assert served.post({"n": 1})[1]["status"] == "dead"
    assert [(letter.cause.code, letter.body) for letter in served.letters()] == [("unstorable", b'{"n":1}')]
    assert served.output(served.send(2, path="/other")) == 2


def test_bad_bodies_are_refused_with_their_cause_and_leave_nothing(serve):
    served = serve(graph_of(echo, sources=[{**HOOK, "max_body": 5000}], idempotency={"key": "$.id"}))
    structured = {"content-type": "application/cloudevents+json"}
    for body, headers, status, said in [
        (b"", {}, 400, "is empty"),
        (b'{"id": ', {}, 400, "not JSON"),
        (b'{"id": "\xff"}', {}, 400, "not JSON"),
        (b'{"id": "\\ud800"}', {}, 400, "not JSON"),
        (b'{"id": 1, "n": NaN}', {}, 400, "not JSON"),
        (b'{"id": 1, "n": 1e999}', {}, 400, "not JSON"),
        (b'{"id": 1, "n": ' + b"[" * 300 + b"]" * 300 + b"}", {}, 400, "nested"),
        (b"\xff", {"content-type": "text/plain; charset=nonesuch"}, 400, "charset"),
        ({"other": 1}, {}, 400, "no idempotency key at $.id"),
        ({"id": None}, {}, 400, "no idempotency key"),
        ('{"id": 1}', {}, 400, "no idempotency key"),
        ({"id": {"a": 1}}, {}, 400, "must be a number or"),
        ({"id": "k" * 1001}, {}, 400, "must be a number or"),
        ([], structured, 400, "JSON object"),
        ({**CLOUD, "type": 5}, structured, 400, '"type"'),
        ({**CLOUD, "time": "noon"}, structured, 400, "time"),
        ({**CLOUD, "data_base64": "!"}, structured, 400, "base64"),
        ([CLOUD], {"content-type": "application/cloudevents-batch+json"}, 400, "batch"),
        ({"id": 1, "pad": "x" * 5000}, {}, 413, "5,000"),
    ]:
        answer = served.post(body, headers)
        assert (answer[0], said in answer[1]["error"]["message"]) == (status, True), (body, answer)
    assert (served.app.events(), served.app.dead_letters()) == ([], [])


def test_bodies_as_senders_really_write_them_give_the_same_payload(serve):
    served = serve(graph_of(echo))
    text = '{"name": "库存", "big": 123456789012345678901234567890}\r\n'
    for body, content_type in [
        (text.encode(), "application/json"),
        (text.encode("utf-8-sig"), "application/json; charset=utf-8"),
        (text.encode("utf-16"), "application/json"),
        (text.encode(), "text/plain"),
        (text.encode(), "application/x-www-form-urlencoded"),  # as `curl -d` calls it
    ]:
        assert served.output(served.send(body, {"content-type": content_type})) == json.loads(text)
    assert (
        served.output(served.send("café".encode("latin-1"), {"content-type": "text/plain; charset=latin-1"})) == "café"
    )
    assert served.output(served.send(b"12", {"content-type": "text/plain"})) == "12"


def test_cloudevents_in_either_mode_are_the_same_event(serve):
    served = serve(graph_of(echo, rules=WHOLE_EVENT))
    attributes = {**CLOUD, "time": "2030-01-31T09:30:00+01:00", "subject": "a b"}
    binary = {f"ce-{name}": text.replace(" ", "%20") for name, text in attributes.items()}
    id = served.send({"total": 5}, binary)
    assert served.output(id) == {
        "id": "c-1",
        "type": "order.paid",
        "source": "/shop",
        "time": datetime.datetime(2030, 1, 31, 8, 30, tzinfo=datetime.UTC).timestamp(),
        "payload": {"total": 5},
        "attributes": {"specversion": "1.0", "subject": "a b"},
    }
    structured = {"content-type": "application/cloudevents+json"}
    assert served.send({**attributes, "data": {"total": 5}}, structured) == id
    other = served.send({**attributes, "source": "/mall", "data_base64": base64.b64encode(b"[6]").decode()})
    assert served.output(other)["payload"] == [6]


def test_a_live_edit_moves_a_webhook_and_changes_its_token(serve):
    served = serve(graph_of(echo, sources=[{**HOOK, "tokens": "first-token-1"}]))
    served.app.apply(graph_of(echo, sources=[{**HOOK, "path": "/new", "tokens": "second-token-2"}]))
    wait_until(lambda: served.post(1, {"authorization": "Bearer second-token-2"}, "/new")[0] == 202)
    assert served.post(2, {"authorization": "Bearer first-token-1"}, "/new")[0] == 401
    assert served.post(3)[0] == 404
    assert served.confirmed(1) == [1]
