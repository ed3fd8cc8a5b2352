"""What every broker offers: confirmed publishing, and batches of messages that the caller acknowledges."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from rigray.errors import BadInput, Unavailable, suggest
from rigray.spec.brokers import SCHEMES
from rigray.spec.extras import require

_ADAPTERS = {
    "redis": ("redis_streams", "RedisBroker"),
    "rabbitmq": ("rabbitmq", "RabbitBroker"),
    "kafka": ("kafka", "KafkaBroker"),
}
_PATIENCE_S = 30.0
"""How long a broker may stay silent before it counts as down."""
_RECONNECT_DELAY_S = 0.5
WAIT_S = 60.0
"""How long a read blocks. One without an end would never notice a connection that has silently died."""

Outgoing = tuple[bytes, Mapping[str, str]]
"""A body and its headers."""

log = logging.getLogger("rigray.events")


@dataclass(frozen=True)
class Message:
    """One delivery. The same message may be delivered again, until it is acknowledged."""

    body: bytes
    headers: dict[str, str]
    id: str | None
    """The same in every delivery of this message. On RabbitMQ, only if its sender set `message_id`."""
    receipt: Any = field(default=None, repr=False, compare=False)
    is_redelivered: bool = field(default=False, compare=False)
    """On RabbitMQ, whether a reader has been sent it before."""


def open_broker(
    type: str,
    url: str,
    topic: str = "",
    group: str = "rigray",
    *,
    reclaim_after_s: float = 10.0,
    for_replies: bool = False,
) -> Broker:
    """Return a broker, which connects when first used. `topic` and `group` say what `receive` reads.

    On Redis, an entry that another reader has left unacknowledged is taken over after `reclaim_after_s`.
    With `for_replies`, it reads what others `reply` to its `topic` attribute, for as long as it is open.
    """
    if type not in _ADAPTERS:
        raise BadInput(f'there is no broker type "{type}".{suggest(type, _ADAPTERS)}')
    module, name = _ADAPTERS[type]
    adapter = getattr(require(f"{__package__}.{module}", type, f"a {type} broker"), name)
    if url.partition("://")[0] not in SCHEMES[type]:
        raise BadInput(f"the url of a {type} broker begins with {' or '.join(f'{s}://' for s in SCHEMES[type])}")
    try:
        broker: Broker = adapter(url, topic, group, reclaim_after_s, for_replies)
    except ValueError as error:
        raise BadInput(f"the url of the {type} broker cannot be read: {error}") from None
    return broker


class Broker(ABC):
    """A connection that mends itself. Any number of tasks may publish and acknowledge, while one receives."""

    errors: ClassVar[tuple[type[BaseException], ...]]
    """What the adapter's library raises when the broker is down, or refuses."""
    max_bytes: ClassVar[int]
    """The largest body that it takes under its default settings, leaving room for headers."""

    def __init__(self, url: str, topic: str, group: str, reclaim_after_s: float, for_replies: bool) -> None:
        self.topic = topic
        self.problem: str | None = None
        """Why the last `receive` could not reach the broker, or None if it could."""
        self.owns_topic = for_replies
        """Set this if nobody else reads the topic. Redis then deletes what is acknowledged."""
        self._url = url
        self._group = group
        self._reclaim_after_s = reclaim_after_s
        self._for_replies = for_replies
        self._prepare()

    def too_large(self, body: bytes) -> str | None:
        """Say, as the end of a sentence, why a body cannot be published, or return None."""
        if len(body) <= self.max_bytes:
            return None
        return f"makes a message of {len(body):,} bytes, and this broker takes up to {self.max_bytes:,}"

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str] | None = None, key: str = "") -> None:
        """Return once the broker has confirmed the message. After `Unavailable`, it may or may not have it.

        Messages with one `key` are read in order, even where a topic has several partitions.
        """
        async with self._reaching():
            await self._publish(topic, [(body, headers or {})], create=True, key=key)

    async def publish_many(self, topic: str, messages: Sequence[Outgoing]) -> None:
        """Publish several messages, with one wait for all their confirmations."""
        async with self._reaching():
            await self._publish(topic, messages, create=True)

    async def reply(self, topic: str, body: bytes) -> None:
        """Publish to a broker that was opened `for_replies`. If that is gone, the message is dropped."""
        async with self._reaching():
            await self._publish(topic, [(body, {})], create=False)

    async def receive(self, limit: int = 500, wait_s: float = WAIT_S) -> list[Message]:
        """Return up to `limit` messages, as soon as there is one. While the broker is down, return none."""
        if self.problem:  # so that its end is known soon
            wait_s = min(wait_s, _RECONNECT_DELAY_S)
        try:
            async with self._reaching(wait_s):
                messages = await self._receive(limit, wait_s)
        except Unavailable as error:
            if self.problem is None:
                log.warning('cannot read "%s", and will keep trying: %s', self.topic, error)
            self.problem = str(error)
            await self.release()
            await asyncio.sleep(_RECONNECT_DELAY_S)
            return []
        self.problem = None
        return messages

    async def ack(self, messages: Sequence[Message]) -> bool:
        """Acknowledge messages that the caller has committed, in any order. After False, they may come again."""
        try:
            if messages:
                async with self._reaching():
                    await self._ack(messages)
        except Unavailable:
            return False
        return True

    async def release(self) -> None:
        """Give up every message that was received and not acknowledged, so that it is delivered again."""
        with contextlib.suppress(Unavailable):
            async with self._reaching():
                await self._release()

    async def close(self) -> None:
        """Release what is unacknowledged, and disconnect."""
        await self.release()
        with contextlib.suppress(Unavailable):
            async with self._reaching():
                await self._close()

    @contextlib.asynccontextmanager
    async def _reaching(self, wait_s: float = 0.0) -> AsyncIterator[None]:
        outages: tuple[type[BaseException], ...] = (OSError, *self.errors)
        try:
            async with asyncio.timeout(_PATIENCE_S + wait_s):
                yield
        except outages as error:
            place = self._url.partition("://")[2].rpartition("@")[2].partition("?")[0]
            raise Unavailable(f"the broker at {place} failed: {str(error) or type(error).__name__}") from error

    @abstractmethod
    def _prepare(self) -> None: ...
    @abstractmethod
    async def _publish(self, topic: str, messages: Sequence[Outgoing], *, create: bool, key: str = "") -> None: ...
    @abstractmethod
    async def _receive(self, limit: int, wait_s: float) -> list[Message]: ...
    @abstractmethod
    async def _ack(self, messages: Sequence[Message]) -> None: ...
    @abstractmethod
    async def _release(self) -> None: ...
    @abstractmethod
    async def _close(self) -> None: ...


def header_text(value: object) -> str:
    """Return a header's name or value as text, whatever its sender put there."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes | bytearray) else str(value)
