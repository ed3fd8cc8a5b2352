"""The `template` node."""

from typing import Any

from rigray.nodes.context import Context
from rigray.nodes.setup import NodeSetup


class TemplateNode:
    def __init__(self, setup: NodeSetup) -> None:
        self._template = setup.template("template", text=True)

    async def __call__(self, value: Any, ctx: Context) -> Any:
        return ctx.render(self._template, value)
