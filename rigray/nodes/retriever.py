"""The `retriever` node."""

from typing import Any

from rigray.errors import StepError
from rigray.nodes.context import Context
from rigray.nodes.memory_calls import Memories
from rigray.nodes.setup import NodeSetup


class RetrieverNode:
    """Searches its memory."""

    def __init__(self, setup: NodeSetup) -> None:
        self._config = setup.config
        self._query = setup.template("query")
        self._filter = setup.template("filter")

    async def __call__(self, value: Any, ctx: Context) -> Any:
        config, only = self._config, ctx.render(self._filter, value)
        if only["source"] is None and config["filter"]["source"] is not None:
            raise StepError("filter.source came out as null, which would allow every source", "bad_input", final=True)
        return await ctx.memory(config["memory"]).search(
            ctx.render(self._query, value), top_k=config["top_k"], min_score=config["min_score"], **only
        )


async def build(setup: NodeSetup) -> RetrieverNode:
    """Import what the memory needs, so that the first step does not wait for it."""
    if setup.service(Memories).get(setup.config["memory"]).embedding:
        from rigray.nodes import model_calls

        await model_calls.warm(setup)
    return RetrieverNode(setup)
