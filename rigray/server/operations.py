"""The routes that report on the deployment, handle its events and dead letters, prune its store, and stop it."""

import contextlib
from typing import Annotated, Any

import msgspec

from rigray.errors import Unavailable
from rigray.journal.events import DeadLetter, EventInfo
from rigray.server.routes import Call, Limit, Name, Ordinal, route
from rigray.spec.reports import HistoryEntry, RolloutReport, Status
from rigray.spec.retention import Pruned
from rigray.spec.revision import Revision


class Topology(msgspec.Struct):
    """A revision as its author would write it. Credentials appear only by name."""

    revision: int
    document: dict[str, Any]


@route("GET", "/v1/status")
async def status(call: Call) -> Status:
    """Give the load, errors, latency and actors of each node and version."""
    return await call.ask("status", Status)


@route("GET", "/v1/history")
async def history(call: Call, limit: Limit = 20) -> list[HistoryEntry]:
    """List the latest revisions, newest first: who made each, when and why, and its diff."""
    return await call.ask("history", list[HistoryEntry], limit=limit)


@route()
async def revision(call: Call, number: Ordinal | None = None) -> tuple[int, Revision]:
    """Give a revision as the scheduler holds it."""
    return await call.ask("revision", tuple[int, Revision], number=number)


@route("GET", "/v1/topology")
async def topology(call: Call, revision: Ordinal | None = None) -> Topology:
    """Give the nodes, edges and settings of a revision: by default, the current one."""
    number, found = await call.ask("revision", tuple[int, Revision], number=revision)
    return Topology(number, found.document)


@route("GET", "/v1/nodes/{node}/rollout")
async def rollout(call: Call, node: Name, id: Name | None = None) -> RolloutReport:
    """Compare a node's latest canary or shadow, or the one with this id, with its stable version."""
    return await call.ask("rollout", RolloutReport, node=node, id=id)


@route()
async def rollout_end(call: Call, node: Name, id: Name) -> Any:
    """Report on a rollout once it has ended, however long that takes."""
    return await call.server.connection.request_async("rollout_end", RolloutReport, node=node, id=id)


@route("GET", "/v1/events")
async def events(
    call: Call, status: Name | None = None, limit: Limit = 20, before: Name | None = None
) -> list[EventInfo]:
    """List the inbox, newest first. For the next page, pass the last id as `before`."""
    return await call.ask("events", list[EventInfo], status=status, limit=limit, before=before)


@route("GET", "/v1/events/{event_id}")
async def event(call: Call, event_id: Name) -> EventInfo:
    """Give an event's status, and when it was received, acted on and confirmed."""
    return await call.ask("event", EventInfo, event_id=event_id)


@route("GET", "/v1/problems")
async def problems(call: Call) -> dict[str, str]:
    """Say why each event source or sink that does not work now does not."""
    return call.server.events.problems


@route("GET", "/v1/dead-letters")
async def dead_letters(call: Call, limit: Limit = 50, before: Name | None = None) -> list[DeadLetter]:
    """List dead letters, newest first. For the next page, pass the last id as `before`."""
    return await call.ask("dead_letters", list[DeadLetter], limit=limit, before=before)


@route("GET", "/v1/dead-letters/{letter_id}")
async def dead_letter(call: Call, letter_id: Name) -> DeadLetter:
    """Give a dead letter with its payload, or its bytes in base64."""
    return await call.ask("dead_letter", DeadLetter, letter_id=letter_id)


@route("POST", "/v1/dead-letters/{letter_id}/redrive")
async def redrive(call: Call, letter_id: Name, fresh: bool = False) -> str | None:
    """Try a dead letter again, and give the id of the run that does so, if there is one."""
    run_id: str | None = await call.server.connection.request_async("redrive", Any, letter_id=letter_id, fresh=fresh)
    return run_id


@route("DELETE", "/v1/dead-letters/{letter_id}")
async def drop(call: Call, letter_id: Name) -> None:
    """Delete a dead letter. Its event's idempotency key stays taken."""
    await call.ask("drop", type(None), letter_id=letter_id)


@route("POST", "/v1/prune")
async def prune(call: Call, older_than: Name, keys_older_than: Name | None = None, dry_run: bool = False) -> Pruned:
    """Delete the runs and events that ended longer ago than an age such as 30d. It answers once that is done."""
    report: Pruned = await call.server.connection.request_async(
        "prune", Pruned, older_than=older_than, keys_older_than=keys_older_than, dry_run=dry_run
    )
    return report


@route("POST", "/v1/shutdown")
async def shutdown(call: Call, drain_s: Annotated[float, msgspec.Meta(ge=0, le=86400)] = 10.0) -> None:
    """Stop the deployment. Running steps get `drain_s` seconds; unfinished runs resume at the next deploy."""
    with contextlib.suppress(Unavailable):  # which is the answer
        await call.server.connection.request_async("shutdown", None, drain_s=drain_s)
