"""The route that prunes the store."""

from __future__ import annotations

from rigray.server.routes import Call, Name, route
from rigray.spec.retention import Pruned


@route("POST", "/v1/prune")
async def prune(call: Call, older_than: Name, keys_older_than: Name | None = None, dry_run: bool = False) -> Pruned:
    """Delete the runs and events that ended longer ago than an age such as 30d. It answers once that is done."""
    report: Pruned = await call.server.connection.request_async(
        "prune", Pruned, older_than=older_than, keys_older_than=keys_older_than, dry_run=dry_run
    )
    return report
