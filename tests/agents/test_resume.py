import os
import signal
import threading

import pytest

import rigray
from rigray.testing import Call, Fault, Say
from tests.agents.shop import calls_of, shop
from tests.support import wait_until

TEA, RICE = Call("order", {"product": "tea"}), Call("order", {"product": "rice"})


def test_an_agent_killed_between_two_tool_calls_repeats_nothing_before_the_kill(on_ray, model, tally):
    model.add("a plan", TEA, Say(gate=threading.Event()), RICE, "ordered")
    app = on_ray(shop(model, tally, plan=True))
    run = app.submit("Order tea and rice.")
    wait_until(lambda: len(model.requests) == 3 and len(calls_of(app, "transition")) == 2)
    (actor,) = app.status().nodes["clerk"].versions[0].actors
    os.kill(actor.pid, signal.SIGKILL)
    assert run.result() == "ordered"
    assert tally.marks() == ["order tea", "order rice"]
    assert len(model.requests) == 5
    assert model.requests[3].body == model.requests[2].body
    assert [attempt.error and attempt.error.code for attempt in run.steps()[0].attempts] == ["actor_died", None]
    assert len(calls_of(app, "transition")) == 4


def test_a_pause_between_two_tool_calls_repeats_nothing_even_across_a_restart(local, model, tally):
    model.add(Call("stock", {"product": "unknown"}), Call("stock", {"product": "tea"}), TEA, RICE, "ordered")
    graph = shop(model, tally, contracts={"order": {"approval": 'input.product == "rice"'}})
    app = local(graph)
    run = app.submit("Go")
    wait_until(lambda: run.status == "parked")
    app.shutdown()
    app = local(graph)
    app.answer(app.pending()[0].id, True)
    assert app.get_run(run.id).result() == "ordered"
    assert tally.marks() == ["stock unknown", "stock tea", "order tea", "order rice"]
    assert len(model.requests) == len(calls_of(app, "transition")) == 5


def test_a_model_outage_repeats_no_call_not_even_one_that_had_failed(local, model, tally):
    def order(product: str) -> str:
        tally.add(f"order {product}")
        if product == "tea":
            raise LookupError("sold out")
        return "ordered"

    model.add(TEA, RICE, Fault(503), "rice instead")
    assert local(shop(model, tally, contracts={"order": {"call": order}})).run("Go") == "rice instead"
    assert tally.marks() == ["order tea", "order rice"]


def test_a_retry_makes_the_failed_call_again_and_no_other(local, model, tally):
    model.add(TEA, Call("stock", {"product": "remote"}), lambda request: tally.open("mended") or "500", "6")
    assert local(shop(model, tally, retries=1)).run("Go") == "6"
    assert tally.marks() == ["order tea", "stock remote", "stock remote"]


def test_an_unknown_outcome_is_never_absorbed(local, model, tally):
    model.add([Call("order", {"product": "slow"}), Call("stock", {"product": "tea"})], "ordered")
    contracts = {"order": {"timeout": "50ms", "on_error": "continue"}}
    app = local(shop(model, tally, contracts=contracts, on_error="continue", retries=2))
    run = app.submit("Go")
    with pytest.raises(rigray.OutcomeUnknown):
        run.result()
    assert len(model.requests) == 1
    app.answer(app.pending()[0].id, "order-7")
    assert run.result() == "ordered"
    assert model.requests[1].messages[-2]["content"] == "order-7"
    assert sorted(tally.marks()) == ["order slow", "stock tea"]
