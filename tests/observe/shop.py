"""A topology with a model and a tool, for the tests of what is shown about its runs."""

import rigray
from rigray.testing import Say

PRICE = {"input": 1000, "output": 2000}
REPLY = Say("tea", usage=(10, 5))
COST = 0.02
"""Of one reply."""


@rigray.tool(effect="none")
def stock(product: str) -> int:
    """Count what is left of a product."""
    if product != "tea":
        raise LookupError(f"no {product}")
    return 3


async def count(product: str, ctx: rigray.Context) -> int:
    return await ctx.tool("stock", product=product)


def shop(server, name="shop", **settings):
    graph = rigray.TopologyGraph(name, models={"default": server.model(price=PRICE)}, tools=[stock], **settings)
    graph.add_node("read", type="llm", prompt="What is wanted? {{ input }}")
    graph.add_node("count", count, tools=["stock"])
    graph.add_edge("read", "count")
    return graph


def counter(**settings):
    return rigray.TopologyGraph("counter", tools=[stock], **settings).add_node("count", count, tools=["stock"])
