"""The audit trail: what it holds, how it is filtered and ranked, and the alerts that come of it."""

import asyncio
import getpass
import json
import time
import urllib.request

import pytest

import rigray
from rigray.cli.main import main
from rigray.journal import audit
from rigray.runtime import alerts
from rigray.testing import Endless, ScriptedServer
from tests.events.served import receiver  # noqa: F401
from tests.observe.shop import COST, REPLY, count, counter, shop
from tests.support import wait_until


def brief(entries):
    return [(entry.kind, entry.who, entry.target, entry.outcome) for entry in entries]


def fail(app, value):
    with pytest.raises(rigray.RunFailed) as raised:
        app.run(value)
    return raised.value.run_id


async def stray(value, ctx: rigray.Context):
    await (ctx.tool("stock", product="tea") if value == "tool" else ctx.call("nobody"))


def test_calls_are_listed_filtered_paged_and_ranked(local, store, monkeypatch):
    monkeypatch.setattr(audit, "_STRETCH", 2)
    with ScriptedServer(REPLY, REPLY, "coal") as server:
        app = local(shop(server), store=store)
        began = time.time()
        app.run(1), app.run(2)
        assert [(s.name, s.calls, s.tokens) for s in app.costs("node")] == [("read", 2, 30), ("count", 2, 0)]
        assert [(s.name, s.cost) for s in app.costs("model")] == [("default", pytest.approx(2 * COST))]
        failed = fail(app, 3)
    everything = app.audit()
    assert [entry.kind for entry in everything] == ["tool", "model"] * 3 + ["edit"]
    assert brief(app.audit(run=failed)) == [
        ("tool", "count", "stock", "tool_error"),
        ("model", "read", "default", "ok"),
    ]
    first = everything[-2]
    assert (first.tokens, first.input_tokens, first.output_tokens, first.revision) == (15, 10, 5, 1)
    assert began < first.time - first.elapsed_s < first.time < time.time()
    assert [entry.detail for entry in app.audit(outcome="failed")] == ['tool "stock": LookupError: no coal']
    assert app.audit(limit=3) + app.audit(before=everything[2].id) == everything
    assert (app.audit(since="1h"), app.audit(until=began)) == (everything, everything[-1:])
    assert [(s.name, s.calls, s.errors) for s in app.costs("tool")] == [("stock", 3, 1)]
    assert [(s.name, s.calls) for s in app.costs("topology")] == [("shop", 6)]


def test_answers_and_edits_say_who_made_them_and_a_resumed_step_repeats_no_entry(local):
    async def ask(value, ctx: rigray.Context):
        await count("tea", ctx)
        return await ctx.ask("Go on?")

    app = local(counter().swap("count", ask))
    run = app.submit()
    wait_until(lambda: run.status == "parked")
    app.answer(app.pending()[0].id, "yes")
    assert run.result() == "yes"
    app.swap("count", count, reason="no more questions")
    edit, answer, call, deploy = app.audit()
    assert (edit.target, edit.detail, edit.revision) == ("swap count", "no more questions", 2)
    assert (answer.kind, answer.detail, answer.run, call.kind) == ("answer", '"yes"', run.id, "tool")
    assert answer.who == edit.who == deploy.who
    assert answer.who.startswith(f"{getpass.getuser()}@")
    app.shutdown()
    assert local(counter().swap("count", count)).audit()[-4:] == [edit, answer, call, deploy]


def test_an_answer_over_http_is_recorded_with_its_address(local):
    app = local(rigray.TopologyGraph("desk").add_node("ask", type="human", prompt="Go on?"))
    server = app.serve(port=0)
    app.submit()
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}
    url = f"{server.url}/v1/questions/{wait_until(app.pending)[0].id}/answer"
    urllib.request.urlopen(urllib.request.Request(url, b'{"value": "yes", "by": "kim"}', headers)).close()
    with urllib.request.urlopen(urllib.request.Request(f"{server.url}/v1/audit?kind=answer", None, headers)) as reply:
        assert [entry["who"] for entry in json.load(reply)] == ['token@127.0.0.1 (says "kim")']
    with rigray.connect(server.url) as remote:
        assert (remote.audit(who="nobody"), remote.audit(), remote.costs()) == ([], app.audit(), [])


def test_a_call_that_is_cut_short_or_ends_unclearly_is_there_too(local):
    def pay():
        raise TimeoutError

    async def buy(value, ctx: rigray.Context):
        await (ctx.once(pay) if value == "pay" else ctx.llm("Think"))

    with ScriptedServer(Endless()) as server:
        app = local(rigray.TopologyGraph("cut", models={"default": server.model()}).add_node("buy", buy))
        run = app.submit("think")
        wait_until(lambda: server.requests)
        run.cancel()
        wait_until(lambda: run.status == "cancelled")
    run = app.submit("pay")
    app.answer(wait_until(app.pending)[0].id, "paid")
    run.result()
    assert [(e.kind, e.outcome) for e in app.audit(node="buy")] == [
        ("answer", "ok"),
        ("once", "outcome_unknown"),
        ("model", "stopped"),
    ]


def test_a_refused_call_does_not_make_a_once_step_safe_to_repeat(local, tally):
    async def charge(value, ctx: rigray.Context):
        tally.add("charged")
        with pytest.raises(rigray.ToolFailed):
            await stray("tool", ctx)
        await asyncio.Event().wait()

    app = local(rigray.TopologyGraph("till").add_node("charge", charge, effect="once", timeout=0.5, retries=1))
    app.submit()
    assert wait_until(lambda: app.pending() or tally.count("charged") > 1)[0].kind == "outcome"


def test_an_included_topology_and_a_shadow_are_charged_by_name(local):
    graph = rigray.TopologyGraph("mall")
    with ScriptedServer(default=REPLY) as server:
        graph.add_node("corner", shop(server))
        app = local(graph)
        app.run(1)
        assert [(s.name, s.tokens) for s in app.costs("topology")] == [("mall.corner", 15)]
        app = local(shop(server))
        app.shadow("read", patch={"temperature": 1})
        app.run(1)
        [entry] = wait_until(lambda: app.audit(who="read (shadow)"))
        assert (entry.tokens, entry.run) == (15, app.runs()[0].id)


def test_the_command_reads_a_store_and_refuses_bad_filters(local, capsys):
    with ScriptedServer(default=REPLY) as server:
        for name in ("shop", "kiosk"):
            with local(shop(server, name)) as app:
                app.map(range(len(name)), progress=False)
    assert main(["audit", "--by", "topology", "--json"]) == 0
    assert [(s["name"], s["tokens"]) for s in json.loads(capsys.readouterr().out)] == [("kiosk", 75), ("shop", 60)]
    assert main(["audit", "-n", "shop", "--kind", "tool", "--since", "2020-01-01"]) == 0
    assert capsys.readouterr().out.count("stock") == 4
    for option, given in [("--kind", "tools"), ("--since", "lately"), ("--limit", "0"), ("--run", "nothing")]:
        assert main(["audit", "-n", "shop", option, given]) == 2
        assert given in capsys.readouterr().err


def test_each_kind_of_alert_reaches_the_log_and_the_sink_that_asks(local, receiver, caplog):
    sinks = [
        {"name": "pager", "type": "webhook", "url": receiver.url, "types": ["rigray.alert.*"]},
        {"name": "all", "type": "webhook", "url": receiver.url},
    ]
    app = local(counter(events={"sinks": sinks}))
    app.serve(port=0)
    fail(app, "coal"), fail(app, "coal"), app.run("tea"), fail(app, "coal"), fail(app, "coal")
    assert "tool_failing" not in caplog.text
    third = fail(app, "coal")
    app.swap("count", stray, patch={"tools": []})
    fail(app, "tool"), fail(app, "spoke")
    assert [entry.outcome for entry in app.audit(kind="refusal")] == ["call_refused", "tool_forbidden"]
    app.canary("count", patch={"timeout": 9}, weight=0.5)
    app.abort("count", reason="too slow")
    wait_until(lambda: len(receiver.taken()) >= 4)
    sent = {event["type"].removeprefix("rigray.alert."): event["data"] for event in receiver.taken()}
    assert (sorted(sent), len(receiver.taken())) == (sorted(alerts.KINDS), 4)
    assert (sent["tool_failing"]["subject"], sent["tool_failing"]["run_id"]) == ("stock", third)
    assert "too slow" in sent["rollout_aborted"]["message"]
    assert all(caplog.text.count(f"alert {kind}") == 1 for kind in alerts.KINDS)


def test_alerts_that_were_held_back_are_sent_as_one(local, caplog, monkeypatch):
    async def strays(value, ctx: rigray.Context):
        await asyncio.gather(*(stray("tool", ctx) for _ in range(4)), return_exceptions=True)

    monkeypatch.setattr(alerts, "QUIET_S", 0.1)
    local(rigray.TopologyGraph.chain("strays", strays)).run()
    wait_until(lambda: "(3 times in 0.1 s)" in caplog.text)
    assert caplog.text.count("alert call_refused") == 2
