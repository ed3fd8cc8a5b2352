"""Replay catches a change that alters an answer, and repeats no effect, in each shape of graph."""

import asyncio
import json
from pathlib import Path

import pytest

import rigray
from rigray.replaying import export_cases, replay
from rigray.testing import Call, Say, assert_replays
from tests.support import wait_until


def graph_with(model, **settings):
    return rigray.TopologyGraph("shop", models={"default": model.model()}, **settings)


def sender(tally):
    def send(text):
        tally.add(f"sent {text}")
        return f"receipt for {text}"

    return send


def chain(model, tally, prompt):
    graph = graph_with(model).add_node("draft", type="llm", prompt=prompt).add_node("send", sender(tally))
    return graph.add_edge("draft", "send")


def loop(model, tally, prompt):
    graph = graph_with(model).add_node("draft", type="llm", prompt=prompt).add_node("send", sender(tally))
    return graph.add_edge("draft", "send").add_edge("send", "draft", condition="output | length < 50", max_loops=5)


def each(model, tally, prompt):
    graph = graph_with(model).add_node("draft", type="llm", prompt=prompt, for_each="{{ [input, input, 'x'] }}")
    return graph.add_node("send", sender(tally), for_each=True, effect="once").add_edge("draft", "send")


def hub(model, tally, prompt):
    async def plan(value, ctx: rigray.Context):
        tally.add("planned")
        drafts = await asyncio.gather(ctx.call("draft", value), ctx.call("draft", "x"))
        return [await ctx.call("send", draft) for draft in drafts]

    graph = graph_with(model).add_node("plan", plan).add_node("draft", type="llm", prompt=prompt)
    return graph.add_node("send", sender(tally)).add_call("plan", "draft").add_call("plan", "send")


def included(model, tally, prompt):
    inner = chain(model, tally, prompt)
    return rigray.TopologyGraph("shop").add_node("inner", type="topology", graph=inner)


def agent(model, tally, prompt):
    @rigray.tool
    def send(text: str) -> str:
        """Send a text."""
        tally.add(f"sent {text}")
        return "sent"

    model.default = lambda r: "done" if r.messages[-1]["role"] == "tool" else Call("send", {"text": r.prompt})
    return graph_with(model).add_node("draft", type="agent", prompt=prompt, tools=[send])


@pytest.mark.parametrize(
    ("shape", "first"),
    [
        (chain, "draft"),
        (loop, "draft"),
        (each, "draft["),
        (hub, "plan/draft"),
        (included, "inner/draft"),
        (agent, "draft"),
    ],
)
def test_a_prompt_that_alters_the_answer_is_caught_and_no_effect_is_repeated(shape, first, model, tally, record):
    cases = record(shape(model, tally, "say {{ value }}"), "a", "b")
    effects, asked, store = tally.marks(), len(model.requests), Path(".rigray/shop.db").read_bytes()
    assert any(mark.startswith("sent") for mark in effects)

    report = assert_replays(cases, shape(model, tally, "say {{ value }}"))
    assert [(case.verdict, case.first_difference, case.model_calls) for case in report.cases] == [("same", None, 0)] * 2
    assert report.spent_after.tokens == report.spent_before.tokens == 15 * asked
    assert len(model.requests) == asked

    report = replay(cases, shape(model, tally, "shout {{ value }}"))
    assert (report.ok, len(report.regressions)) == (False, 2)
    for case in report.cases:
        assert case.first_difference.step.startswith(first)
        assert {effect.change for effect in case.effects} == {"new"}
        assert "shout" in str(case).lower()
    assert len(model.requests) > asked
    assert (tally.marks(), Path(".rigray/shop.db").read_bytes()) == (effects, store)


def test_a_reworded_prompt_with_the_same_answer_passes_unless_it_is_over_a_margin(model, tally, record):
    model.default = lambda request: Say("yes", usage=(len(request.prompt), 1))
    cases = record(chain(model, tally, "ok?"), "a")
    report = replay(cases, changed := chain(model, tally, "is this ok?"))
    assert (report.ok, report.spent_before.tokens, report.spent_after.tokens) == (True, 4, 12)
    assert report.cases[0].model_calls == 1
    with pytest.raises(AssertionError, match="over its margin: tokens"):
        assert_replays(cases, changed, margins={"tokens": 0.5})
    assert tally.marks() == ["sent yes"]


def test_another_model_is_asked_but_another_address_is_not(model, record):
    def graph(**settings):
        return rigray.TopologyGraph("g", models={"default": model.model() | settings}).add_node("say", type="llm")

    cases = record(graph(), "a")
    assert replay(cases, graph(base_url=f"{model.model()['base_url']}/elsewhere")).cases[0].model_calls == 0
    assert replay(cases, graph(model="cheap")).ok
    assert [request.model for request in model.requests][1:] == ["cheap"]


def test_an_unchanged_topology_needs_no_model_at_all(model, record, monkeypatch):
    graph = rigray.TopologyGraph("g").add_node("say", type="llm")
    with monkeypatch.context() as patch:
        for name, value in model.environment.items():
            patch.setenv(name, value)
        cases = record(graph, "a")
    assert replay(cases, graph).ok
    report = replay(cases, graph.swap("say", prompt="new"))
    assert (report.ok, len(model.requests)) == (False, 1)
    assert "Set OPENAI_API_KEY or OPENAI_BASE_URL" in str(report)


def test_an_output_is_compared_by_the_users_function(model, record):
    graph = graph_with(model).add_node("say", type="llm")
    cases = record(graph, "a")
    report = replay(cases, graph.swap("say", prompt="{{ value }}!"))
    assert (report.ok, report.cases[0].before.output, report.cases[0].after.output) == (False, "A", "A!")
    assert replay(cases, graph, same=lambda recorded, new: recorded in new).ok


def test_a_changed_node_or_tool_with_effects_is_refused(model, tally, record):
    cases = record(graph := chain(model, tally, "x"), "a")
    with pytest.raises(rigray.BadInput, match=r'(?s)node "send" has changed.*effect="none"'):
        replay(cases, graph.copy().swap("send", lambda text: tally.add("new")))
    assert replay(cases, graph.copy().swap("send", timeout=5, retries=3, pool=1)).ok
    assert replay(cases, graph.swap("send", lambda text: f"receipt for {text}", effect="none")).ok
    assert tally.marks() == ["sent X"]

    cases = record(graph := agent(model, tally, "x"), "a")
    graph.settings["tools"]["send"] = {"call": lambda text: tally.add("new"), "description": "Send a text."}
    with pytest.raises(rigray.BadInput, match=r'(?s)tool "send" has changed.*effect="none"'):
        replay(cases, graph)


def busy(tally, times=1, event="done", note="note", question="Sure?", charge=True):
    def pay(amount):
        tally.add("paid")
        return amount

    def work(value, ctx: rigray.Context):
        paid = [ctx.once(pay, value) for _ in range(times if charge else 0)]
        ctx.emit(event, value)
        ctx.memory().add(note)
        return [paid[:1] or [value], ctx.ask(question), ctx.run_id]

    graph = rigray.TopologyGraph("busy", memory={"notes": {"type": "sqlite", "path": "notes.db", "review": False}})
    return graph.add_node("work", work, effect="none")


def test_once_calls_answers_writes_and_events_come_from_the_record(local, tally):
    app = local(busy(tally))
    run = app.submit(5)
    app.answer(wait_until(app.pending)[0].id, "yes")
    run.result()
    export_cases(app, "cases.jsonl")
    app.shutdown()
    for file in Path().glob("notes.db*"):
        file.unlink()
    assert assert_replays("cases.jsonl", busy(tally)).cases[0].after.output == [[5], "yes", run.id]
    for change, expected in [
        ({"times": 2}, [("new", "once")]),
        ({"charge": False}, [("missing", "once")]),
        ({"event": "other"}, [("new", "event"), ("missing", "event")]),
        ({"note": "other"}, [("new", "memory")]),
        ({"question": "Really?"}, [("new", "ask")]),
    ]:
        [case] = replay("cases.jsonl", busy(tally, **change)).regressions
        assert [(effect.change, effect.kind) for effect in case.effects] == expected
    assert (tally.marks(), list(Path().glob("notes.db*"))) == (["paid"], [])


def test_neither_on_error_nor_a_catch_hides_an_effect_that_is_not_on_record(tally, record):
    async def careless(value, ctx: rigray.Context):
        try:
            await ctx.once(tally.add, "paid")
        except rigray.StepError:
            return value

    graph = rigray.TopologyGraph("g").add_node("work", lambda value: value, effect="none")
    cases = record(graph, 1)
    assert not replay(cases, graph.swap("work", careless, on_error="continue", retries=2)).ok
    assert tally.marks() == []


def test_another_deployment_is_not_called(local, tally, record):
    local(rigray.TopologyGraph("peer").add_node("send", sender(tally)))
    graph = rigray.TopologyGraph("g").add_node("ask", type="topology", deployment="peer", effect="none")
    cases = record(graph, "a")
    assert replay(cases, graph).ok
    assert not replay(cases, graph.swap("ask", input="b")).ok
    assert tally.marks() == ["sent a"]


def test_a_session_s_history_a_route_a_fallback_and_a_batch_are_replayed(model, tally, record):
    graph = graph_with(model).add_node("say", type="llm", history=True)
    graph.add_node("pick", type="router", routes={"A": "fail", "B": "batch"}, effect="idempotent")
    graph.add_node("fail", lambda text: 1 / 0, on_error="fallback", fallback={"node": "send"})
    graph.add_node("batch", lambda texts: [text * 2 for text in texts], batch_size=4, effect="none")
    graph.add_node("send", sender(tally)).add_edge("say", "pick")
    report = assert_replays(record(graph, "a", "b", session="s"), graph)
    assert [case.after.output for case in report.cases] == [{"fail": "receipt for A"}, {"batch": "BB"}]
    assert (len(model.requests), tally.marks()) == (2, ["sent A"])


def test_the_recorded_branch_wins_a_race_again(tally, record):
    async def slow(value):
        await tally.gate()
        await asyncio.sleep(0.3)
        return "slow"

    graph = rigray.TopologyGraph("g").add_node("slow", slow).add_node("quick", lambda value: "quick")
    graph.add_node("first", lambda won: tally.open() or won, join="any")
    assert_replays(record(graph.add_edge("slow", "first").add_edge("quick", "first"), 1), graph)


def test_a_failed_run_is_the_same_until_it_is_fixed(record):
    graph = rigray.TopologyGraph("g").add_node("work", lambda n: 1 // n, effect="none")
    cases = record(graph, 0, 1)
    assert [case.verdict for case in assert_replays(cases, graph).cases] == ["same", "same"]
    report = assert_replays(cases, graph.swap("work", lambda n: n))
    assert [case.verdict for case in report.cases] == ["fixed", "same"]
    assert [case.verdict for case in replay(cases, graph.swap("work", lambda n: True)).cases] == ["fixed", "regressed"]


@pytest.mark.parametrize("card", ["4111 1111 1111 1111", 4111111111111111])
def test_sensitive_values_are_masked_consistently_and_the_case_still_replays(card, model, tally, record):
    @rigray.tool(sensitive=["card"])
    def charge(card: str | int) -> str:
        """Charge a card."""
        tally.add("charged")
        return f"charged {card}"

    def answer(request):
        if request.messages[-1]["role"] == "tool":
            return request.prompt
        given = request.prompt.partition(": ")[2]
        return Call("charge", {"card": int(given) if given.isdigit() else given})

    model.default = answer
    graph = graph_with(model).add_node("pay", type="agent", prompt="pay: {{ input.text }}", tools=[charge])
    cases = record(graph.add_node("send", sender(tally)).add_edge("pay", "send"), {"text": card})
    assert "4111" not in Path(cases).read_text()
    assert assert_replays(cases, graph).cases[0].model_calls == 0
    assert assert_replays(cases, graph.swap("pay", prompt="settle: {{ input.text }}")).cases[0].model_calls == 2
    report = replay(cases, graph.swap("pay", prompt="pay: 5500 0000 0000 0004"))
    assert [(effect.change, effect.target) for effect in report.cases[0].effects] == [("new", "charge")]
    assert "5500" not in str(report)
    assert tally.marks() == ["charged", f"sent charged {card}"]


def test_an_approval_and_a_search_come_from_the_record_and_a_contract_still_holds(local, tally):
    @rigray.tool(sensitive=["email"], approval=True, effect="idempotent")
    def mail(email: str, text: str) -> str:
        """Send a mail."""
        tally.add("mailed")
        return "sent"

    async def write(found, ctx: rigray.Context):
        return await ctx.tool("mail", email="ann@example.com", text=found[0]["text"])

    graph = rigray.TopologyGraph("g", memory={"notes": {"type": "sqlite", "path": "notes.db"}})
    graph.add_node("find", type="retriever", memory="notes").add_node("write", write, tools=[mail], effect="none")
    with rigray.open_memory(graph.add_edge("find", "write")) as memory:
        memory.add("Refunds take five days.", source="policy")
    app = local(graph)
    run = app.submit("refunds")
    app.answer(wait_until(app.pending)[0].id, True)
    run.result()
    export_cases(app, "cases.jsonl")
    app.shutdown()
    for file in Path().glob("notes.db*"):
        file.unlink()
    assert "ann@" not in Path("cases.jsonl").read_text()
    assert_replays("cases.jsonl", graph)

    async def reworded(found, ctx: rigray.Context):
        case = json.loads(Path("cases.jsonl").read_text())
        return await ctx.tool("mail", case["steps"][-1]["calls"][-1]["input"])

    assert_replays("cases.jsonl", graph.swap("write", reworded))
    [case] = replay("cases.jsonl", graph.swap("write", lambda found, ctx: ctx.tool("mail", text=1))).regressions
    assert (case.after.error.code, tally.marks()) == ("tool_bad_arguments", ["mailed"])


def test_a_death_on_record_is_a_failure_like_any_other(record):
    graph = rigray.TopologyGraph("g").add_node("work", lambda n: 1 // n)
    file = Path(record(graph, 0))
    code = json.loads(file.read_text())["error"]["code"]
    file.write_text(file.read_text().replace(code, "actor_died"))
    assert assert_replays(file, graph).cases[0].after.error.code == "actor_died"


def test_a_file_s_own_default_for_the_model_is_not_overridden(model, record):
    def graph(name):
        settings = model.model() | {"model": f"${{RIGRAY_MODEL:-{name}}}"}
        return rigray.TopologyGraph("g", models={"default": settings}).add_node("say", type="llm")

    replay(record(graph("large"), "a"), graph("small"))
    assert [request.model for request in model.requests] == ["large", "small"]
