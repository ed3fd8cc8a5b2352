"""The routes that change a running deployment without bringing code. Each makes one revision, or changes nothing."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from rigray.client.editing import edit_node
from rigray.errors import BadInput
from rigray.server.bodies import parse_json
from rigray.server.routes import ROUTES, Call, Name, Note, Ordinal, route
from rigray.spec.reports import Applied, RolloutReport
from rigray.spec.revision import Change

if TYPE_CHECKING:
    from rigray.topology.graph import TopologyGraph

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Patch = dict[str, Any]


def _change(call: Call, kind: str, reason: str, author: str) -> Change:
    return Change(kind=kind, summary="", reason=reason, author=call.signed(author), process="http")


class _Editor:
    """Makes one edit of one node from the stored revision."""

    def __init__(self, call: Call, node: str, reason: str, author: str) -> None:
        self._call = call
        self._node = node
        self._change = _change(call, "edit", reason, author)

    async def make(self, edit: Callable[[TopologyGraph], object], patch: Patch | None = None) -> Applied:
        return await asyncio.to_thread(self._make, edit, patch or {})

    def _make(self, edit: Callable[[TopologyGraph], object], patch: Patch) -> Applied:
        from rigray.server.no_code import check_patch, check_result

        def checked(graph: TopologyGraph) -> None:
            check_patch(self._node, graph.node(self._node)["type"], patch)
            edit(graph)

        connection = self._call.server.connection
        return edit_node(connection, self._node, self._change, checked, functools.partial(check_result, self._node))

    async def start_rollout(self, edit: Callable[[TopologyGraph], TopologyGraph], patch: Patch | None) -> RolloutReport:
        salts = []
        await self.make(lambda graph: salts.append(edit(graph).node(self._node)["candidate"]["salt"]), patch)
        return await self._call.ask("rollout", RolloutReport, node=self._node, id=salts[-1])


@route("POST", "/v1/nodes/{node}/swap")
async def swap(
    call: Call, node: Name, patch: Patch, withdraw: bool = False, reason: Note = "", author: Note = ""
) -> Applied:
    """Change a node's keys, such as its prompt, model, pool or replicas. Null removes a key."""
    editor = _Editor(call, node, reason, author)
    return await editor.make(lambda graph: graph.swap(node, patch=patch, withdraw=withdraw), patch)


@route("POST", "/v1/nodes/{node}/resize")
async def resize(call: Call, node: Name, limits: Patch, reason: Note = "", author: Note = "") -> Applied:
    """Change a node's `pool`, `replicas`, `queue` or `rate_limit`. Its actors keep running."""
    return await _Editor(call, node, reason, author).make(lambda graph: graph.resize(node, **limits), limits)


@route("POST", "/v1/nodes/{node}/remove")
async def remove(call: Call, node: Name, reason: Note = "", author: Note = "") -> Applied:
    """Take a node out, and join its predecessor to its successors."""
    return await _Editor(call, node, reason, author).make(lambda graph: graph.remove(node))


@route("POST", "/v1/nodes/{node}/canary")
async def canary(
    call: Call,
    node: Name,
    patch: Patch | None = None,
    weight: Share | None = None,
    steps: Annotated[list[Share], msgspec.Meta(max_length=100)] | None = None,
    margins: dict[Name, float | None] | None = None,
    reason: Note = "",
    author: Note = "",
) -> RolloutReport:
    """Send a share of runs to a patched node: a fixed `weight`, or rising `steps` that are judged."""
    return await _Editor(call, node, reason, author).start_rollout(
        lambda graph: graph.canary(node, patch=patch, weight=weight, steps=steps, margins=margins), patch
    )


@route("POST", "/v1/nodes/{node}/shadow")
async def shadow(
    call: Call, node: Name, patch: Patch | None = None, weight: Share = 1.0, reason: Note = "", author: Note = ""
) -> RolloutReport:
    """Give a patched node copies of real inputs. Its results reach no run."""
    editor = _Editor(call, node, reason, author)
    return await editor.start_rollout(lambda graph: graph.shadow(node, patch=patch, weight=weight), patch)


@route("POST", "/v1/nodes/{node}/promote")
async def promote(call: Call, node: Name, reason: Note = "", author: Note = "") -> Applied:
    """Make a node's canary, or its shadow, its only version."""
    return await _Editor(call, node, reason, author).make(lambda graph: graph.promote(node))


@route("POST", "/v1/nodes/{node}/abort")
async def abort(call: Call, node: Name, reason: Note = "", author: Note = "") -> Applied:
    """End a node's canary or shadow. Steps that have not started use the stable version."""
    return await _Editor(call, node, reason, author).make(lambda graph: graph.abort(node))


@route("POST", "/v1/rollback")
async def rollback(call: Call, to: Ordinal | None = None, reason: Note = "", author: Note = "") -> Applied:
    """Append a revision like the one before, or like revision `to`. Repeating it goes further back."""
    change = _change(call, "rollback", reason, author)
    applied: Applied = await call.server.connection.request_async("rollback", Applied, change=change, to=to)
    return applied


@route()
async def edit(call: Call, operation: str, arguments: bytes) -> Any:
    """Make one of these edits, with its arguments as JSON. A connection never repeats a request of this name."""
    given = parse_json(arguments)
    if operation not in ("swap", "resize", "remove", "canary", "shadow", "promote", "abort") or type(given) is not dict:
        raise BadInput(f'"{operation[:80]}" with these arguments is not an edit')
    return await ROUTES[operation].invoke(call, given)
