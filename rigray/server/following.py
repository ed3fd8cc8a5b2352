"""Sends a run's progress as server-sent events, through a buffer that a slow reader cannot grow."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Self

from aiohttp import web

from rigray.client.connection import Connection
from rigray.errors import NotFound
from rigray.server.replies import HEADERS
from rigray.spec.messages import Outcome, Progress, Wait
from rigray.spec.values import encode

BUFFER_BYTES = 2**20
_HEARTBEAT_S = 15.0
_HEADERS = {**HEADERS, "Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}


def _event(name: str, data: Any) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), encode(data))


class Follower:
    """Follows one run. What does not fit the buffer is counted, and the reader is told how much it has missed."""

    def __init__(self, connection: Connection) -> None:
        self.response = web.StreamResponse(headers=_HEADERS)
        self._connection = connection
        self._buffer = bytearray()
        self._missed = 0
        self._stirred = asyncio.Event()
        self._wait: Wait | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._let_go()

    def _let_go(self) -> None:
        if self._wait:
            self._connection.abandon(self._wait.ticket, cancel=False)
            if not self._ended.cancel():
                self._ended.exception()  # or asyncio would log it as overlooked

    def follow(self, run_id: str) -> None:
        """Begin to collect a run's progress."""
        self._let_go()
        self._wait = Wait(self._connection.next_ticket(), run_id, follow=True)
        self._ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._ended.add_done_callback(lambda _: self._stirred.set())
        self._connection.followers[self._wait.ticket] = self._collect
        self._connection.send(self._wait, self._ended)

    def _collect(self, progress: Progress) -> None:
        if len(self._buffer) < BUFFER_BYTES:
            data = {"node": progress.node, "step": progress.step, "text": progress.text}
            self._buffer += _event(progress.kind, {"missed": None} if progress.kind == "lagged" else data)
        else:
            self._missed += 1
        self._stirred.set()

    @contextlib.asynccontextmanager
    async def events(self, request: web.BaseRequest, first: Any) -> AsyncIterator[Self]:
        """Open the response with a `run` event, and end it afterwards."""
        await self.response.prepare(request)
        await self.send("run", first)
        yield self
        await self.response.write_eof()

    async def send(self, name: str, data: Any) -> None:
        """Write one event, waiting for the reader."""
        await self.response.write(_event(name, data))

    async def relay(self, run_id: str) -> Outcome:
        """Write the run's progress until it ends, and return its outcome."""
        if self._wait and self._wait.run == run_id:
            with contextlib.suppress(NotFound):  # it was asked for while the run was still waiting for room
                return await self._relay()
        self.follow(run_id)
        return await self._relay()

    async def _relay(self) -> Outcome:
        while self._buffer or not self._ended.done():
            self._stirred.clear()
            if self._buffer:
                chunk = bytes(self._buffer) + (_event("lagged", {"missed": self._missed}) if self._missed else b"")
                self._buffer, self._missed = bytearray(), 0
                await self.response.write(chunk)
                continue
            try:
                async with asyncio.timeout(_HEARTBEAT_S):
                    await self._stirred.wait()
            except TimeoutError:
                await self.response.write(b":\n\n")  # keeps proxies from closing the connection
        return self._ended.result()
