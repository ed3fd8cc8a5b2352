"""What a contract promises, shown with tools that are Python functions."""

import asyncio
import datetime
import os
import signal
import threading
from typing import Literal

import httpx2
import psutil
import pydantic
import pytest

import rigray
from rigray import ToolFailed
from rigray.testing import Call, ScriptedServer
from tests.support import wait_until
from tests.tools.servers import counting, failure, step_graph, tool_graph


class Address(pydantic.BaseModel):
    city: str


class Parcel(pydantic.BaseModel):
    to: str
    day: datetime.date


def ship(to: Address, day: datetime.date, size: int | Literal["small"] = 1) -> Parcel:
    """Send a parcel."""
    return Parcel(to=to.city, day=day + datetime.timedelta(1))


def test_a_function_gets_its_annotated_types_and_gives_json(deploy):
    app = deploy(tool_graph(ship))
    assert app.run({"to": {"city": "Oslo"}, "day": "2030-01-01", "size": "small"}) == {
        "to": "Oslo",
        "day": "2030-01-02",
    }


def test_arguments_are_checked_strictly_and_the_field_is_named(local):
    app, good = local(tool_graph(ship)), {"to": {"city": "Oslo"}, "day": "2030-01-01"}
    for given, named in [
        ({**good, "size": "3"}, "arguments.size"),
        ({**good, "size": True}, "arguments.size"),
        ({**good, "colour": "red"}, "colour"),
        ({**good, "to": {"city": "Oslo", "zip": 1}}, "zip"),
        ({**good, "day": "soon"}, "day"),
        ({"to": good["to"]}, "day"),
        ("Oslo", "arguments"),
    ]:
        error = failure(app, given)
        assert (error.code, named in str(error)) == ("tool_bad_arguments", True), str(error)


def test_one_parameter_has_a_name_and_may_have_a_default_and_none_is_needed(local, tally):
    def now() -> str:
        return "noon"

    def where(to: Address, /) -> str:
        return to.city

    async def step(ctx):
        return [await ctx.tool("act"), await ctx.tool("now"), await ctx.tool("where", to=Address(city="Oslo"))]

    assert local(step_graph(step, {"act": counting(tally), "now": now, "where": where})).run(None) == [
        1,
        "noon",
        "Oslo",
    ]


def test_a_class_is_built_once_and_a_blocking_step_can_call_it(local):
    class Counter:
        def __init__(self, start):
            self.total = start

        def __call__(self, by: int) -> int:
            self.total += by
            return self.total

    def step(value, ctx):
        return ctx.tool("add", by=value)

    app = local(step_graph(step, {"add": {"call": Counter, "args": {"start": 10}}}))
    assert [app.run(1), app.run(2)] == [11, 13]


def test_a_model_is_shown_the_contract_and_a_capped_result(local):
    @rigray.tool(effect="none", max_result_chars=100, examples=[{"input": {"times": 2}, "output": "aa"}])
    def repeat(times: int) -> str:
        """Repeat a letter."""
        return "a" * times

    with ScriptedServer(Call("repeat", {"times": 500}), "done") as model:
        graph = rigray.TopologyGraph("t", tools=[repeat, ship], models={"default": model.model()})
        graph.add_node("ask", type="agent", tools=["repeat"])
        graph.add_node("use", type="tool", tool="repeat", input={"times": 500})
        result = local(graph).run("go")["use"]
    offered, shown = model.requests[0].body["tools"][0]["function"], model.requests[1].prompt
    assert offered["description"] == 'Repeat a letter.\nExample: {"times": 2} gives aa'
    assert offered["parameters"] == {
        "type": "object",
        "properties": {"times": {"type": "integer"}},
        "required": ["times"],
        "additionalProperties": False,
    }
    assert (len(result), len(shown), shown.endswith("has 500 characters]")) == (500, 100, True)


def test_a_result_that_breaks_its_contract_fails_the_step_naming_the_field(local):
    def stock() -> Address:
        return {"town": "Oslo"}

    error = failure(local(tool_graph({"call": stock, "effect": "none", "retries": 3})))
    assert (error.code, "output.city" in str(error)) == ("tool_bad_result", True)


@pytest.mark.parametrize(
    ("contract", "errors", "calls", "code"),
    [
        ({}, [ValueError("no")], 1, "tool_error"),
        ({"retries": 2}, [ValueError("no")], 1, "tool_error"),
        ({"retries": 2}, [{"transient": True}], 2, None),
        ({"errors": {"retry": ["LookupError"]}}, [KeyError(1)] * 2, 3, None),
        ({"errors": {"retry": ["busy"]}}, [{"code": "busy"}] * 3, 3, "busy"),
        ({"effect": "none"}, [ValueError("no")], 1, "tool_error"),
        ({"effect": "none", "retries": 2}, [ValueError("no"), TimeoutError()], 3, None),
        ({"effect": "none", "retries": 2, "errors": {"replan": ["ValueError"]}}, [ValueError("no")], 1, "ValueError"),
        ({"effect": "none", "retries": 2}, [SystemExit(1)] * 3, 3, "tool_error"),
    ],
)
def test_a_failed_call_is_repeated_only_as_its_contract_allows(local, tally, contract, errors, calls, code):
    app = local(tool_graph({"call": counting(tally, *errors), **contract}))
    assert (failure(app).code if code else app.run(None)) == (code or calls)
    assert tally.count("call") == calls


def test_the_retries_of_a_node_do_not_repeat_a_once_call_that_raised(local, tally):
    error = failure(local(tool_graph(counting(tally, ValueError("half done")), retries=3)))
    assert (tally.count("call"), "half done" in str(error), "in act" in error.traceback) == (1, True, True)


def test_on_error_of_the_node_absorbs_an_ordinary_failure(local, tally):
    graph = tool_graph(counting(tally, ValueError()), on_error="fallback", fallback={"value": "later"})
    assert local(graph).run(None) == "later"


def test_nothing_absorbs_an_unclear_end_and_an_operator_settles_it(local, tally):
    async def step(ctx):
        try:
            return await ctx.tool("act")
        except Exception:
            return "invented"

    tools = {"act": {"call": counting(tally, TimeoutError(), TimeoutError()), "retries": 3}}
    app = local(step_graph(step, tools, retries=3, on_error="continue"))
    supplied, repeated = failure(app), failure(app)
    assert (type(supplied), tally.count("call")) == (rigray.OutcomeUnknown, 2)
    questions = {question.run_id: question.id for question in app.pending()}
    app.answer(questions[supplied.run_id], 70)
    app.retry(questions[repeated.run_id])
    assert [app.get_run(error.run_id).result() for error in (supplied, repeated)] == [70, 3]


def test_a_step_that_runs_again_gets_recorded_results_and_spends_no_budget(local, tally):
    async def step(ctx):
        results = [await ctx.tool("act"), await ctx.tool("act")]
        if ctx.attempt < 3:
            raise ValueError
        return results

    graph = step_graph(step, {"act": counting(tally)}, retries=2)
    graph.settings["budget"] = {"tool_calls": 2}
    assert (local(graph).run(None), tally.count("call")) == ([1, 2], 2)


def test_a_spent_budget_stops_the_run_before_the_call(local, tally):
    async def step(ctx):
        while True:
            try:
                await ctx.tool("act")
            except ToolFailed:
                tally.add("absorbed")

    graph = step_graph(step, {"act": counting(tally)})
    graph.settings["budget"] = {"tool_calls": 2}
    assert (failure(local(graph)).code, tally.marks()) == ("budget_exceeded", ["call"] * 2)


def test_each_call_has_a_key_that_its_retries_keep(local, tally):
    def act(ctx) -> None:
        tally.add(ctx.idempotency_key)
        if len(tally.marks()) < 3:
            raise ValueError

    async def step(ctx):
        return [await ctx.tool("act"), await ctx.tool("act")]

    tools = {"act": {"call": act, "effect": "idempotent", "retries": 1, "retry_delay": 0}}
    local(step_graph(step, tools, retries=1)).run(None)
    first, second = dict.fromkeys(tally.marks())
    assert tally.marks() == [first, first, first, second]


def test_success_and_the_error_code_are_read_from_the_reply_and_choose_the_action(local):
    def echo(code: str) -> dict:
        return {"ok": code == "fine", "error": {"code": code}}

    async def step(value, ctx):
        try:
            return (await ctx.tool("echo", code=value))["ok"]
        except ToolFailed as error:
            return [error.code, error.action, error.may_continue]

    contract = {"success": "output.ok", "error_code": "output.error.code", "errors": {"stop": ["banned"]}}
    app = local(step_graph(step, {"echo": {"call": echo, "on_error": "continue", **contract}}))
    assert app.map(["fine", "banned", "sold_out", "outcome_unknown"]) == [
        True,
        ["banned", "stop", True],
        ["sold_out", "replan", True],
        ["tool_outcome_unknown", "replan", True],
    ]


def test_a_rate_limit_holds_a_call_back_and_cancelling_it_leaves_nothing_in_doubt(local, tally):
    async def step(ctx):
        tally.add("step")
        return await ctx.tool("act")

    app = local(step_graph(step, {"act": {"call": counting(tally), "rate_limit": "1/h"}}))
    app.run(None)
    held = app.submit(None)
    tally.wait_for("step", 2)
    held.cancel()
    wait_until(lambda: held.status == "cancelled")
    assert (tally.count("call"), held.warnings) == (1, [])


def test_a_circuit_opens_after_failures_in_a_row(local, tally):
    app = local(tool_graph({"call": counting(tally, *[ValueError()] * 9), "circuit_breaker": True}))
    assert [failure(app).code for _ in range(7)] == ["tool_error"] * 5 + ["tool_circuit_open"] * 2
    assert tally.count("call") == 5


def test_a_circuit_closes_when_a_trial_succeeds(local, tally):
    breaker = {"failures": 1, "cooldown": "50ms"}
    app = local(tool_graph({"call": counting(tally, ValueError()), "circuit_breaker": breaker}, on_error="continue"))
    assert wait_until(lambda: app.run(None)) == 2
    assert [app.run(None), app.run(None)] == [3, 4]


def test_an_async_tool_is_stopped_at_its_timeout(local, tally):
    async def slow() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            tally.add("stopped")

    error = failure(local(tool_graph({"call": slow, "effect": "none", "timeout": "20ms", "retries": 1})))
    assert (error.code, tally.count("stopped")) == ("tool_timeout", 2)


def test_twenty_calls_of_a_blocking_tool_that_times_out_leave_no_threads(on_ray, tally):
    def block(forever: bool) -> int:
        if forever:
            tally.add(os.getpid())
            threading.Event().wait()
        return sum(thread.name == "rigray-tool" for thread in threading.enumerate())

    app = on_ray(tool_graph({"call": block, "effect": "none", "timeout": "3s"}, pool=20))
    for run in [app.submit({"forever": True}) for _ in range(20)]:
        with pytest.raises(rigray.RunFailed, match="timeout of 3 s"):
            run.result()
    assert len(tally.marks()) == 20
    wait_until(lambda: not any(psutil.pid_exists(int(pid)) for pid in set(tally.marks())))
    assert app.run({"forever": False}) == 1


def test_a_once_call_whose_actor_dies_is_not_repeated(on_ray, tally):
    def pay() -> str:
        tally.add("paid")
        os.kill(os.getpid(), signal.SIGKILL)

    app = on_ray(tool_graph({"call": pay, "retries": 2}, retries=2))
    error = failure(app)
    app.answer(app.pending()[0].id, "receipt")
    assert (type(error), app.get_run(error.run_id).result(), tally.marks()) == (
        rigray.OutcomeUnknown,
        "receipt",
        ["paid"],
    )


def test_a_cancelled_run_lets_its_once_call_finish_and_records_it(local, tally):
    def pay() -> str:
        tally.add("began")
        asyncio.run(tally.gate())
        return "receipt"

    run = local(tool_graph(pay)).submit(None)
    tally.wait_for("began")
    run.cancel()
    tally.open()
    wait_until(lambda: run.status == "cancelled")
    assert (run.steps()[0].calls[0].output, run.warnings) == ("receipt", [])


def test_a_blocking_once_call_that_times_out_is_in_doubt_and_the_node_serves_on(local, tally):
    def pay(slowly: bool) -> str:
        if slowly:
            asyncio.run(tally.gate())
        return "receipt"

    app = local(tool_graph({"call": pay, "timeout": "2s"}, pool=1))
    try:
        assert (type(failure(app, {"slowly": True})), app.run({"slowly": False})) == (rigray.OutcomeUnknown, "receipt")
    finally:
        tally.open()


def test_a_timeout_of_an_http_library_in_a_once_function_is_in_doubt(local, tally):
    def pay() -> None:
        tally.add("call")
        raise httpx2.ReadTimeout("no reply")

    assert type(failure(local(tool_graph({"call": pay, "retries": 2})))) is rigray.OutcomeUnknown
    assert tally.marks() == ["call"]


def test_a_function_of_any_keywords_takes_any_arguments(local):
    def echo(**fields):
        return fields

    assert local(tool_graph(echo)).run({"a": 1}) == {"a": 1}
