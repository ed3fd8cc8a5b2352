"""The `tool` node."""

from collections.abc import Awaitable, Callable
from typing import Any

from rigray.nodes.context import Context
from rigray.nodes.setup import NodeSetup
from rigray.nodes.tool_calls import call_tool, toolbox


async def build(setup: NodeSetup) -> Callable[[Any, Context], Awaitable[Any]]:
    """Load the node's tool, and return what calls it with a step's input."""
    name = setup.config["tool"]
    await setup.service(toolbox)[name].load()

    async def step(value: Any, ctx: Context) -> Any:
        return await call_tool(ctx, name, {} if value is None else value)

    return step
