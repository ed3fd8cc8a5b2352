"""The routes that fork a run, and give one as a case for replay."""

from __future__ import annotations

from typing import Annotated

import msgspec

from rigray.client.submitting import submission
from rigray.journal.history import RunInfo
from rigray.server.routes import Call, Name, route
from rigray.spec.cases import Case

Names = Annotated[list[Name], msgspec.Meta(max_length=1000)]
RunId = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{23}\Z")]


@route("POST", "/v1/runs/{run_id}/fork", on_stream=False)
async def fork_run(call: Call, run_id: Name, from_node: Name | Names, latest: bool = False) -> RunInfo:
    """Start a run that reuses this one's results, and runs a node and all that follows from it again."""
    new_id = submission(call.server.connection, None, wait=False).run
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
