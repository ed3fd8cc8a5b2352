"""The WebSocket that `rigray.connect(url)` uses: a caller's link to the scheduler, with every message checked.

Runs go down a link of the caller's own. A request is never passed on: it calls the route of that name.
"""

import asyncio
import logging
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from rigray.errors import BadInput, EditRefused, Failure, RigrayError, Unavailable
from rigray.runtime.links import Link
from rigray.server.bodies import parse_json
from rigray.server.replies import INTERNAL_ERROR, Refused, cause
from rigray.server.routes import ROUTES, Call, route
from rigray.spec.messages import Abandon, Followed, Message, Reply, Request, Submit, Wait
from rigray.spec.values import MAX_VALUE_BYTES, encode

log = logging.getLogger("rigray.server")
MAX_FRAME_BYTES = MAX_VALUE_BYTES + 2**20
_MAX_UNSENT_UPDATES = 10_000
_RUN_ID = re.compile(r"[0-9a-f]{23}")
_unpack = msgspec.msgpack.Decoder(list[Submit | Wait | Abandon | Request]).decode


@route("GET", "/v1/connect", on_stream=False, openapi=None)
async def connect(call: Call) -> web.StreamResponse:
    """Open the stream."""
    socket = web.WebSocketResponse(max_msg_size=MAX_FRAME_BYTES, compress=False)
    if not socket.can_prepare(call.request):
        raise Refused(400, "malformed", "this path is the WebSocket of rigray.connect")
    relay = _Relay(call, socket)
    try:
        await call.server.dial(relay.connected)
    except OSError:
        raise Unavailable("the scheduler is restarting") from None
    await relay.run()
    return socket


class _Relay:
    def __init__(self, call: Call, socket: web.WebSocketResponse) -> None:
        self._call = call
        self._socket = socket
        self._unsent: list[Message] = []
        self._stirred = asyncio.Event()
        self._requests: dict[int, asyncio.Task[None]] = {}

    def connected(self, link: Link) -> None:
        self._link = link
        link.on_messages = self._post
        link.on_close = self._stirred.set
        link.send([Abandon(0, False)])  # the scheduler tells a link of its shutdown only once it has spoken

    def _post(self, messages: Sequence[Message]) -> None:
        is_behind = len(self._unsent) > _MAX_UNSENT_UPDATES
        self._unsent += [message for message in messages if not (is_behind and type(message) is Followed)]
        self._stirred.set()

    async def run(self) -> None:
        tasks = []
        try:
            await self._socket.prepare(self._call.request)
            tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            self._link.close()
            for task in (*tasks, *self._requests.values()):
                task.cancel()

    async def _write(self) -> None:
        """When the scheduler restarts, so does the caller's link: it knows what may be asked again."""
        while self._unsent or self._link.is_open:
            await self._stirred.wait()
            self._stirred.clear()
            while self._unsent:
                messages, self._unsent = self._unsent, []
                await self._socket.send_bytes(msgspec.msgpack.encode(messages))

    async def _read(self) -> None:
        async for frame in self._socket:
            try:
                messages = _unpack(frame.data if frame.type is WSMsgType.BINARY else b"")
            except msgspec.DecodeError, UnicodeError, RecursionError:
                await self._socket.close(code=WSCloseCode.UNSUPPORTED_DATA, message=b"not a frame of rigray's")
                return
            if passed := [message for message in messages if self._passes(message)]:
                self._link.send(passed)

    def _passes(self, message: Submit | Wait | Abandon | Request) -> bool:
        try:
            if isinstance(message, Request):
                self._requests[message.ticket] = asyncio.create_task(self._answer(message))
                return False
            if isinstance(message, Abandon):
                if task := self._requests.pop(message.ticket, None):
                    task.cancel()
            elif isinstance(message, Submit):
                self._check(message)
            elif "\0" in message.run:
                raise BadInput("that is not a run's id")
        except RigrayError as error:
            self._refuse(message.ticket, error)
            return False
        return True

    def _check(self, submit: Submit) -> None:
        if not _RUN_ID.fullmatch(submit.run):
            raise BadInput("that is not a run's id")
        keys = {"idempotency_key": submit.key, "routing_key": submit.routing_key, "session": submit.session}
        submit.value = self._call.submission(parse_json(submit.value), **keys).value

    async def _answer(self, request: Request) -> None:
        try:
            self._post([Reply(request.ticket, encode(await self._result(request)))])
        except RigrayError as error:
            self._refuse(request.ticket, error)
        except Exception:
            log.exception("the request %r failed", request.method)
            self._post([Reply(request.ticket, None, Failure(INTERNAL_ERROR.code, INTERNAL_ERROR.message))])
        finally:
            self._requests.pop(request.ticket, None)

    async def _result(self, request: Request) -> Any:
        found = ROUTES.get(request.method)
        if found is None or not found.on_stream:
            raise EditRefused(f'"{request.method[:80]}" cannot be done over HTTP. Connect by the deployment\'s name.')
        return await found.invoke(self._call, request.arguments)

    def _refuse(self, ticket: int, error: RigrayError) -> None:
        why = cause(error)
        self._post([Reply(ticket, None, Failure(BadInput.code if type(error) is Refused else why.code, why.message))])
