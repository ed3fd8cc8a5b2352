"""Tools that count their calls, and an agent that has them."""

import os

import pytest

import rigray


def shop_tools(tally):
    async def stock(product: str) -> int:
        """Count what is left of a product."""
        tally.add(f"stock {product}")
        if product == "unknown":
            raise LookupError("no such product")
        if product == "remote" and not os.path.exists(f"{tally.path}.mended"):
            raise ConnectionError("the other warehouse is down")
        return len(product)

    async def order(product: str) -> str:
        """Order more of a product."""
        tally.add(f"order {product}")
        if product == "slow":
            await tally.gate()
        return f"order-{product}"

    return {"stock": {"call": stock, "effect": "none"}, "order": {"call": order}}


def shop(model, tally, *, contracts=None, budget=None, **keys):
    tools = {name: {**tool, **(contracts or {}).get(name, {})} for name, tool in shop_tools(tally).items()}
    graph = rigray.TopologyGraph("shop", models={"default": model.model()}, tools=tools, budget=budget)
    graph.add_node("clerk", type="agent", **{"tools": list(tools), "retry_delay": 0, **keys})
    return graph


def failure_of(app, value="Is there tea?"):
    with pytest.raises(rigray.RunFailed) as caught:
        app.run(value)
    return caught.value


def calls_of(app, kind):
    steps = app.get_run(app.runs()[0].id).steps()
    return [call for step in steps for call in step.calls if call.kind == kind]
