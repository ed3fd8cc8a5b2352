"""The work that the nodes do. Every system runs these same functions."""

import asyncio
import random


async def add_one(x: int) -> int:
    return x + 1


async def add_one_staggered(x: int) -> int:
    await asyncio.sleep(random.uniform(0.010, 0.030))
    return x + 1


async def add_one_in_50_ms(x: int) -> int:
    await asyncio.sleep(0.05)
    return x + 1


async def add_one_in_500_ms(x: int) -> int:
    await asyncio.sleep(0.5)
    return x + 1


async def total(short: int, long: int) -> int:
    return short + long


async def append_one(text: str) -> str:
    return f"{text}1"
