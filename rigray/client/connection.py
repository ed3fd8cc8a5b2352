"""A caller's line to a scheduler. It outlives the scheduler's restarts: it dials again, and asks again."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import itertools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, overload

import msgspec

from rigray.errors import BadInput, RigrayError, Unavailable, refusal
from rigray.runtime.links import Link
from rigray.runtime.loops import LoopThread
from rigray.spec.messages import Abandon, Closing, Followed, Outcome, Printed, Progress, Reply, Request, Submit, Wait

RECONNECT_PATIENCE_S = 120.0
_NOT_REPEATED = ("edit", "apply", "rollback", "answer")
_PROGRAM = os.urandom(8).hex()

Dial = Callable[[Callable[[Link], None]], Awaitable[None]]
"""Opens a link and hands it over. Raises `OSError` if that may work later, and `Unavailable` if it never will."""
AnyFuture = asyncio.Future[Any] | concurrent.futures.Future[Any]


def this_process() -> str:
    """Name this process, apart from its forks and from any with the same id on another machine."""
    return f"{_PROGRAM}-{os.getpid()}"


class Connection:
    """Sends messages from any thread, and gives each its answer."""

    def __init__(self, name: str, thread: LoopThread, dial: Dial, *, patience_s: float = RECONNECT_PATIENCE_S) -> None:
        self.name = name
        self.thread = thread
        self.next_ticket = itertools.count(1).__next__
        self.followers: dict[int, Callable[[Progress], None]] = {}
        self.on_question: Callable[[Followed], None] | None = None
        """Told when a run asks a person, if its outcome is awaited and its progress is not followed."""
        self.gone: RigrayError | None = None
        self.closed = threading.Event()
        self._dial = dial
        self._patience_s = patience_s
        self._loop = thread.loop
        self._link: Link | None = None
        self._pending: dict[int, tuple[Submit | Wait | Request, AnyFuture]] = {}
        self._outbox: deque[Submit | Wait | Request | Abandon] = deque()
        self._sent: set[int] = set()
        self._flush_is_due = False
        self._listening: dict[str, Any] | None = None
        self._redialling: asyncio.Task[None] | None = None

    def open(self) -> None:
        """Connect, or raise at once."""
        # In no context of the caller's, or a notebook would show all that nodes ever print under this cell.
        contextvars.Context().run(self.thread.run, self._dial_once())

    async def _dial_once(self) -> None:
        await self._dial(self._connected)

    async def open_patiently(self) -> None:
        """Connect from the connection's own thread, waiting for a scheduler that is restarting."""
        try:
            await self._dial_once()
        except OSError:
            await self._redial()

    # Any thread.

    def send(self, message: Submit | Wait | Request, future: AnyFuture) -> None:
        """Send a message with a ticket. The future gets its `Outcome` or `Reply`, or the error that refuses it."""
        self._pending[message.ticket] = (message, future)
        if self.gone:
            self._pending.pop(message.ticket, None)
            raise Unavailable(str(self.gone))
        self.post(message)

    def awaits(self, ticket: int) -> bool:
        """Say whether a ticket's answer is still wanted, and has not come."""
        return ticket in self._pending

    def abandon(self, ticket: int, *, cancel: bool) -> None:
        """Stop waiting for an answer and, with `cancel`, end its run."""
        self.followers.pop(ticket, None)
        if self._pending.pop(ticket, None) and not self.gone:
            self.post(Abandon(ticket, cancel))

    def post(self, message: Submit | Wait | Request | Abandon) -> None:
        """Send a message that gets no answer, and is not sent again."""
        self._outbox.append(message)
        if not self._flush_is_due:
            try:
                self._flush_is_due = True
                self._loop.call_soon_threadsafe(self._flush)
            except BaseException:  # Ctrl-C, after which nothing would ever be sent again
                self._flush_is_due = False
                raise

    def ask(self, message: Submit | Wait | Request, timeout_s: float | None = None, *, cancel: bool = False) -> Any:
        """Send a message and block for its answer. With `cancel`, giving up on it cancels its run."""
        if threading.current_thread() is self.thread.thread:
            raise BadInput(
                "a blocking call from an async node of the same local deployment would never return; await arun"
            )
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            self.send(message, future)
            return future.result(timeout_s)
        finally:
            self.abandon(message.ticket, cancel=cancel)

    async def ask_async(self, message: Submit | Wait | Request, *, cancel: bool = False) -> Any:
        """Like `ask`, awaited."""
        future = asyncio.get_running_loop().create_future()
        self.send(message, future)
        try:
            return await future
        except asyncio.CancelledError:
            self.abandon(message.ticket, cancel=cancel)
            raise

    @overload
    def request[T](self, method: str, returns: type[T], /, **arguments: Any) -> T: ...
    @overload
    def request(self, method: str, returns: Any, /, **arguments: Any) -> Any: ...
    def request(self, method: str, returns: Any, /, **arguments: Any) -> Any:
        """Call one of the scheduler's `on_` methods, and return its result as this type."""
        return msgspec.json.decode(self.ask(self._request(method, arguments)).result, type=returns)

    def request_within[T](self, timeout_s: float | None, method: str, returns: type[T], /, **arguments: Any) -> T:
        """Like `request`, but raises `TimeoutError` after so many seconds."""
        return msgspec.json.decode(self.ask(self._request(method, arguments), timeout_s).result, type=returns)

    async def request_async(self, method: str, returns: Any, /, **arguments: Any) -> Any:
        """Like `request`, awaited."""
        return msgspec.json.decode((await self.ask_async(self._request(method, arguments))).result, type=returns)

    def _request(self, method: str, arguments: dict[str, Any]) -> Request:
        plain = msgspec.to_builtins(arguments, builtin_types=[bytes])
        try:
            msgspec.msgpack.encode(plain)
        except (OverflowError, UnicodeError) as error:
            raise BadInput(f"{method}: {error}") from None
        return Request(self.next_ticket(), method, plain)

    def listen_to_prints(self) -> None:
        """Print here what nodes print: once, however many connections of this process listen."""
        self._listening = {"process": this_process()}
        self.request("listen", None, **self._listening)

    def close(self) -> None:
        """Hang up, after sending what is waiting. The deployment is not told to do anything."""

        def hang_up() -> None:
            self._flush()
            self.end(Unavailable(f'this handle to "{self.name}" is closed'))

        if not self.gone:
            self._loop.call_soon_threadsafe(hang_up)
            self.closed.wait(5)

    # The connection's own thread.

    def _flush(self) -> None:
        self._flush_is_due = False
        if self._link is not None and self._outbox:
            messages = [self._outbox.popleft() for _ in range(len(self._outbox))]
            self._sent.update(message.ticket for message in messages)
            self._sent.difference_update(message.ticket for message in messages if type(message) is Abandon)
            self._link.send(messages)

    def _connected(self, link: Link) -> None:
        self._link = link
        link.on_messages = self._receive
        link.on_close = self._disconnected
        if self._listening:
            self._outbox.appendleft(Request(0, "listen", self._listening))
        self._flush()

    def _receive(self, messages: Sequence[Outcome | Reply | Followed | Printed | Closing]) -> None:
        settled: list[tuple[AnyFuture, object]] = []
        for message in messages:
            if isinstance(message, Outcome | Reply):
                self._sent.discard(message.ticket)
                if entry := self._pending.pop(message.ticket, None):
                    is_refusal = isinstance(message, Reply) and message.failure
                    settled.append((entry[1], refusal(message.failure) if is_refusal and message.failure else message))
            elif isinstance(message, Followed):
                if follower := self.followers.get(message.ticket):
                    follower(message.progress)
                elif self.on_question and self.awaits(message.ticket):
                    self.on_question(message)
            elif isinstance(message, Printed):
                _show(message)
            else:
                self.end(
                    Unavailable(
                        f'"{self.name}" has been shut down. Its unfinished runs resume when it is deployed again.'
                    )
                )
        _settle(settled)

    def _disconnected(self) -> None:
        self._link = None
        if self.gone:
            return
        lost: list[tuple[AnyFuture, object]] = []
        for ticket in sorted(self._sent, reverse=True):
            if (entry := self._pending.get(ticket)) is None:
                continue
            message = entry[0]
            if isinstance(message, Request) and message.method in _NOT_REPEATED:
                why = (
                    f"the scheduler restarted during the {message.method}. See whether it was made before repeating it."
                )
                self._pending.pop(ticket, None)
                lost.append((entry[1], Unavailable(why)))
                continue
            if isinstance(message, Submit):
                message.resent = True
            self._outbox.appendleft(message)
        self._sent.clear()
        _settle(lost)
        self._redialling = self._loop.create_task(self._redial())

    async def _redial(self) -> None:
        give_up, pause_s = time.monotonic() + self._patience_s, 0.05
        while not self.gone:
            await asyncio.sleep(pause_s)
            try:
                await self._dial_once()
            except RigrayError as error:
                self.end(Unavailable(f'"{self.name}" cannot be reached: {error}'))
            except OSError as error:
                pause_s = min(pause_s * 1.5, 0.5)
                if time.monotonic() > give_up:
                    self.end(Unavailable(f'"{self.name}" has been out of reach for {self._patience_s:g} s: {error}'))
            else:
                return

    def end(self, error: RigrayError) -> None:
        """Give up for good, failing all that waits for an answer."""
        self.gone = self.gone or error
        entries = [self._pending.pop(ticket, None) for ticket in list(self._pending)]
        _settle([(entry[1], Unavailable(str(self.gone))) for entry in entries if entry])
        if self._link:
            self._link.close()
        self.closed.set()


def _show(printed: Printed) -> None:
    """A stream that is closed, or lacks a character, must not cost any caller its answer."""
    stream = sys.stderr if printed.stderr else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    with contextlib.suppress(OSError, ValueError):
        print(printed.text.encode(encoding, "backslashreplace").decode(encoding), end="", file=stream, flush=True)


def _settle(settled: list[tuple[AnyFuture, object]]) -> None:
    """Resolve futures, waking each caller's event loop once for all of its own."""
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[AnyFuture, object]]] = {}
    for entry in settled:
        if isinstance(entry[0], asyncio.Future):
            by_loop.setdefault(entry[0].get_loop(), []).append(entry)
        else:
            _resolve([entry])
    for loop, entries in by_loop.items():
        if not loop.is_closed():
            loop.call_soon_threadsafe(_resolve, entries)


def _resolve(entries: list[tuple[AnyFuture, object]]) -> None:
    for future, answer in entries:
        if future.done():
            continue
        if isinstance(answer, Exception):
            future.set_exception(answer)
        else:
            future.set_result(answer)
