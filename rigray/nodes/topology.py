"""The `topology` node: a child run."""

from __future__ import annotations

from typing import Any

from rigray.nodes.context import Context
from rigray.nodes.setup import NodeSetup


class TopologyNode:
    def __init__(self, setup: NodeSetup) -> None:
        pass

    async def __call__(self, value: Any, ctx: Context) -> Any:
        return await ctx.call_child(value)
