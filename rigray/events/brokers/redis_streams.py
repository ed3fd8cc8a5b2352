"""Redis Streams: a topic is a stream, whose entries hold a `body` field beside their headers."""

import json
import time
import uuid
from collections.abc import Sequence
from typing import Any

from redis import RedisError, ResponseError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from rigray.events.brokers.base import Broker, Message, Outgoing, header_text

_CONSUMER = "rigray"
"""Readers share one name: entries are reclaimed by their idle time, and dead readers leave no names behind."""
_START = b"0-0"
_REPLIES_KEPT_S = 3600
_CLAIM_PAUSE_S = 1.0


class RedisBroker(Broker):
    """Reads with a consumer group, and takes over abandoned entries with XAUTOCLAIM."""

    errors = (RedisError,)
    max_bytes = 500_000_000

    def _prepare(self) -> None:
        # No retries in the library: sending XADD again would add a second entry with an id of its own.
        pool = BlockingConnectionPool.from_url(
            self._url, max_connections=16, timeout=None, socket_timeout=None, protocol=2, retry=Retry(NoBackoff(), 0)
        )
        self._redis: Any = Redis.from_pool(pool)
        self._joined = False
        self._in_hand: set[bytes] = set()
        self._cursor = _START
        self._next_claim = 0.0
        self._expects_abandoned = True
        """Whether the group may have unacknowledged entries that are not in hand."""
        if self._for_replies:
            self.topic = f"{self.topic}.{uuid.uuid4().hex}"

    async def _publish(self, topic: str, messages: Sequence[Outgoing], *, create: bool, key: str = "") -> None:
        async with self._redis.pipeline(transaction=False) as pipeline:
            for body, headers in messages:
                pipeline.xadd(topic, {**headers, "body": body}, nomkstream=not create)
            await pipeline.execute()

    async def _receive(self, limit: int, wait_s: float) -> list[Message]:
        if not self._joined:
            await self._join()
        entries = await self._reclaim(limit) if time.monotonic() >= self._next_claim else []
        if not entries:
            wait_s = min(wait_s, _CLAIM_PAUSE_S) if self._expects_abandoned else wait_s
            block_ms = max(1, int(wait_s * 1000)) if self._cursor == _START else None
            found = await self._redis.xreadgroup(self._group, _CONSUMER, {self.topic: ">"}, limit, block_ms)
            entries = found[0][1] if found else []
        self._in_hand.update(id for id, _ in entries)
        return [self._message(id, fields) for id, fields in entries]

    async def _join(self) -> None:
        try:
            await self._redis.xgroup_create(self.topic, self._group, id="0", mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise
        self._joined = True

    async def _reclaim(self, limit: int) -> list[tuple[bytes, dict[bytes, bytes]]]:
        idle_ms = int(self._reclaim_after_s * 1000)
        in_hand = set(self._in_hand)  # as of now, since an acknowledgement may cross the claim
        self._cursor, entries, *_ = await self._redis.xautoclaim(
            self.topic, self._group, _CONSUMER, idle_ms, self._cursor, limit
        )
        if self._cursor == _START:
            self._next_claim = time.monotonic() + min(_CLAIM_PAUSE_S, self._reclaim_after_s)
            self._expects_abandoned = (await self._redis.xpending(self.topic, self._group))["pending"] > len(in_hand)
        if self._for_replies:
            await self._redis.expire(self.topic, _REPLIES_KEPT_S)
        return [(id, fields) for id, fields in entries if fields and id not in in_hand]

    def _message(self, id: bytes, fields: dict[bytes, bytes]) -> Message:
        if (body := fields.pop(b"body", None)) is None:
            # Plain fields are one JSON object. Bytes that are not UTF-8 stay as they are, for the reader to refuse.
            plain = {name.decode("latin-1"): value.decode("latin-1") for name, value in fields.items()}
            body, fields = json.dumps(plain, ensure_ascii=False).encode("latin-1"), {}
        headers = {header_text(name): header_text(value) for name, value in fields.items()}
        return Message(body, headers, f"{self.topic}/{id.decode()}", id)

    async def _ack(self, messages: Sequence[Message]) -> None:
        ids = [message.receipt for message in messages]
        try:
            await self._redis.xack(self.topic, self._group, *ids)
            if self.owns_topic:
                await self._redis.xdel(self.topic, *ids)
        except BaseException:
            self._expects_abandoned = True
            raise
        finally:
            self._in_hand.difference_update(ids)

    async def _release(self) -> None:
        self._joined, self._expects_abandoned, self._next_claim = False, True, 0.0
        self._cursor = _START
        self._in_hand.clear()

    async def _close(self) -> None:
        try:
            if self._for_replies:
                await self._redis.delete(self.topic)
        finally:
            await self._redis.aclose()
