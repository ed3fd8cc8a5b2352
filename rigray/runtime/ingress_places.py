"""Where an ingress runs, what it is told, and the place that the `local` host gives it: a thread of this process."""

import asyncio
import atexit
import errno
import ipaddress
import pkgutil
import secrets
import socket
from collections.abc import Awaitable, Callable
from typing import Protocol

import msgspec

from rigray.errors import BadInput
from rigray.runtime import stream
from rigray.runtime.hosts import LocalHost
from rigray.runtime.links import Link
from rigray.runtime.loops import LoopThread
from rigray.spec.revision import Revision

_SERVER = "rigray.server.main:Server"
PORT = 3030
IN_USE = "it is in use"
STOP_TIMEOUT_S = 10.0
_LAST_ANSWERS_S = 3.0


def is_loopback(host: str) -> bool:
    """Say whether a name or an address can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Address(msgspec.Struct, frozen=True):
    """Where the ingress listens, and the token that it demands."""

    bind: str
    port: int
    token: str

    @property
    def url(self) -> str:
        return f"http://{f'[{self.bind}]' if ':' in self.bind else self.bind}:{self.port}"

    def __repr__(self) -> str:
        return f"<Address {self.url}>"


class Wanted(msgspec.Struct, frozen=True):
    """An address as it is asked for. What is left out stays as it is, or has its default."""

    bind: str | None
    port: int | None
    token: str

    def given(self, current: Address | None) -> Address:
        """Fill it in. Port 0, too, is content with the current one."""
        if current:
            return Address(self.bind or current.bind, self.port or current.port, self.token)
        return Address(self.bind or "127.0.0.1", PORT if self.port is None else self.port, self.token)

    def __repr__(self) -> str:
        return f"<Wanted {self.bind} {self.port}>"


class Served(msgspec.Struct, frozen=True):
    """A revision with its credentials. `mark` changes when either does."""

    mark: str
    number: int
    revision: Revision
    secrets: dict[str, str]

    def __repr__(self) -> str:
        return f"<Served revision {self.number}>"


def api_node(revision: Revision) -> str | None:
    """Return the node whose result `api.output` names, by its id or by its `output`."""
    if (name := (revision.settings.get("api") or {}).get("output")) is None:
        return None
    return str(next((keys["id"] for keys in revision.document["nodes"] if keys.get("output") == name), name))


def listening_socket(address: Address) -> socket.socket:
    """Bind an address, or say why that cannot be done."""
    family = socket.AF_INET6 if ":" in address.bind else socket.AF_INET
    try:
        return socket.create_server((address.bind, address.port), family=family, backlog=4096)
    except (OSError, TypeError) as error:
        is_taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        reason = IN_USE if is_taken else str(getattr(error, "strerror", error)).partition(" (")[0]
        raise BadInput(
            f"cannot listen on port {address.port} of {address.bind}: {reason}. Choose another port or address."
        ) from None


class Server(Protocol):
    """What runs in an ingress. It lives above this package, and is found by name."""

    async def start(self) -> None:
        """Connect and listen. Raises a `RigrayError`, having left nothing open."""

    async def stop_intake(self) -> None:
        """Free the port and take no more work, but go on answering those who wait."""

    async def run(self) -> None:
        """Serve until the deployment is gone."""


def new_server(
    name: str, address: Address, thread: LoopThread, dial: Callable[[Callable[[Link], None]], Awaitable[None]]
) -> Server:
    """Build the server, whose methods are to be awaited in `thread`."""
    server: Server = pkgutil.resolve_name(_SERVER)(name, address, thread, dial)
    return server


class Place(Protocol):
    """Holds a deployment's one ingress."""

    lock: asyncio.Lock

    async def address(self) -> Address | None:
        """Return where the ingress listens, if there is one."""

    async def start(self, address: Address) -> None:
        """Start the ingress, and return once it listens."""

    async def stop_intake(self) -> None:
        """Have the ingress, if there is one, take no more work."""


class InProcess:
    """The ingress has its own thread, so that a node at a breakpoint does not hang it, and dials the stream."""

    def __init__(self, name: str, host: LocalHost) -> None:
        self.lock = asyncio.Lock()
        self._name = name
        self._host = host
        self._running: tuple[Address, Server, LoopThread] | None = None

    async def address(self) -> Address | None:
        return self._running[0] if self._running else None

    async def start(self, address: Address) -> None:
        endpoint, self._listener = await stream.listen("127.0.0.1", secrets.token_urlsafe(32), self._host.accept)
        thread = LoopThread(f"rigray-{self._name}-ingress")
        try:
            server = await asyncio.to_thread(
                new_server, self._name, address, thread, lambda connected: stream.connect(endpoint, connected)
            )
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(server.start(), thread.loop))
        except BaseException:
            self._listener.close()
            thread.stop()
            raise
        self._running = (address, server, thread)
        asyncio.run_coroutine_threadsafe(server.run(), thread.loop).add_done_callback(lambda _: thread.stop())

    async def stop_intake(self) -> None:
        if self._running:
            _, server, thread = self._running
            self._running = None
            self._listener.close()
            del self._listener  # it refers to the host, which would then never be freed
            atexit.register(thread.thread.join, _LAST_ANSWERS_S)
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(server.stop_intake(), thread.loop))
