"""The `human` node."""

from typing import Any

from rigray.nodes.context import Context
from rigray.nodes.setup import NodeSetup


class HumanNode:
    """Puts its prompt to a person."""

    def __init__(self, setup: NodeSetup) -> None:
        self._prompt = setup.template("prompt", text=True)
        self._schema = setup.config["response_schema"]
        self._deadline_s = setup.config["deadline"]

    async def __call__(self, value: Any, ctx: Context) -> Any:
        return await ctx.ask(ctx.render(self._prompt, value), self._schema, deadline=self._deadline_s)
