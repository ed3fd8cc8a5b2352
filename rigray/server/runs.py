"""The routes that start, list, show, fork and cancel runs, and answer their questions."""

from typing import Annotated, Any

import msgspec
from aiohttp import web

from rigray.client.deployment import Question
from rigray.core import records
from rigray.errors import BadInput
from rigray.journal.history import RunDetail, RunInfo
from rigray.server.answering import Answering
from rigray.server.bodies import parse_json
from rigray.server.openapi import GIVES_RESULT, STARTS_RUN
from rigray.server.routes import Call, Limit, Name, Note, route
from rigray.spec.cases import Case
from rigray.spec.reports import Moved
from rigray.spec.values import Unstorable, to_value

Moment = Annotated[float, msgspec.Meta(ge=0, le=2**53)]
Names = Annotated[list[Name], msgspec.Meta(max_length=1000)]
RunId = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{23}\Z")]


@route("POST", "/v1/runs", on_stream=False, openapi=STARTS_RUN)
async def start_run(
    call: Call, input: Any = None, session: Name | None = None, routing_key: Name | None = None
) -> web.StreamResponse:
    """Run any input, and answer with the run's whole output."""
    call.server.require_room()
    keys = {"idempotency_key": call.request.headers.get("Idempotency-Key"), "routing_key": routing_key}
    submit = call.submission(input, session=session, **keys)
    return await Answering(call, published=False).start(submit)


@route("GET", "/v1/runs")
async def runs(call: Call, status: Name | None = None, limit: Limit = 20, before: Name | None = None) -> list[RunInfo]:
    """List runs, newest first. For the next page, pass the last id as `before`."""
    return await call.ask("runs", list[RunInfo], status=status, limit=limit, before=before)


@route("GET", "/v1/runs/{run_id}")
async def run(call: Call, run_id: Name) -> RunInfo:
    """Say how a run stands."""
    return await call.ask("run", RunInfo, run_id=run_id)


@route("GET", "/v1/runs/{run_id}/detail")
async def run_detail(call: Call, run_id: Name) -> RunDetail:
    """Give a run's input, output and steps, each with its attempts and calls."""
    return await call.ask("run_detail", RunDetail, run_id=run_id)


@route("GET", "/v1/runs/{run_id}/result", on_stream=False, openapi=GIVES_RESULT)
async def run_result(call: Call, run_id: Name) -> web.StreamResponse:
    """Give a run's output, or follow it as server-sent events."""
    return await Answering(call, published=False).result(run_id)


@route("GET", "/v1/results/{run_id}", is_open=True, on_stream=False, openapi=GIVES_RESULT)
async def published_result(call: Call, run_id: Name, signature: str = "") -> web.StreamResponse:
    """Give the answer that the topology's own endpoint put off. On loopback, its signature stands for the token."""
    call.server.access.require_signature_or_token(call.request, run_id, signature)
    return await Answering(call, published=True).result(run_id)


@route("POST", "/v1/runs/{run_id}/cancel")
async def cancel(call: Call, run_id: Name) -> bool:
    """Stop a run's steps and end it. The answer is false if it had already ended."""
    return await call.ask("cancel", bool, run_id=run_id)


@route("POST", "/v1/runs/{run_id}/fork", on_stream=False)
async def fork_run(call: Call, run_id: Name, from_node: Name | Names, latest: bool = False) -> RunInfo:
    """Start a run that reuses this one's results, and runs a node and all that follows from it again."""
    new_id = call.submission(None).run
    await fork(call, run_id, [from_node] if isinstance(from_node, str) else from_node, latest, new_id)
    return await call.ask("run", RunInfo, run_id=new_id)


@route()
async def fork(call: Call, run_id: Name, from_nodes: Names, latest: bool, new_id: RunId) -> tuple[str, int]:
    """Start a fork under an id of the caller's."""
    call.server.require_room()
    return await call.ask("fork", tuple[str, int], run_id=run_id, from_nodes=from_nodes, latest=latest, new_id=new_id)


@route("GET", "/v1/runs/{run_id}/case")
async def case(call: Call, run_id: Name) -> Case:
    """Give a finished run as a line of a case file, with its sensitive values masked."""
    return await call.ask("case", Case, run_id=run_id)


@route("POST", "/v1/move")
async def move(call: Call, run_ids: Annotated[list[Name], msgspec.Meta(max_length=10_000)] | None = None) -> Moved:
    """Have these paused runs, or all, go on under the current revision, where what they have done still fits it."""
    return await call.ask("move", Moved, run_ids=run_ids)


@route()
async def question_page(
    call: Call, run_id: Name | None, limit: Limit, since: Moment, after: Note
) -> list[records.Question]:
    """List questions as the scheduler holds them."""
    return await call.ask("question_page", list[records.Question], run_id=run_id, limit=limit, since=since, after=after)


@route("GET", "/v1/questions")
async def questions(
    call: Call, run_id: Name | None = None, limit: Limit = 100, since: Moment = 0.0, after: Note = ""
) -> list[Question]:
    """List what runs wait for, oldest first. To go on, pass the last `asked` as `since` and `id` as `after`."""
    if after and not since:
        raise BadInput("after needs since: the time at which that question was asked, which is its `asked`")
    return list(map(Question.of, await question_page(call, run_id, limit, since, after)))


@route("POST", "/v1/questions/{question_id}/answer")
async def answer_question(call: Call, question_id: Name, value: Any, by: Note = "") -> None:
    """Answer a question, or supply the result of a call whose outcome was unknown. A second answer is refused."""
    try:
        await call.ask(
            "answer", type(None), question_id=question_id, value=to_value(value, "value"), by=call.signed(by)
        )
    except Unstorable as error:
        raise BadInput(str(error)) from None


@route("POST", "/v1/questions/{question_id}/retry")
async def retry_question(call: Call, question_id: Name, by: Note = "") -> None:
    """Order another try: of a call whose outcome was unknown, or of code that could not be loaded."""
    await call.ask("answer", type(None), question_id=question_id, value=None, by=call.signed(by))


@route()
async def answer(call: Call, question_id: Name, value: bytes | None, by: Note = "") -> None:
    """Answer with an encoded value or, given none, retry."""
    if value is None:
        await retry_question(call, question_id, by)
    else:
        await answer_question(call, question_id, parse_json(value), by)
