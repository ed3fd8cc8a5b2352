"""`rigray show`: a run's timeline, and what a stuck run is waiting for."""

import re

import pytest

import rigray
from rigray.cli.main import main
from rigray.testing import Call, Fault, Say, ScriptedServer
from tests.observe.shop import PRICE, count, stock
from tests.support import wait_until


@pytest.fixture
def show(capsys):
    def show(run):
        assert main(["show", run.id]) == 0
        return capsys.readouterr().out

    return show


def echo(value):
    return value


def waits(app, run):
    return [wait.kind for wait in app.waiting(run.id)]


def test_the_timeline_has_tries_calls_transitions_tokens_and_cost(local, show):
    answers = [Fault(503), Say("", [Call("stock", {"product": "tea"})], usage=(10, 5)), Say("3", usage=(20, 5))]
    with ScriptedServer(*answers) as server:
        inner = rigray.TopologyGraph("inner", models={"default": server.model(price=PRICE)}, tools=[stock])
        inner.add_node("clerk", type="agent", tools=["stock"], retry_delay=0)
        run = local(rigray.TopologyGraph("shop").add_node("desk", inner)).submit("Any tea?")
        run.result()
    text = show(run)
    order = ["desk", "child", "clerk +succeeded", "try 1 +failed", "model default +ok.* 15 +0.020000 +calls stock"]
    order += ["tool stock +ok", 'model default +ok.* 25 +0.030000 +"3"', "used: 40 tokens, cost 0.050000"]
    assert re.search(".*".join(order), text, re.S)
    assert " -> " in text


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"pool": 1}, "slot", "1 of 1 are taken"),
        ({"lock": "till"}, "lock", 'the lock "till", which step hold of run'),
        ({"rate_limit": "1/h"}, "rate", "1 in 3600 s"),
    ],
)
def test_a_queued_step_says_what_holds_it_back(local, show, tally, options, kind, words):
    async def hold(value):
        await tally.gate()

    app = local(rigray.TopologyGraph("slow").add_node("hold", hold, **options))
    first, second = app.submit(1), app.submit(2)
    assert (waits(app, first), waits(app, second)) == (["running"], [kind])
    assert words in show(second)


def test_a_step_that_waits_for_a_tools_rate_says_so(local):
    tools = {"stock": {"call": stock, "rate_limit": "1/h"}}
    app = local(rigray.TopologyGraph("counter", tools=tools).add_node("count", count, tools=["stock"]))
    app.run("tea")
    run = app.submit("tea")
    wait_until(lambda: waits(app, run) == ["rate"])
    assert "tool:stock" in app.waiting(run.id)[0].reason


def test_a_retry_a_child_a_question_and_a_session_are_shown_even_with_the_deployment_down(local, show):
    def broken(value):
        raise ValueError("not now")

    graph = rigray.TopologyGraph("desk")
    graph.add_node("broken", broken, retries=1, retry_delay="1h")
    graph.add_node("inner", rigray.TopologyGraph("inner").add_node("ask", type="human", prompt="Go \x1b[2Jon?"))
    app = local(graph)
    first, second = app.submit(session="chat"), app.submit(session="chat")
    wait_until(lambda: first.status == "parked")
    assert (sorted(waits(app, first)), waits(app, second)) == (["child", "question", "retry"], ["session"])
    app.shutdown()
    text = show(first)
    assert all(words in text for words in ("its try number 2", "the child run", 'from node "inner.ask": Go \\x1b'))
    assert "earlier runs of its session" in show(second)
