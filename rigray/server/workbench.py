"""The route that searches runs, and those that gather what one page of the workbench shows."""

import asyncio
import time
from typing import Annotated, Any

import msgspec

from rigray.client import pictures
from rigray.client.deployment import Question
from rigray.journal.history import RunInfo
from rigray.journal.search import RunPage
from rigray.server import observing, operations, runs
from rigray.server.routes import Call, Name, Note, route

MAX_QUESTIONS = 100
_SEARCH_PATIENCE_S = 0.05
_INTERNAL: dict[str, Any] = {"on_stream": False, "openapi": None}


@route("GET", "/v1/runs/search")
async def search_runs(
    call: Call,
    text: Note = "",
    status: Name | None = None,
    root: Name | None = None,
    limit: Annotated[int, msgspec.Meta(ge=1, le=200)] = 20,
    cursor: Annotated[int, msgspec.Meta(ge=1, le=2**53)] | None = None,
) -> RunPage:
    """Find runs, newest first, whose id, trace id, idempotency key, session or failing node is `text`.

    With `root`, list that run's child runs. While the answer has a `cursor`, pass it on for older runs.
    """
    found: list[RunInfo] = []
    give_up = time.monotonic() + _SEARCH_PATIENCE_S
    while True:  # between these requests, the scheduler does its other work
        page = await call.ask(
            "search_runs", RunPage, text=text, status=status, root=root, limit=limit - len(found), cursor=cursor
        )
        found += page.runs
        if (cursor := page.cursor) is None or len(found) == limit or time.monotonic() > give_up:
            return RunPage(found, cursor)


@route("GET", "/v1/workbench/summary", **_INTERNAL)
async def workbench_summary(call: Call) -> dict[str, Any]:
    """Give what is around every page: the deployment's name, and how much needs a person."""
    served = call.server.served
    return {
        "name": served.revision.name,
        "revision": served.number,
        "input_schema": call.server.published.schema,
        "rollouts": sum(node.candidate is not None for node in served.revision.graph.nodes),
        "questions": len(await workbench_questions(call)),
        "letters": len(await operations.dead_letters(call, MAX_QUESTIONS)),
    }


@route("GET", "/v1/workbench/topology", **_INTERNAL)
async def workbench_topology(call: Call) -> dict[str, Any]:
    """Give the status, its picture, and each node's keys."""
    status, revision = await operations.status(call), call.server.served.revision
    return {
        "status": status,
        "svg": await asyncio.to_thread(pictures.live_svg, revision, status),
        "nodes": revision.document["nodes"],
        "problems": await operations.problems(call),
    }


@route("GET", "/v1/workbench/runs/{run_id}", **_INTERNAL)
async def workbench_run(call: Call, run_id: Name) -> dict[str, Any]:
    """Give a run with its picture, what it waits for, and its child runs."""
    detail = await runs.run_detail(call, run_id)
    run_id = detail.run.id  # it may have been named by its trace
    _, revision = await operations.revision(call, detail.run.revision)
    return {
        "detail": detail,
        "svg": await asyncio.to_thread(pictures.run_svg, revision, detail),
        "questions": [] if detail.run.ended else await runs.questions(call, run_id, MAX_QUESTIONS),
        "waiting": [] if detail.run.ended else await observing.waiting(call, run_id),
        "children": await search_runs(call, root=run_id, limit=50),
        "now": time.time(),
    }


@route("GET", "/v1/workbench/questions", **_INTERNAL)
async def workbench_questions(call: Call) -> list[Question]:
    """Give the questions that have waited longest."""
    return await runs.questions(call, limit=MAX_QUESTIONS)


@route("GET", "/v1/workbench/rollouts", **_INTERNAL)
async def workbench_rollouts(call: Call) -> Any:
    """Report on each node's latest canary or shadow."""
    nodes = [node.id for node in call.server.served.revision.graph.nodes]
    tried = await call.ask("nodes_with_rollouts", list[str])
    return [await operations.rollout(call, node) for node in nodes if node in tried]
