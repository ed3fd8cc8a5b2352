"""`human` nodes and `ctx.ask`: what waits for a person is durable, checked, and holds nothing."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

import rigray
from tests.support import wait_until


def questions(app, count):
    return wait_until(lambda: len(pending := app.pending()) == count and pending)


def human(**keys):
    graph = rigray.TopologyGraph("desk")
    graph.add_node("approve", type="human", **{"prompt": "Approve {{ value }}?", **keys})
    return graph


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def later(request, local):
    """Gives the deployment that takes the answers: the same one, or a new one on the same store."""

    def later(app, graph):
        if request.param:
            app.shutdown()
        return local(graph) if request.param else app

    return later


def three_branches():
    graph = rigray.TopologyGraph("desk")
    graph.add_node("all", type="aggregator")
    for name in "abc":
        graph.add_node(name, type="human", prompt=f"{name}?")
        graph.add_edge(name, "all")
    return graph


def three_calls():
    async def ask_all(items, ctx):
        return await asyncio.gather(*(ctx.ask(f"{item}?") for item in items))

    return rigray.TopologyGraph.chain("desk", ask_all)


def three_children():
    graph = rigray.TopologyGraph("desk")
    graph.add_node("each", type="topology", graph=human(prompt="{{ value }}?"), for_each=True)
    return graph


@pytest.mark.parametrize(
    "build", [three_branches, three_calls, three_children, lambda: human(prompt="{{ item }}?", for_each=True, pool=1)]
)
def test_three_questions_answered_in_reverse_each_get_their_own_answer_and_only_one(local, later, build):
    app = local(graph := build())
    run = app.submit(list("abc"))
    asked = sorted(questions(app, 3), key=lambda question: question.prompt, reverse=True)
    assert {question.run_id for question in asked} == {run.id}
    for question in asked:
        app = later(app, graph)
        app.answer(question.id, question.prompt.upper())
        with pytest.raises(rigray.NotFound, match="answered"):
            app.answer(question.id, "second thoughts")
    assert app.get_run(run.id).result() == ["A?", "B?", "C?"]
    assert app.pending() == []


def paused_child(tally):
    def book(trip):
        tally.add("book")
        return trip

    async def confirm(trip, ctx):
        await ctx.once(tally.add, "charge")
        return [await ctx.ask("Sure?"), await ctx.ask("Sure?")]

    def plan(trip):
        tally.add("plan")
        return trip

    graph = rigray.TopologyGraph.chain("trip", plan)
    graph.add_node("inner", type="topology", graph=rigray.TopologyGraph.chain("inner", book, confirm))
    graph.add_edge("plan", "inner")
    return graph


def test_work_done_before_a_pause_in_a_sub_topology_is_not_done_again(local, later, tally):
    app = local(graph := paused_child(tally))
    run_id = app.submit("Oslo").id
    for answer in ("first", "second"):
        [question] = questions(app, 1)
        wait_until(lambda app=app: app.get_run(run_id).status == "parked")
        app = later(app, graph)
        app.answer(question.id, answer)
    assert app.get_run(run_id).result() == ["first", "second"]
    assert tally.marks() == ["plan", "book", "charge"]


def test_a_question_outlives_the_killing_of_every_actor(on_ray, tally):
    app = on_ray(paused_child(tally))
    run = app.submit("Oslo")
    [question] = questions(app, 1)
    status = app.status()
    for pid in [*(a.pid for node in status.nodes.values() for v in node.versions for a in v.actors), status.pid]:
        os.kill(pid, signal.SIGKILL)
    assert app.pending() == [question]
    app.answer(question.id, 1)
    app.answer(questions(app, 1)[0].id, 2)
    assert run.result() == [1, 2]
    assert tally.marks() == ["plan", "book", "charge"]


def test_of_simultaneous_answers_exactly_one_is_taken(local):
    app = local(human())
    run = app.submit("it")
    [question] = questions(app, 1)
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(app.answer, question.id, number) for number in range(8)]
    assert [number for number, attempt in enumerate(tries) if attempt.exception() is None] == [run.result()]


def test_parked_runs_hold_no_slot_no_admission_no_task_and_spend_no_timeout(local, tally):
    async def approve(number, ctx):
        tally.add("in")
        try:
            return number if number < 0 else await ctx.ask(str(number))
        finally:
            tally.add("out")

    graph = rigray.TopologyGraph("desk")
    graph.settings["quota"] = {"runs": 10}
    graph.add_node("approve", approve, pool=1)
    app = local(graph)
    runs = [app.submit(number) for number in range(30)]
    asked = questions(app, 30)
    wait_until(lambda: app.status().active_runs == 0 and tally.count("in") == tally.count("out"))
    assert {run.status for run in runs} == {"parked"}
    assert app.run(-1) == -1
    for question in asked:
        app.answer(question.id, int(question.prompt))
    assert [run.result() for run in runs] == list(range(30))


def test_an_answer_that_breaks_the_schema_is_refused_and_the_question_stays(local):
    class Verdict(pydantic.BaseModel):
        amount: int

    def decide(order, ctx):
        return ctx.ask("How much?", Verdict)

    app = local(rigray.TopologyGraph.chain("desk", decide))
    run = app.submit()
    [question] = questions(app, 1)
    with pytest.raises(rigray.BadInput, match=r"answer\.amount"):
        app.answer(question.id, {"amount": "all"})
    with pytest.raises(rigray.BadInput, match="can only be answered"):
        app.retry(question.id)
    app.answer(question.id, Verdict(amount=3))
    assert run.result() == {"amount": 3}


@pytest.mark.parametrize("answer", [None, False, "", 0])
def test_an_empty_answer_is_an_answer(local, answer):
    app = local(human())
    run = app.submit("it")
    app.answer(questions(app, 1)[0].id, answer)
    assert run.result() == answer


def test_a_deadline_fails_the_step_and_is_not_retried(local, later):
    app = local(graph := human(deadline="400ms", retries=2))
    run_id = app.submit("it").id
    wait_until(lambda: app.get_run(run_id).status != "running")
    app = later(app, graph)
    with pytest.raises(rigray.RunFailed) as failed:
        app.get_run(run_id).result()
    assert (failed.value.code, failed.value.node, app.pending()) == ("no_answer", "approve", [])


def test_a_fallback_stands_in_for_a_missing_answer_and_waiting_spends_no_timeout(local):
    app = local(human(deadline="1.5s", timeout="1s", on_error="fallback", fallback={"value": False}))
    run = app.submit("it")
    assert run.result() is False
    assert "nobody answered" in run.warnings[0]


def test_cancelling_withdraws_the_question(local):
    app = local(three_children())
    run = app.submit(list("abc"))
    asked = questions(app, 3)
    assert run.cancel()
    wait_until(lambda: not app.pending())
    with pytest.raises(rigray.NotFound):
        app.answer(asked[0].id, True)


@pytest.mark.parametrize(
    ("condition", "is_approval"),
    [
        ("output", True),
        ("not (output)", True),
        ("input > 5 and nodes.approve.output", True),
        ('output == "yes"', False),
        ("output.ok", False),
        ('"yes" in output', False),
    ],
)
def test_an_answer_that_an_edge_takes_as_true_or_false_has_to_be_one(local, condition, is_approval):
    graph = human().add_node("pay", type="template", template="Paid.").add_edge("approve", "pay", condition=condition)
    app = local(graph)
    app.submit(9)
    [question] = questions(app, 1)
    assert question.schema == ({"type": "boolean"} if is_approval else None)


def test_an_answer_comes_as_the_type_that_was_asked_for(local):
    class Verdict(pydantic.BaseModel):
        note: str

    async def review(value, ctx):
        return (await ctx.ask("Well?", Verdict)).note

    app = local(rigray.TopologyGraph("desk").add_node("review", review))
    run = app.submit()
    app.answer(questions(app, 1)[0].id, {"note": "fine"})
    assert run.result() == "fine"


def test_a_run_parks_again_while_another_of_its_steps_questions_is_open(local):
    async def work(x, ctx):
        return await asyncio.gather(ctx.ask("This?"), ctx.ask("That?"))

    app = local(rigray.TopologyGraph.chain("both", work))
    run = app.submit()
    for answer in ("one", "two"):
        wait_until(lambda: run.status == "parked", 15)
        app.answer(app.pending()[0], answer)
    assert sorted(run.result(60)) == ["one", "two"]
