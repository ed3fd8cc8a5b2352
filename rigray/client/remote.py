"""A handle to a deployment that is reached by its server's URL, and the link that it uses."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import aiohttp
import msgspec
from yarl import URL

from rigray.client.connection import Connection
from rigray.client.deployment import Deployment
from rigray.client.editing import change_by_us, graph_of, revision_of
from rigray.client.rollouts import Rollout
from rigray.client.serving import TOKEN_VARIABLE, given_token, token_kept_for
from rigray.errors import BadInput, EditRefused, NotFound
from rigray.runtime.links import Link
from rigray.runtime.loops import LoopThread
from rigray.spec.messages import AnyMessage, Message
from rigray.spec.reports import Applied, RolloutReport
from rigray.spec.values import Unstorable, to_value

if TYPE_CHECKING:
    from rigray.topology.graph import TopologyGraph

_TIMEOUT_S = 10.0
_HEARTBEAT_S = 30.0
_CLOSE_S = 1.0
_FRAME_BYTES = 2**19
"""A frame is sent once it has grown to this, so it is never much larger than its last value."""
_unpack = msgspec.msgpack.Decoder(list[AnyMessage]).decode


def connect_url(url: str, token: str | None = None) -> RemoteDeployment:
    """Connect to a server. The token is by default `RIGRAY_TOKEN`, or the one kept in this folder for that URL."""
    base = _base(url)
    token = given_token(token) or token_kept_for(base)
    if token is None:
        raise BadInput(f"{base} needs its token. Set {TOKEN_VARIABLE}; a generated one is in its .rigray/NAME.token")
    thread = LoopThread("rigray-remote")
    connection = Connection(base, thread, lambda connected: _dial(base, token, connected))

    def release() -> None:
        connection.close()
        thread.stop()
        thread.thread.join(2 * _CLOSE_S)  # while it says goodbye

    try:
        try:
            connection.open()
        except OSError as error:
            raise NotFound(f"no deployment answers at {base}: {error}") from None
        connection.name = connection.request("healthz", dict)["name"]
    except BaseException:
        release()
        raise
    return RemoteDeployment(connection, owns=False, release=release)


def _base(text: str) -> str:
    with contextlib.suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and not (url.user or url.password or url.query_string):
            return str(url.with_fragment(None)).rstrip("/")
    raise BadInput(
        f"a server's URL reads like http://127.0.0.1:3030, with no query. Its token goes in {TOKEN_VARIABLE}"
    )


async def _dial(base: str, token: str, connected: Callable[[Link], None]) -> None:
    closing = aiohttp.ClientWSTimeout(ws_close=_CLOSE_S)
    session = aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"})
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            socket = await session.ws_connect(
                f"{base}/v1/connect", max_msg_size=0, heartbeat=_HEARTBEAT_S, timeout=closing
            )
    except BaseException as error:
        await session.close()
        status = error.status if isinstance(error, aiohttp.ClientResponseError) else None
        if status == 401:
            raise BadInput(f"{base} refused the token. Set {TOKEN_VARIABLE} to the server's.") from None
        if status and status < 500:
            raise NotFound(f"{base} is not the URL of a rigray server: it answered {status}") from None
        if isinstance(error, aiohttp.ClientError | TimeoutError):
            raise ConnectionError(f"it answered {status}" if status else str(error) or "it is silent") from None
        raise
    connected(_WebSocketLink(session, socket))


class _WebSocketLink(Link):
    def __init__(self, session: aiohttp.ClientSession, socket: aiohttp.ClientWebSocketResponse) -> None:
        super().__init__()
        self._socket = socket
        self._unsent: deque[Message] = deque()
        self._stirred = asyncio.Event()
        self._is_closing = False
        self._running = asyncio.create_task(self._run(session))

    def send(self, messages: Sequence[Message]) -> None:
        self._unsent += messages
        self._stirred.set()

    def close(self) -> None:
        self._is_closing = True
        self._stirred.set()

    async def _run(self, session: aiohttp.ClientSession) -> None:
        try:
            async with session:
                await self._read()
        finally:
            self.closed()

    async def _read(self) -> None:
        writing = asyncio.create_task(self._write())
        try:
            async for frame in self._socket:
                if frame.type is aiohttp.WSMsgType.BINARY:
                    self.deliver(_unpack(frame.data))
        finally:
            writing.cancel()
            if self._is_closing:  # its thread may be stopping already, and an abandoned run is still to be cancelled
                await self._flush()
            await self._socket.close()

    async def _write(self) -> None:
        while not self._is_closing:
            await self._stirred.wait()
            self._stirred.clear()
            await self._flush()
        await self._socket.close()

    async def _flush(self) -> None:
        with contextlib.suppress(ConnectionError):  # the reader notices too
            while self._unsent:
                frame, size = [], 0
                while self._unsent and size < _FRAME_BYTES:
                    frame.append(msgspec.Raw(packed := msgspec.msgpack.encode(self._unsent.popleft())))
                    size += len(packed)
                await self._socket.send_bytes(msgspec.msgpack.encode(frame))


class RemoteDeployment(Deployment):
    """What `rigray.connect(url)` returns. The server makes its edits, and refuses any that carry code."""

    @property
    def graph(self) -> TopologyGraph:
        """A copy of the current graph, without the code of its nodes."""
        return graph_of(revision_of(self._connection)[1])

    def _edit[T](self, returns: type[T], operation: str, node: str, reason: str, **arguments: Any) -> T:
        arguments |= {"node": node, "reason": reason, "author": change_by_us(operation).author}
        try:
            encoded = to_value(arguments, operation)
        except Unstorable as error:
            raise EditRefused(str(error)) from None
        return self._connection.request("edit", returns, operation=operation, arguments=encoded)

    def swap(
        self, node: str, target: Any = None, /, *, withdraw: bool = False, reason: str = "", **keys: Any
    ) -> Applied:
        """Change a node's keys. Runs under way keep the old version, unless it is withdrawn."""
        return self._edit(Applied, "swap", node, reason, withdraw=withdraw, patch=_patch(target, keys))

    def resize(self, node: str, *, reason: str = "", **limits: Any) -> Applied:
        """Change a node's `pool`, `replicas`, `queue` or `rate_limit`."""
        return self._edit(Applied, "resize", node, reason, limits=limits)

    def remove(self, node: str, *, reason: str = "") -> Applied:
        """Take a node out, and join its predecessor to its successors."""
        return self._edit(Applied, "remove", node, reason)

    def canary(self, node: str, target: Any = None, /, *, reason: str = "", **keys: Any) -> Rollout:
        """Send a share of runs to a `patch`: a fixed `weight`, or rising `steps` that are judged."""
        return self._start("canary", node, target, reason, keys, ("weight", "steps", "margins"))

    def shadow(self, node: str, target: Any = None, /, *, reason: str = "", **keys: Any) -> Rollout:
        """Give a `patch` copies of real inputs. Its results reach no run."""
        return self._start("shadow", node, target, reason, keys, ("weight",))

    def _start(
        self, operation: str, node: str, target: Any, reason: str, keys: dict[str, Any], own: Sequence[str]
    ) -> Rollout:
        settings = {name: keys.pop(name) for name in own if name in keys}
        report = self._edit(RolloutReport, operation, node, reason, patch=_patch(target, keys), **settings)
        return Rollout(self, node, report.id)

    def promote(self, node: str, *, reason: str = "") -> Applied:
        """Make a node's canary, or its shadow, its only version."""
        return self._edit(Applied, "promote", node, reason)

    def abort(self, node: str, *, reason: str = "") -> Applied:
        """End a node's canary or shadow."""
        return self._edit(Applied, "abort", node, reason)

    def rollback(self, to: int | None = None, *, reason: str = "") -> Applied:
        """Append a revision like the one before, or like revision `to`."""
        author = change_by_us("rollback").author
        return self._connection.request("rollback", Applied, to=to, reason=reason, author=author)

    def edit(self, **options: Any) -> NoReturn:
        """Refused: a whole graph can hold code."""
        raise _no_code("a whole graph")

    def apply(self, graph: TopologyGraph | str | os.PathLike[str], **options: Any) -> NoReturn:
        """Refused: a whole graph can hold code."""
        raise _no_code("a whole graph")


def _patch(target: Any, keys: dict[str, Any]) -> dict[str, Any]:
    if target is not None or keys.pop("score", None) is not None:
        raise _no_code("a function")
    return {**(keys.pop("patch", None) or {}), **keys}


def _no_code(what: str) -> EditRefused:
    return EditRefused(
        f"{what} cannot be sent to a URL, since the server accepts no code. "
        "Make that edit on the deployment's machine or cluster, connected by its name."
    )
