"""Kafka: a consumer group whose committed offset never passes a message that is not acknowledged."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from rigray.events.brokers.base import WAIT_S, Broker, Message, Outgoing, header_text

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_TLS_OPTIONS = ("cafile", "certfile", "keyfile")


def _access(url: str) -> dict[str, Any]:
    """Read `kafka[s]://[user:password@]host:port[,…][?option=…]` as a client's settings. Errors quote none of it."""
    scheme, _, rest = url.partition("://")
    login, _, place = rest.rpartition("@")
    hosts, _, query = place.partition("?")
    options, is_tls = dict(parse_qsl(query, keep_blank_values=True)), scheme == "kafkas"
    if not options.keys() <= {*(_TLS_OPTIONS if is_tls else ()), *(("sasl",) if login else ())}:
        raise ValueError(f"its options are {', '.join(_TLS_OPTIONS)} with kafkas://, and sasl with a user")
    access: dict[str, Any] = {"bootstrap_servers": hosts.rstrip("/").split(",")}
    access["security_protocol"] = ("SASL_" if login else "") + ("SSL" if is_tls else "PLAINTEXT")
    if login:
        user, _, password = login.partition(":")
        if (mechanism := options.get("sasl", "PLAIN").upper()) not in _MECHANISMS:
            raise ValueError(f"sasl is one of {', '.join(_MECHANISMS)}")
        access["sasl_mechanism"] = mechanism
        access["sasl_plain_username"], access["sasl_plain_password"] = unquote(user), unquote(password)
    if is_tls:
        try:
            access["ssl_context"] = context = ssl.create_default_context(cafile=options.get("cafile"))
            if options.keys() & {"certfile", "keyfile"}:
                context.load_cert_chain(options.get("certfile", ""), options.get("keyfile"), password="")
        except OSError as error:
            raise ValueError(f"a certificate or key that it names cannot be loaded: {error}") from None
    return access


class _Offsets:
    """What has been handed out of one partition."""

    def __init__(self) -> None:
        self.open: set[int] = set()
        self.next = 0

    def safe(self) -> int:
        return min(self.open, default=self.next)


class _Partitions(ConsumerRebalanceListener):  # type: ignore[misc]
    """The offsets of the partitions that a consumer holds. After a rebalance, reading restarts at the commits."""

    def __init__(self) -> None:
        self.held: defaultdict[TopicPartition, _Offsets] = defaultdict(_Offsets)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.held.clear()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self.held.clear()


class KafkaBroker(Broker):
    """A new group starts at the oldest message."""

    errors = (KafkaError,)
    max_bytes = 1_000_000

    def _prepare(self) -> None:
        self._access = _access(self._url)
        self._connecting = asyncio.Lock()
        self._committing = asyncio.Lock()
        self._producer: Any = None
        self._consumer: Any = None
        self._partitions = _Partitions()

    async def _publish(self, topic: str, messages: Sequence[Outgoing], *, create: bool, key: str = "") -> None:
        async with self._connecting:
            if self._producer is None:
                self._producer = await _started(AIOKafkaProducer(**self._access, acks="all"))
        sends = [
            await self._producer.send(
                topic, body, key.encode() or None, headers=[(name, text.encode()) for name, text in headers.items()]
            )
            for body, headers in messages
        ]
        await asyncio.gather(*sends)

    async def _receive(self, limit: int, wait_s: float) -> list[Message]:
        if self._consumer is None:
            # Readers of replies have no group: each sees every new reply, and picks out its own.
            consumer = AIOKafkaConsumer(
                **self._access,
                group_id=None if self._for_replies else self._group,
                auto_offset_reset="latest" if self._for_replies else "earliest",
                enable_auto_commit=False,
                isolation_level="read_committed",
                metadata_max_age_ms=5000,  # how soon a topic that did not exist is found
                consumer_timeout_ms=int(WAIT_S * 1000),  # by default, its fetcher wakes five times a second
            )
            self._partitions = _Partitions()
            consumer.subscribe([self.topic], listener=self._partitions)
            self._consumer = await _started(consumer)
        batches = await self._consumer.getmany(timeout_ms=int(wait_s * 1000), max_records=limit)
        return [self._message(partition, record) for partition, records in batches.items() for record in records]

    def _message(self, partition: TopicPartition, record: Any) -> Message:
        offsets = self._partitions.held[partition]
        offsets.open.add(record.offset)
        offsets.next = record.offset + 1
        headers = {name: header_text(value or b"") for name, value in record.headers}
        # With the time, because a topic that is made anew counts from zero again.
        id = f"{record.topic}/{record.partition}/{record.offset}/{record.timestamp}"
        return Message(record.value or b"", headers, id, (partition, offsets, record.offset))

    async def _ack(self, messages: Sequence[Message]) -> None:
        touched: dict[TopicPartition, _Offsets] = {}
        for message in messages:
            partition, offsets, offset = message.receipt
            offsets.open.discard(offset)
            touched[partition] = offsets
        async with self._committing:
            held = self._partitions.held
            safe = {part: offsets.safe() for part, offsets in touched.items() if held.get(part) is offsets}
            if safe and not self._for_replies:
                await self._consumer.commit(safe)

    async def _release(self) -> None:
        consumer, self._consumer, self._partitions = self._consumer, None, _Partitions()
        if consumer is not None:
            await consumer.stop()

    async def _close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await producer.stop()


async def _started(client: Any) -> Any:
    try:
        await client.start()
    except BaseException:
        await client.stop()
        raise
    return client
