"""The `excerpt` node."""

from typing import Any

from rigray import Context
from rigray.nodes.setup import NodeSetup


class ExcerptNode:
    """Built once in the node's actor, and called for each step."""

    def __init__(self, setup: NodeSetup) -> None:
        self._text = setup.template("text", text=True)
        self._words = setup.config["words"]

    async def __call__(self, value: Any, ctx: Context) -> str:
        words = ctx.render(self._text, value).split()
        return " ".join(words[: self._words]) + "…" * (len(words) > self._words)
