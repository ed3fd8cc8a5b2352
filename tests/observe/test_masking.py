"""A marked value is masked wherever a run is shown, and reaches only the run's own caller."""

import msgspec
import pytest

import rigray
from tests.support import cli, wait_until

CONTACT = "kim@example.org"


def shown(data):
    return msgspec.json.encode(data).decode()


@rigray.tool(effect="none", sensitive=["contact"])
def look_up(name: str) -> dict:
    """Find a customer."""
    return {"contact": CONTACT, "city": "Oslo"}


async def find(name: str, ctx: rigray.Context) -> str:
    return (await ctx.tool("look_up", name=name))["contact"]


def bounce(address: str):
    raise ValueError(f"mail to {address} bounced")


def finding(name="shop"):
    graph = rigray.TopologyGraph(name, tools=[look_up])
    graph.add_node("find", find, tools=["look_up"])
    return graph


def test_the_caller_gets_the_value_and_the_history_does_not(local, store):
    app = local(finding(), store=store)
    run = app.submit("Kim")
    assert run.result() == CONTACT
    [step] = run.steps()
    assert step.calls[0].output == {"contact": "[redacted]", "city": "Oslo"}
    assert CONTACT not in shown(run.detail())


def test_a_node_without_a_context_has_its_tools_checked_and_their_marks_applied(local):
    graph = rigray.TopologyGraph("shop", tools=[look_up])
    run = local(graph.add_node("echo", lambda order: order, tools=["look_up"])).submit({"contact": CONTACT})
    assert run.result() == {"contact": CONTACT}
    assert CONTACT not in shown(run.detail())
    with pytest.raises(rigray.InvalidTopology, match="look_down"):
        graph.add_node("other", lambda order: order, tools=["look_down"]).validate()


def test_the_error_of_another_node_in_a_child_run_is_masked_everywhere(local):
    graph = finding()
    graph.add_node("mail", rigray.TopologyGraph.chain("mail", bounce))
    graph.add_edge("find", "mail")
    app = local(graph)
    run = app.submit("Kim", session=CONTACT)
    with pytest.raises(rigray.RunFailed, match=r"mail to \[redacted\] bounced") as raised:
        run.result()
    child = app.get_run(run.steps()[1].calls[0].target)
    pages = [shown(app.runs()), shown(run.detail()), shown(child.detail()), raised.value.traceback]
    pages += [cli(*command).stdout for command in (["runs"], ["show", run.id], ["show", child.id, "--json"])]
    for page in pages:
        assert "[redacted]" in page
        assert CONTACT not in page


def test_a_question_does_not_show_the_value(local):
    graph = finding()
    graph.add_node("confirm", type="human", prompt="Write to {{ value }}?")
    graph.add_edge("find", "confirm")
    app = local(graph)
    app.submit("Kim")
    assert wait_until(app.pending)[0].prompt == "Write to [redacted]?"


def test_marking_a_field_masks_it_in_earlier_runs(local):
    app = local(rigray.TopologyGraph("shop").add_node("echo", type="template", template="{{ input.contact }}"))
    run = app.submit({"contact": CONTACT})
    run.result()
    assert CONTACT in shown(run.detail())
    app.apply(finding())
    assert CONTACT not in shown(run.detail())


def test_a_shadows_differences_and_last_error_are_masked(local):
    def greet(address: str) -> str:
        return "x" * 1990 + address  # which a difference cuts in half

    graph = finding()
    graph.add_node("greet", greet, effect="none")
    graph.add_edge("find", "greet")
    app = local(graph)
    rollout = app.shadow("greet", bounce, effect="none")
    app.run("Kim")
    wait_until(lambda: rollout.report().differences)
    assert rollout.report().candidate.last_error == "ValueError: mail to [redacted] bounced"
    assert CONTACT[:6] not in shown(rollout.report())


def test_a_value_is_masked_while_its_call_waits_for_approval(local):
    @rigray.tool(approval=True, sensitive=["contact"])
    def mail(contact: str) -> None:
        """Write to a customer."""

    async def write(text: str, ctx: rigray.Context):
        await ctx.tool("mail", contact=text.split()[-1])

    app = local(rigray.TopologyGraph("mail", tools=[mail]).add_node("write", write, tools=["mail"]))
    run = app.submit(f"Write to {CONTACT}")
    wait_until(app.pending)
    assert run.detail().input == "Write to [redacted]"
    assert [call.kind for call in run.steps()[0].calls] == ["ask"]


def test_a_fork_of_a_fork_masks_what_the_first_runs_tool_marked(local, store):
    app = local(finding().add_node("bounce", bounce).add_edge("find", "bounce"), store=store)
    run = app.submit("Kim")
    for _ in range(3):
        with pytest.raises(rigray.RunFailed, match=r"mail to \[redacted\] bounced"):
            run.result()
        case = app._connection.request("case", dict, run_id=run.id)
        assert CONTACT not in shown([run.detail(), app.runs(), case])
        run = run.fork(from_node="bounce")


def test_a_later_turn_masks_what_its_history_brings(local, store):
    async def chat(value: dict, ctx: rigray.Context) -> str:
        if value["said"] == "fail":
            bounce(value["history"][0]["output"])
        return value["history"][0]["output"] if value["history"] else await find("Kim", ctx)

    graph = rigray.TopologyGraph("shop", tools=[look_up])
    graph.add_node("chat", chat, tools=["look_up"], input={"said": "{{ input }}", "history": "{{ history }}"})
    app = local(graph, store=store)
    assert [app.run(said, session="s") for said in ("who?", "again")] == [CONTACT] * 2
    with pytest.raises(rigray.RunFailed, match=r"mail to \[redacted\] bounced"):
        app.run("fail", session="s")
    assert CONTACT not in shown([app.runs(), app.run_records(), app.step_records()])
