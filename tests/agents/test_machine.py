import pytest

import rigray
from rigray.testing import Call
from tests.agents.shop import calls_of, failure_of, shop

TEA, UNKNOWN = Call("stock", {"product": "tea"}), Call("stock", {"product": "unknown"})
GOOD, BAD = {"ok": True, "reason": "fine"}, {"ok": False, "reason": "it has no unit"}


def path(app):
    return [f"{call.output['event']}>{call.output['to']}" for call in calls_of(app, "transition")]


def test_a_failed_tool_is_retried_then_replanned_and_a_rejected_answer_goes_back(local, model, tally):
    model.add("1. Look.", UNKNOWN, "1. Look for tea.", TEA, "3", BAD, "3 boxes", GOOD)
    contracts = {"stock": {"retries": 1, "retry_delay": 0}}
    app = local(shop(model, tally, contracts=contracts, plan="Be brief.", verify="It names a unit."))
    assert app.run("Is there tea?") == "3 boxes"
    assert tally.marks() == ["stock unknown", "stock unknown", "stock tea"]
    assert path(app) == [
        *["planned>execute", "tool_failed>plan", "planned>execute", "tools_used>execute"],
        *["answered>verify", "rejected>execute", "answered>verify", "passed>converge"],
    ]
    assert all(call.output["elapsed_s"] > 0 for call in calls_of(app, "transition"))
    plan, act, replan, _, _, check, again, _ = model.requests
    assert plan.tools == check.tools == []
    assert all(words in plan.prompt for words in ("Is there tea?", "Count what is left", "Be brief."))
    assert "1. Look." in act.text
    assert "no such product" in replan.prompt
    assert all(words in check.prompt for words in ("Is there tea?", '"result": "3"', "It names a unit."))
    assert "it has no unit" in again.prompt


def test_a_second_rejection_fails_with_the_reason(local, model, tally):
    model.add("3", BAD, "three", BAD)
    app = local(shop(model, tally, verify=True))
    error = failure_of(app)
    assert (error.code, path(app)[-1]) == ("agent_rejected", "rejected>fail")
    assert "did not pass verification: it has no unit" in str(error)


def test_transitions_can_be_set(local, model, tally):
    model.add("plan a", "3", BAD, "plan b", "three", BAD, "plan c", UNKNOWN)
    transitions = {"rejected": {"to": "plan", "max": 1, "then": "converge"}, "tool_failed": "fail"}
    app = local(shop(model, tally, plan=True, verify=True, transitions=transitions))
    assert app.run("Go") == "three"
    assert "it has no unit" in model.requests[3].prompt
    assert "no such product" in str(failure_of(app))
    assert path(app) == ["planned>execute", "tool_failed>fail"]


def test_hooks_are_called_on_entering_each_state_and_are_hidden_from_the_model(local, model, tally):
    def watch(state: str, event: str, reason: str | None, answer):
        tally.add(f"{state} {event} {answer} {reason}")

    model.add("a plan", "3", GOOD, "a plan", Call("watch"))
    states = ("plan", "execute", "verify", "converge", "fail")
    graph = shop(model, tally, plan=True, verify=True, hooks=dict.fromkeys(states, "watch"))
    graph.add_node("watch", watch)
    graph.add_call("clerk", "watch")
    app = local(graph)
    app.run("Go")
    assert tally.marks() == [
        *["plan start None None", "execute planned None None"],
        *["verify answered 3 None", "converge passed 3 None"],
    ]
    assert model.requests[1].tools == ["stock", "order"]
    assert failure_of(app).code == "tool_forbidden"
    assert tally.marks()[-1].startswith('fail stopped None node "clerk" may not call the tool "watch"')


def test_a_node_can_verify(local, model, tally):
    def audit(answer: str, calls: list):
        if answer == "odd":
            return "yes"
        return {"ok": answer == calls[0]["result"], "reason": "the tool said otherwise"}

    model.add(TEA, "500", "3", "odd")
    graph = shop(model, tally, verify={"node": "audit"})
    graph.add_node("audit", audit)
    graph.add_call("clerk", "audit")
    app = local(graph)
    assert app.run("Go") == "3"
    assert "the tool said otherwise" in model.requests[2].prompt
    assert "has to give true, false or {ok, reason}" in str(failure_of(app))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"must_call": ["stok"]}, 'must call "stok".*Did you mean "stock"'),
        ({"hooks": {"execute": "log"}}, 'names "log" under hooks, but has no call edge'),
        ({"handoffs": {"log": "string"}}, 'names "log" under handoffs'),
        ({"hooks": {"plan": "log"}}, "set plan: true"),
        ({"transitions": {"tool_failed": "converge"}}, '"tool_failed" can lead to plan or execute or fail'),
        ({"transitions": {"rejected": "plan"}}, "set plan: true"),
        ({"verify": {"nod": "log"}}, r"\A[^\n]*verify: write true, the criteria as text, or \{node: ID\}\Z"),
        ({"max_turns": 1001}, "max_turns"),
    ],
)
def test_a_wrong_agent_is_refused_at_load(local, model, tally, keys, message):
    with pytest.raises(rigray.InvalidTopology, match=message):
        local(shop(model, tally, **keys))
