"""Queries that may be long are generators, which pause often so that a scheduler can do its work in between."""

import asyncio
import time
from collections.abc import Generator

_TURN_S = 0.003
_REST_S = 0.001
type Query[T] = Generator[None, None, T]


def at_once[T](query: Query[T]) -> T:
    """Carry a query out without pausing."""
    try:
        while True:
            next(query)
    except StopIteration as end:
        result: T = end.value
        return result


async def in_turns[T](query: Query[T]) -> T:
    """Carry a query out, letting the event loop turn every few milliseconds. A short one never waits."""
    try:
        while True:
            rest_at = time.monotonic() + _TURN_S
            next(query)
            while time.monotonic() < rest_at:
                next(query)
            await asyncio.sleep(_REST_S)
    except StopIteration as end:
        result: T = end.value
        return result
