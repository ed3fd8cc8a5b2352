"""Who may call a tool and when: permissions, prerequisites, approval, and what is shown of a call."""

import logging

import pytest

import rigray
from rigray.cli.main import main
from tests.support import wait_until
from tests.tools.servers import counting, failure, step_graph, tool_graph


def test_a_node_has_no_tools_by_default_and_a_refusal_is_recorded_and_logged(local, tally, caplog):
    async def step(ctx):
        return await ctx.tool("act", n=1)

    app = local(rigray.TopologyGraph("none", tools=[counting(tally)]).add_node("step", step))
    with caplog.at_level(logging.WARNING):
        error = failure(app)
    (call,) = app.get_run(error.run_id).steps()[0].calls
    assert (error.code, call.target, call.error.code, tally.marks()) == ("tool_forbidden", "act", "tool_forbidden", [])
    assert 'node "step" may not call the tool "act"' in caplog.text


def test_a_group_permits_its_members_and_no_others(local, tally):
    async def step(value, ctx):
        return await ctx.tool(value)

    act = counting(tally)
    tools = {"a": {"call": act, "groups": ["read"]}, "b": {"call": act, "groups": ["write"]}}
    app = local(step_graph(step, tools, ["read"]))
    assert (app.run("a"), failure(app, "b").code, failure(app, "read").code) == (1, "tool_forbidden", "tool_forbidden")


def test_functions_can_stand_for_the_names_of_tools(local, tally):
    assert local(rigray.TopologyGraph("short").add_node("use", type="tool", tool=counting(tally))).run({"n": 1}) == 1


def test_a_required_tool_has_to_succeed_first(local, tally):
    async def step(value, ctx):
        return [await ctx.tool(name) for name in value]

    act = counting(tally)
    app = local(step_graph(step, {"check": act, "pay": {"call": act, "requires": ["check"]}}))
    assert (app.run(["check", "pay"]), failure(app, ["pay"]).code, tally.count("call")) == ([1, 2], "tool_too_early", 2)


def test_a_tool_node_on_every_path_meets_a_requirement(local, tally):
    act = counting(tally)
    graph = rigray.TopologyGraph("pay", tools={"check": act, "pay": {"call": act, "requires": ["check"]}})
    graph.add_node("a", type="tool", tool="check").add_node("b", type="tool", tool="pay", input={})
    assert local(graph.add_edge("a", "b")).run(None) == 2
    for broken in (graph.copy().add_edge("start", "b"), graph.copy()):
        broken.node("a")["on_error"] = "fail" if ("start", "b") in broken.edges else "continue"
        with pytest.raises(rigray.InvalidTopology, match='requires "check" to have run'):
            broken.validate()


def test_a_call_waits_for_approval_across_a_restart(local, tally):
    graph = tool_graph({"call": counting(tally), "approval": "input.n > 100"})
    app = local(graph)
    assert app.run({"n": 1}) == 1
    approved, declined = app.submit({"n": 101}), app.submit({"n": 102})
    wait_until(lambda: len(app.pending()) == 2)
    app.shutdown()
    app = local(graph)
    questions = {question.run_id: question for question in app.pending()}
    assert ('"it" with {"n":101}' in questions[approved.id].prompt, tally.count("call")) == (True, 1)
    with pytest.raises(rigray.BadInput):
        app.answer(questions[declined.id].id, "no")
    app.answer(questions[declined.id].id, False)
    app.answer(questions[approved.id].id, True)
    with pytest.raises(rigray.RunFailed, match="declined"):
        app.get_run(declined.id).result()
    assert (app.get_run(approved.id).result(), tally.count("call")) == (2, 2)


def test_a_call_that_nobody_approves_in_time_is_not_made(local, tally):
    app = local(tool_graph({"call": counting(tally), "approval": "input.n > 100", "approval_deadline": "20ms"}))
    assert (failure(app, {}).code, tally.marks()) == ("tool_not_approved", [])


def test_sensitive_values_are_masked_in_errors_and_questions(local):
    def notify(contact: str, loud: bool) -> None:
        raise ValueError(f"cannot reach {contact!r}")

    secret = "kim\\o'neil@example.org"
    app = local(tool_graph({"call": notify, "sensitive": ["contact"], "approval": "input.loud"}))
    raised = failure(app, {"contact": secret, "loud": False})
    misfit = failure(app, {"contact": [secret * 20], "loud": False})
    app.submit({"contact": secret, "loud": True})
    shown = [str(raised), str(misfit), wait_until(app.pending)[0].prompt]
    assert all("[redacted]" in text and "neil" not in text for text in shown), shown


@pytest.mark.parametrize("effect", ["once", "idempotent"])
def test_a_shadow_makes_no_call_that_has_an_effect(local, tally, effect):
    async def stable(value):
        await tally.gate()

    async def candidate(value, ctx):
        try:
            await ctx.tool("act")
        except rigray.StepError as error:
            tally.add(error.code)

    app = local(step_graph(stable, {"act": {"call": counting(tally), "effect": effect}}, effect="none"))
    app.shadow("step", candidate)
    tally.open()
    app.run(None)
    assert wait_until(tally.marks) == ["call_refused"]


def test_a_function_stands_for_its_tool(local):
    def double(n: int) -> int:
        return 2 * n

    async def step(n, ctx):
        return await ctx.tool(double, n=n)

    assert local(rigray.TopologyGraph("t").add_node("step", step, tools=[double])).run(2) == 4


def test_a_sensitive_argument_is_masked_in_the_runs_input_while_its_approval_is_pending(local, capsys):
    entry = {"call": lambda card: "paid", "sensitive": ["card"], "approval": True}
    app = local(tool_graph(entry, input={"card": "{{ input.number }}"}))
    run = app.submit({"number": "4111-2222-3333"})
    wait_until(app.pending)
    assert main(["show", run.id, "--json"]) == 0
    shown = capsys.readouterr().out
    assert ('"number"' in shown, "4111-2222" in shown) == (True, False)
