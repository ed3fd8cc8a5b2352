"""A link: one end of an ordered, two-way line of messages, within a process or over the stream."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from rigray.spec.messages import Message


class Link:
    """Its user sets `on_messages` and `on_close`. Sending never blocks, and what is sent together arrives together."""

    def __init__(self) -> None:
        self.on_messages: Callable[[Sequence[Any]], None] = lambda messages: None
        self.on_close: Callable[[], None] = lambda: None
        self.on_error: Callable[[Exception], None] | None = None
        """Gets what `on_messages` raises."""
        self.is_open = True

    def send(self, messages: Sequence[Message]) -> None:
        """Send messages. On a link that has closed, they are dropped."""

    def close(self) -> None:
        """Close both ends, after what has been sent."""

    def abort(self) -> None:
        """Close without waiting for a peer that may never read."""
        self.close()

    def backlog(self) -> int:
        """Return how many bytes the peer has yet to take."""
        return 0

    def deliver(self, messages: Sequence[Message]) -> None:
        try:
            if self.is_open:
                self.on_messages(messages)
        except Exception as error:
            if self.on_error is None:
                raise
            self.on_error(error)

    def closed(self) -> None:
        if self.is_open:
            self.is_open = False
            self.on_close()


class _MemoryLink(Link):
    peer: _MemoryLink

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()

    def send(self, messages: Sequence[Message]) -> None:
        try:
            self.peer.deliver(messages)  # at once, since receivers only ever answer in a later turn of the loop
        except Exception as error:
            self._loop.call_exception_handler({"message": "a link's receiver failed", "exception": error})

    def close(self) -> None:
        self._loop.call_soon(self.peer.closed)
        self._loop.call_soon(self.closed)


def memory_pair() -> tuple[Link, Link]:
    """Make both ends of a link within the running event loop."""
    one, other = _MemoryLink(), _MemoryLink()
    one.peer, other.peer = other, one
    return one, other
