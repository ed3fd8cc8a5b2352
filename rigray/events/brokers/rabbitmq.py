"""RabbitMQ: a topic is a durable queue, which is declared if it does not exist."""

import asyncio
import contextlib
import uuid
from collections import deque
from collections.abc import Sequence
from typing import Any

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError, ChannelNotFoundEntity

from rigray.events.brokers.base import Broker, Message, Outgoing, header_text

_PREFETCH = 1000


class RabbitBroker(Broker):
    """Publishes persistent messages with confirms. Readers of one queue share it, so `group` has no meaning."""

    errors = (AMQPError, ChannelInvalidStateError)
    max_bytes = 16_000_000

    def _prepare(self) -> None:
        self._connecting = asyncio.Lock()
        self._writer: tuple[AbstractConnection, AbstractChannel] | None = None
        self._declared: set[str] = set()
        # A connection of its own, since RabbitMQ stops reading from one that publishes too fast.
        self._reader: _Subscription | None = None
        if self._for_replies:
            self.topic = f"{self.topic}.{uuid.uuid4().hex}"

    async def _publish(self, topic: str, messages: Sequence[Outgoing], *, create: bool, key: str = "") -> None:
        async with self._connecting:
            if self._writer is None or self._writer[1].is_closed:
                await self._close()
                opened = await aio_pika.connect(self._url)
                self._writer, self._declared = (opened, await opened.channel(on_return_raises=True)), set()
            connection, channel = self._writer
            if create and topic not in self._declared:
                await (await _find_queue(connection, topic)).channel.close()
                self._declared.add(topic)
        sends = [
            channel.default_exchange.publish(
                aio_pika.Message(
                    body,
                    headers=dict(headers),
                    content_type=headers.get("content-type"),
                    message_id=uuid.uuid4().hex,
                    delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
                ),
                topic,
                mandatory=create,
            )
            for body, headers in messages
        ]
        for outcome in await asyncio.gather(*sends, return_exceptions=True):
            if isinstance(outcome, BaseException):
                self._declared.discard(topic)
                raise ConnectionError(f"a message was not confirmed ({type(outcome).__name__})") from outcome

    async def _receive(self, limit: int, wait_s: float) -> list[Message]:
        if self._reader is None:
            connection = await aio_pika.connect(self._url)
            try:
                if self._for_replies:
                    queue = await (await connection.channel()).declare_queue(self.topic, auto_delete=True)
                else:
                    queue = await _find_queue(connection, self.topic)
            except BaseException:
                await connection.close()
                raise
            self._reader = _Subscription(connection, queue)
        return [self._message(incoming) for incoming in await self._reader.take(limit, wait_s)]

    def _message(self, incoming: AbstractIncomingMessage) -> Message:
        headers = {name: header_text(value) for name, value in incoming.headers.items()}
        if incoming.content_type:
            headers["content-type"] = incoming.content_type
        id = f"{self.topic}/{incoming.message_id}" if incoming.message_id else None
        return Message(incoming.body, headers, id, incoming, bool(incoming.redelivered))

    async def _ack(self, messages: Sequence[Message]) -> None:
        if self._reader is None:
            raise ConnectionError("the connection was closed")
        await self._reader.ack([message.receipt for message in messages])

    async def _release(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            await _disconnect(reader.connection)

    async def _close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            await _disconnect(writer[0])


class _Subscription:
    """The reading of one queue, for as long as one connection lasts."""

    def __init__(self, connection: AbstractConnection, queue: AbstractQueue) -> None:
        self.connection = connection
        self._queue = queue
        self._arrived: deque[AbstractIncomingMessage] = deque()
        self._in_hand: deque[AbstractIncomingMessage] = deque()
        self._stirred = asyncio.Event()
        self._is_consuming = self._has_ended = False
        queue.channel.close_callbacks.add(self._end)

    def _end(self, *cause: Any) -> None:
        self._has_ended = True
        self._stirred.set()

    async def _arrive(self, message: AbstractIncomingMessage) -> None:
        self._arrived.append(message)
        self._stirred.set()

    async def take(self, limit: int, wait_s: float) -> list[AbstractIncomingMessage]:
        """Asked for one message, it is sent no others, and does not wait."""
        if not self._is_consuming and limit > 1:
            await self._consume()
        if not self._is_consuming:
            self._arrived += filter(None, [await self._queue.get(fail=False, timeout=None)])
        elif not self._arrived and not self._has_ended:
            self._stirred.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._stirred.wait()
        if self._has_ended:
            raise ConnectionError("the connection was closed, or the queue was deleted")
        self._in_hand += (taken := [self._arrived.popleft() for _ in range(min(limit, len(self._arrived)))])
        return taken

    async def _consume(self) -> None:
        (await self._queue.channel.get_underlay_channel()).on_consumer_cancel_callbacks.add(self._end)
        await self._queue.channel.set_qos(prefetch_count=_PREFETCH)
        await self._queue.consume(self._arrive)
        self._is_consuming = True

    async def ack(self, messages: list[AbstractIncomingMessage]) -> None:
        """Those that came first are acknowledged in one frame."""
        left, last = dict.fromkeys(messages), None
        while self._in_hand and self._in_hand[0] in left:
            del left[last := self._in_hand.popleft()]
        if last is not None:
            await last.ack(multiple=True)
        for message in left:
            await message.ack()
            self._in_hand.remove(message)
        if not all(message.message_id for message in messages):
            # An acknowledgement has no answer, but a later request on its channel does.
            await self._queue.channel.declare_queue(self._queue.name, passive=True)


async def _find_queue(connection: AbstractConnection, name: str) -> AbstractQueue:
    """Return a queue on a new channel. One that exists keeps its settings, such as being a quorum queue."""
    try:
        return await (await connection.channel()).declare_queue(name, passive=True)
    except ChannelNotFoundEntity:
        return await (await connection.channel()).declare_queue(name, durable=True)


async def _disconnect(connection: AbstractConnection) -> None:
    with contextlib.suppress(OSError, *RabbitBroker.errors):
        await connection.close()
