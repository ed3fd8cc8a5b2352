"""The functions that the features' nodes run. Each does next to nothing, so what is timed is rigray."""

from typing import Any

from pydantic import BaseModel

import rigray


class Line(BaseModel):
    product: str
    price: float


class Order(BaseModel):
    number: int
    lines: list[Line]


def add_one_in_a_thread(x: int) -> int:
    return x + 1


async def renumber(order: Order) -> Order:
    order.number += 1
    return order


async def pass_on(value: Any) -> Any:
    return value


async def hub(x: int, ctx: rigray.Context) -> int:
    return await ctx.call("right", await ctx.call("left", x + 1))


@rigray.tool(effect="none")
async def successor(x: int) -> int:
    """Give the next number."""
    return x + 1
