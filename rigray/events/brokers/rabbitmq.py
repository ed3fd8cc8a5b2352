"""RabbitMQ: a topic is a durable queue, which is declared if it does not exist."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections import deque
from collections.abc import Sequence

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError, ChannelNotFoundEntity

from rigray.events.brokers.base import Broker, Message, Outgoing, header_text

_PREFETCH = 1000


class RabbitBroker(Broker):
    """Publishes persistent messages with confirms. Readers of one queue share it, so `group` has no meaning."""

    schemes = ("amqp", "amqps")
    errors = (AMQPError, ChannelInvalidStateError)
    max_bytes = 16_000_000

    def _prepare(self) -> None:
        self._connecting = asyncio.Lock()
        self._writer: tuple[AbstractConnection, AbstractChannel] | None = None
        self._declared: set[str] = set()
        # A connection of its own, since RabbitMQ stops reading from one that publishes too fast.
        self._reader: tuple[AbstractConnection, AbstractChannel] | None = None
        self._arrived: deque[AbstractIncomingMessage] = deque()
        self._wake = asyncio.Event()
        if self._for_replies:
            self.topic = f"{self.topic}.{uuid.uuid4().hex}"

    async def _publish(self, topic: str, messages: Sequence[Outgoing], *, create: bool) -> None:
        async with self._connecting:
            if self._writer is None or self._writer[1].is_closed:
                await _disconnect(self._writer)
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
            await self._subscribe()
        elif self._reader[1].is_closed:
            raise ConnectionError("the connection was closed")
        elif not (await self._reader[1].get_underlay_channel()).consumers:  # type: ignore[attr-defined]
            raise ConnectionError("it ended the subscription, as it does when a queue is deleted")
        if not self._arrived:
            self._wake.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._wake.wait()
        return [self._message(self._arrived.popleft()) for _ in range(min(limit, len(self._arrived)))]

    async def _subscribe(self) -> None:
        arrived = self._arrived = deque[AbstractIncomingMessage]()

        async def take(message: AbstractIncomingMessage) -> None:
            arrived.append(message)
            self._wake.set()

        connection = await aio_pika.connect(self._url)
        try:
            if self._for_replies:
                queue = await (await connection.channel()).declare_queue(self.topic, auto_delete=True)
            else:
                queue = await _find_queue(connection, self.topic)
            await queue.channel.set_qos(prefetch_count=_PREFETCH)
            await queue.consume(take)
        except BaseException:
            await connection.close()
            raise
        self._reader = (connection, queue.channel)

    def _message(self, incoming: AbstractIncomingMessage) -> Message:
        headers = {name: header_text(value) for name, value in incoming.headers.items()}
        if incoming.content_type:
            headers["content-type"] = incoming.content_type
        return Message(incoming.body, headers, incoming.message_id and f"{self.topic}/{incoming.message_id}", incoming)

    async def _ack(self, messages: Sequence[Message]) -> None:
        acks = (message.receipt.ack() for message in messages)
        await asyncio.gather(*acks, return_exceptions=True)  # those of a channel that has closed come again

    async def _release(self) -> None:
        reader, self._reader, self._arrived = self._reader, None, deque()
        await _disconnect(reader)

    async def _close(self) -> None:
        writer, self._writer = self._writer, None
        await _disconnect(writer)


async def _find_queue(connection: AbstractConnection, name: str) -> AbstractQueue:
    """Return a queue on a new channel. One that exists keeps its settings, such as being a quorum queue."""
    try:
        return await (await connection.channel()).declare_queue(name, passive=True)
    except ChannelNotFoundEntity:
        return await (await connection.channel()).declare_queue(name, durable=True)


async def _disconnect(link: tuple[AbstractConnection, AbstractChannel] | None) -> None:
    if link is not None:
        with contextlib.suppress(OSError, *RabbitBroker.errors):
            await link[0].close()
