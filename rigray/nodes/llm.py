"""The `llm` node."""

from collections.abc import Awaitable, Callable
from typing import Any

from rigray.nodes.context import Context
from rigray.nodes.model_calls import answer, warm
from rigray.nodes.prompts import Prompt
from rigray.nodes.setup import NodeSetup


async def build(setup: NodeSetup) -> Callable[[Any, Context], Awaitable[Any]]:
    """Build the function that runs the node's steps."""
    prompt = Prompt(setup)
    await warm(setup)

    async def ask(value: Any, ctx: Context) -> Any:
        return await answer(ctx, await prompt.question(ctx, value), setup.config)

    return ask
