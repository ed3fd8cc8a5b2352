"""Rules: which events start what, and with which input. And mistakes in an `events` section."""

import asyncio
import json
import textwrap
import time
from pathlib import Path

import pytest

import rigray
from rigray.events import routing, runner
from tests.events.served import HOOK, Served, graph_of, publish, topic_on
from tests.support import cli, wait_until

DESK = """
id: desk
nodes:
  - { id: refund, type: template, template: "refund {{ input }}" }
  - { id: ship, type: template, template: "ship {{ input }}" }
  - { id: log, type: template, template: "{{ value }}" }
edges:
  - { from: refund, to: log }
  - { from: ship, to: log }
events:
  sources:
    - { type: webhook, path: /hook }
    - { type: webhook, path: /returns, name: returns, eventType: order.returned }
  rules:
    - { source: returns, node: refund, input: "{{ event.type }}" }
    - { type: "order.*", condition: payload.total < 0, node: refund, input: "{{ payload.total }}" }
    - { type: [order.paid], node: ship, input: { to: "{{ payload.name }}" } }
    - { type: gift, call: "desk_rules:gift" }
"""
DESK_RULES = """
import rigray

@rigray.on_event(node="ship")
def gift(event):
    return event.payload["name"].upper()
"""


async def echo(value):
    return value


def test_the_first_matching_rule_picks_the_entry_node_and_shapes_the_input(deploy):
    Path("desk.yaml").write_text(DESK)
    Path("desk_rules.py").write_text(DESK_RULES)
    served = Served(deploy, "desk.yaml")
    for path, payload, output in [
        ("/returns", {"type": "order.paid"}, "refund order.returned"),
        ("/hook", {"type": "order.paid", "total": -5}, "refund -5"),
        ("/hook", {"type": "order.paid", "total": 5, "name": "{{ 7 * 7 }}"}, 'ship {"to": "{{ 7 * 7 }}"}'),
        ("/hook", {"type": "gift", "name": "ada"}, "ship ADA"),
    ]:
        assert json.loads(served.output(served.send(payload, path=path))) == {output.split()[0]: output}
    assert served.post({"type": "user.joined"})[1]["status"] == "ignored"
    assert len(served.app.runs()) == 4


def test_a_decorated_function_reshapes_an_event_or_leaves_it_to_later_rules(serve):
    @rigray.on_event("order.*", condition="payload.total > 0")
    def large(event: rigray.Event):
        return {"large": event.payload["total"]} if event.payload["total"] >= 100 else None

    @rigray.on_event
    async def others(event):
        return event.type

    served = serve(graph_of(echo, rules=[large, others]))
    for type, total in (("order.paid", 100), ("order.paid", 99), ("user.paid", 100)):
        served.send({"type": type, "total": total})
    assert served.confirmed(3) == [{"large": 100}, "order.paid", "user.paid"]


def test_an_ignored_event_does_not_take_the_key_of_one_that_matters(serve):
    served = serve(
        graph_of(echo, rules=[{"type": "paid", "input": "{{ payload.order }}"}], idempotency={"key": "$.order"})
    )
    assert served.post({"type": "viewed", "order": 7})[1]["status"] == "ignored"
    assert served.output(served.send({"type": "paid", "order": 7})) == 7


def test_an_event_on_which_a_rule_fails_is_kept_and_runs_once_the_rule_is_mended(serve_on_both):
    served = serve_on_both(graph_of(echo, rules=[{"input": "{{ payload.totl }}"}], idempotency={"key": "$.total"}))
    status, reply = served.post({"total": 5})
    [letter] = served.letters()
    assert (status, reply["status"], letter.kind, letter.body) == (202, "dead", "message", b'{"total": 5}')
    assert ("rule 1" in letter.cause.message, "totl" in letter.cause.message) == (True, True)
    served.app.redrive(letter.id)
    assert served.letters()[0].time > letter.time
    served.restart(graph_of(echo, rules=[{"input": "{{ payload.total }}"}], idempotency={"key": "$.total"}))
    served.app.redrive(letter.id)
    assert served.confirmed(1) == [5]
    assert (served.send({"total": 5}), served.app.dead_letters()) == (letter.id, [])


def test_what_is_redriven_or_published_after_an_edit_meets_its_rules_however_slowly_they_load(
    serve, redis_server, monkeypatch
):
    def mended(event):
        return event.payload["total"]

    def slowly(*given, load=runner.load_bundle, **options):
        time.sleep(0.5)
        return load(*given, **options)

    sources = [HOOK, topic := topic_on(redis_server)]
    served = serve(graph_of(echo, sources=sources, rules=[{"input": "{{ payload.totl }}"}]))
    id = served.send({"total": 5})
    monkeypatch.setattr(runner, "load_bundle", slowly)
    served.app.apply(graph_of(echo, sources=sources, rules=[mended]))
    served.app.redrive(id)
    publish(topic, [b'{"total": 6}'])
    wait_until(lambda: len(served.app.events()) == 2)
    assert served.app.dead_letters() == []
    assert sorted(served.confirmed(2)) == [5, 6]


def test_a_rule_that_hangs_or_returns_no_data_makes_a_dead_letter(serve, monkeypatch):
    async def rule(event):
        return await asyncio.sleep(3600) if event.payload == "hang" else object()

    monkeypatch.setattr(routing, "RULE_TIMEOUT_S", 0.05)
    served = serve(graph_of(echo, rules=[rule]))
    served.send("hang")
    served.send("object")
    hung, unstorable = served.letters(2)
    assert "did not return within" in hung.cause.message
    assert "not JSON data" in unstorable.cause.message


def test_a_rule_hands_events_to_another_deployment_and_waits_for_it(deploy, tally):
    async def bill(order):
        tally.add(order)

    rules = [{"deployment": "billing", "input": "{{ payload.n }}"}]
    served = Served(deploy, graph_of(echo, rules=rules, ordering={"key": "$.user"}))
    ids = [served.send({"user": "a", "n": n}) for n in range(5)]
    assert [served.app.event(id).confirmed for id in ids] == [None] * 5
    billing = deploy(rigray.TopologyGraph.chain("billing", bill))
    wait_until(lambda: len(billing.events("confirmed")) == 5 and served.app.event(ids[-1]).confirmed)
    assert (tally.marks(), served.app.runs()) == (list("01234"), [])


def test_an_event_that_is_handed_to_another_deployment_keeps_its_trace(local, serve):
    def trace_of(ctx: rigray.Context):
        return ctx.trace

    billing = local(rigray.TopologyGraph.chain("billing", trace_of))
    served = serve(graph_of(echo, rules=[{"deployment": "billing"}]))
    served.send({}, {"traceparent": f"00-{'a1' * 16}-{'b2' * 8}-01"})
    [event] = wait_until(lambda: billing.events("confirmed"))
    assert "a1" * 16 in str(billing.get_run(event.run_id).result())


@pytest.mark.parametrize(
    ("events", "said"),
    [
        ("sources: [{type: webhok, path: /a}]", 'Did you mean "webhook"'),
        ("sources: [{path: /a}]", 'needs a "type"'),
        ("sources: [{type: webhook, path: /a, token: b}]", 'Did you mean "tokens"'),
        ("sources: [{type: webhook, path: /v1/a}]", "server's own"),
        ("sources: [{type: webhook, path: /a}, {type: webhook, path: /a/}]", "used twice"),
        ("sources: [{type: webhook, path: /a, tokens: []}]", "tokens"),
        ("sources: [{type: timer}]", '"every" or "cron"'),
        ("sources: [{type: timer, cron: '61 * * * *'}]", "not a cron schedule"),
        ("sources: [{type: timer, cron: '0 0 30 2 *'}]", "not a cron schedule"),
        ("sources: [{type: timer, cron: '0 9 * * *', timezone: Europe/Berlim}]", 'Did you mean "Europe/Berlin"'),
        ("sources: [{type: redis, url: localhost, stream: a}]", "redis://"),
        ("sources: [{type: redis, url: 'amqp://localhost', stream: a}]", "redis://"),
        ("sinks: [{type: webhook, name: a, url: 'ftp://a'}]", "http://"),
        ("idempotency: {key: event_id}", "not a JSONPath"),
        ("ordering: {key: '$.users[*]'}", "several values"),
        ("retry: {max_attempts: 0}", "max_attempts"),
        ("rules: [{node: second}]", "not an entry node"),
        ("rules: [{source: shop}]", 'the source "shop"'),
        ("rules: [{condition: paylod.total > 1}]", 'Did you mean "payload"'),
        ("rules: [{call: 'nowhere:rule'}]", "nowhere"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(events, said):
    text = f"""\
        id: desk
        nodes: [{{id: first, type: template, template: a}}, {{id: second, type: template, template: b}}]
        edges: [{{from: first, to: second}}]
        events:
          {events}
        """
    Path("desk.yaml").write_text(textwrap.dedent(text))
    with pytest.raises(rigray.InvalidTopology, match=r"desk\.yaml:[45]") as refused:
        rigray.load("desk.yaml").validate()
    assert said in str(refused.value)


def test_the_events_section_survives_being_written_out():
    Path("desk.yaml").write_text(DESK)
    Path("desk_rules.py").write_text(DESK_RULES)
    Path("again.yaml").write_text(rigray.load("desk.yaml").to_yaml())
    assert cli("validate", "again.yaml").returncode == 0
    assert rigray.load("again.yaml").to_yaml() == rigray.load("desk.yaml").to_yaml()
