"""The routes that give metrics, the audit trail, costs, and what a run is waiting for."""

import asyncio
from typing import Annotated

import msgspec
from aiohttp import web

from rigray.journal.audit import MAX_PAGE, AuditEntry, AuditFilter, Spending
from rigray.journal.waits import Waiting
from rigray.observe.metrics import CONTENT_TYPE, Exposition, Sample
from rigray.server.routes import Call, Name, route

Page = Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)]
Position = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


@route("GET", "/metrics", is_open=True, on_stream=False, openapi=None)
async def metrics(call: Call) -> web.Response:
    """Give the metrics, in Prometheus's text format."""
    scrape = Exposition(call.server.connection.name, await call.ask("metrics", list[Sample]))
    return web.Response(body=await asyncio.to_thread(scrape.text), headers={"Content-Type": CONTENT_TYPE})


@route()
async def audit(call: Call, wanted: AuditFilter, limit: Page, before: Position | None) -> list[AuditEntry]:
    """List the audit trail, for a handle."""
    return await call.ask("audit", list[AuditEntry], wanted=wanted, limit=limit, before=before)


@route()
async def costs(call: Call, by: Name, wanted: AuditFilter) -> list[Spending]:
    """Rank costs, for a handle."""
    return await call.ask("costs", list[Spending], by=by, wanted=wanted)


@route("GET", "/v1/audit", on_stream=False)
async def list_audit(
    call: Call,
    kind: Name | None = None,
    run: Name | None = None,
    node: Name | None = None,
    target: Name | None = None,
    who: Name | None = None,
    outcome: Name | None = None,
    since: Name | None = None,
    until: Name | None = None,
    limit: Page = 50,
    before: Position | None = None,
) -> list[AuditEntry]:
    """List calls, refusals, answers and edits, newest first. For the next page, pass the last id as `before`."""
    return await audit(call, AuditFilter(kind, run, node, target, who, outcome, since, until), limit, before)


@route("GET", "/v1/costs", on_stream=False)
async def rank_costs(
    call: Call,
    by: Name = "node",
    run: Name | None = None,
    node: Name | None = None,
    since: Name | None = None,
    until: Name | None = None,
) -> list[Spending]:
    """Rank what calls cost, by node, tool, model or topology."""
    return await costs(call, by, AuditFilter(run=run, node=node, since=since, until=until))


@route("GET", "/v1/runs/{run_id}/waiting")
async def waiting(call: Call, run_id: Name) -> list[Waiting]:
    """Say what each unfinished step of a run, and of its child runs, is waiting for."""
    return await call.ask("waiting", list[Waiting], run_id=run_id)
