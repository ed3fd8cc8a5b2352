"""Queries that may be long are generators, which pause often so that a scheduler can do its work in between."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Generator
from typing import TypeVar

_TURN_S = 0.003
_REST_S = 0.001
_Result = TypeVar("_Result")
Query = Generator[None, None, _Result]


def at_once(query: Query[_Result]) -> _Result:
    """Carry a query out without pausing."""
    try:
        while True:
            next(query)
    except StopIteration as end:
        result: _Result = end.value
        return result


async def in_turns(query: Query[_Result]) -> _Result:
    """Carry a query out, letting the event loop turn every few milliseconds. A short one never waits."""
    try:
        while True:
            rest_at = time.monotonic() + _TURN_S
            next(query)
            while time.monotonic() < rest_at:
                next(query)
            await asyncio.sleep(_REST_S)
    except StopIteration as end:
        result: _Result = end.value
        return result
