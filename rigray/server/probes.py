"""The routes that tell a supervisor whether the server is alive, and whether it takes runs."""

import asyncio

import msgspec

from rigray.errors import Unavailable
from rigray.server.routes import Call, route

_READY_PATIENCE_S = 2.0


class Health(msgspec.Struct):
    """Which deployment answers, and at which revision."""

    name: str
    revision: int


@route("GET", "/healthz", is_open=True)
async def healthz(call: Call) -> Health:
    """Answer as long as the server itself is alive."""
    return Health(call.server.connection.name, call.server.served.number)


@route("GET", "/readyz", is_open=True)
async def readyz(call: Call) -> Health:
    """Answer 200 while the scheduler takes runs, and otherwise 503."""
    try:
        async with asyncio.timeout(_READY_PATIENCE_S):
            is_ready = await call.ask("is_ready", bool)
    except TimeoutError:
        raise Unavailable("the scheduler does not answer: it is restarting, or its store is out of reach") from None
    if not is_ready:
        raise Unavailable("the scheduler is starting or stopping")
    return await healthz(call)
