"""The stream: links over WebSockets, with one frame for all the messages that are ready.

It demands a secret, and uses Ray's certificates when Ray runs with TLS.
"""

import asyncio
import hmac
import logging
import os
import socket
import ssl
from collections.abc import Callable, Sequence

import msgspec
import picows

from rigray.runtime.links import Link
from rigray.spec.messages import AnyMessage, Message

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[AnyMessage]).decode
_log = logging.getLogger("rigray.stream")
_log.setLevel(logging.WARNING)  # or a program that logs at INFO hears of every connection
_MAX_FRAME_BYTES = 2**40
"""Pools and the limit on a value bound a frame, and only a peer that has the secret can send one."""
# The kernel answers these probes even while a node blocks its event loop, so only a lost machine fails them.
_KEEPALIVE = {"TCP_KEEPIDLE": 3, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 4}


class Endpoint(msgspec.Struct, frozen=True):
    """Where a scheduler listens, and the secret that it demands."""

    url: str
    secret: str

    def __repr__(self) -> str:
        return f"<Endpoint {self.url}>"


class _SocketLink(Link):
    def __init__(self, transport: picows.WSTransport) -> None:
        super().__init__()
        self._transport = transport
        connection = transport.underlying_transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, setting in _KEEPALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), setting)

    def send(self, messages: Sequence[Message]) -> None:
        if self.is_open:
            self._transport.send(picows.WSMsgType.BINARY, _encode(messages))

    def close(self) -> None:
        self._transport.disconnect()

    def abort(self) -> None:
        self._transport.disconnect(graceful=False)

    def backlog(self) -> int:
        return self._transport.underlying_transport.get_write_buffer_size() if self.is_open else 0


class _Listener(picows.WSListener):
    def __init__(self, connected: Callable[[Link], None]) -> None:
        self._connected = connected

    def on_ws_connected(self, transport: picows.WSTransport) -> None:
        self._link = _SocketLink(transport)
        self._connected(self._link)

    def on_ws_frame(self, transport: picows.WSTransport, frame: picows.WSFrame) -> None:
        self._link.deliver(_decode(frame.get_payload_as_memoryview()))

    def on_ws_disconnected(self, transport: picows.WSTransport) -> None:
        self._link.closed()

    def pause_writing(self) -> None:
        """Senders look at `backlog` instead."""

    def resume_writing(self) -> None:
        pass


def _tls(protocol: ssl._SSLMethod) -> ssl.SSLContext:
    """As between Ray's own processes, each side shows the cluster's certificate and checks the other's."""
    context = ssl.SSLContext(protocol)
    context.load_cert_chain(os.environ["RAY_TLS_SERVER_CERT"], os.environ["RAY_TLS_SERVER_KEY"])
    context.load_verify_locations(os.environ["RAY_TLS_CA_CERT"])
    context.verify_mode = ssl.CERT_REQUIRED
    return context


async def listen(host: str, secret: str, accept: Callable[[Link], None]) -> tuple[Endpoint, asyncio.Server]:
    def listener(request: picows.WSUpgradeRequest) -> _Listener | None:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        return _Listener(accept) if hmac.compare_digest(offered, f"Bearer {secret}".encode()) else None

    tls = _tls(ssl.PROTOCOL_TLS_SERVER) if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true") else None
    server = await picows.ws_create_server(
        listener, host, 0, max_frame_size=_MAX_FRAME_BYTES, logger_name=_log, ssl=tls, backlog=1024
    )
    address = f"[{host}]" if ":" in host else host
    return Endpoint(f"{'wss' if tls else 'ws'}://{address}:{server.sockets[0].getsockname()[1]}", secret), server


async def connect(endpoint: Endpoint, connected: Callable[[Link], None]) -> None:
    """Open a link and hand it over before anything arrives on it. Raises `OSError`."""
    try:
        _, listener = await picows.ws_connect(
            lambda: _Listener(connected),
            endpoint.url,
            ssl_context=_tls(ssl.PROTOCOL_TLS_CLIENT) if endpoint.url.startswith("wss") else None,
            extra_headers={"Authorization": f"Bearer {endpoint.secret}"},
            max_frame_size=_MAX_FRAME_BYTES,
            max_redirects=0,
            logger_name=_log,
        )
    except picows.WSError as error:
        raise ConnectionError(f"{endpoint.url} refused the connection: {error}") from None
    except KeyError as error:
        raise ConnectionError(f"{endpoint.url} uses TLS, and {error} is not set") from None
    if listener is None:  # picows reports a peer that hung up before the handshake as a success
        raise ConnectionResetError(f"{endpoint.url} hung up")
