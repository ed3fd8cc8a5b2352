"""The callee's side of federation through a broker: serves a topology's `exports`."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from rigray.client.connection import Connection
from rigray.errors import NotFound, Overloaded, StoreError, Unavailable
from rigray.events.brokers import Broker, Message, open_broker
from rigray.events.federation_protocol import RETRY_DELAY_S, Callee, Reply, Request, replies_topic
from rigray.spec.federation import broker_of

log = logging.getLogger("rigray.events")


class Exporter:
    """Serves the requests that reach `exports.via`. `settings` has its credentials filled in."""

    def __init__(self, connection: Connection, settings: dict[str, Any]) -> None:
        self._connection = connection
        type, url, topic = broker_of(settings["exports"]["via"], connection.name)
        # What an earlier process left unacknowledged is read first, so that no call overtakes its cancellation.
        self._broker = open_broker(type, url, topic, topic, reclaim_after_s=0)
        self._broker.owns_topic = True

    @property
    def problem(self) -> str | None:
        """Why the broker cannot be read now, if it cannot."""
        return self._broker.problem

    async def run(self) -> None:
        """Serve until cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                await _Server(Callee(self._connection), self._broker, tasks).serve()
        finally:
            await self._broker.close()


class _Server:
    """Acknowledges a request once its run is committed.

    Who waits for a reply is kept only in memory: callers repeat their requests, and so are known again after a restart.
    """

    def __init__(self, callee: Callee, broker: Broker, tasks: asyncio.TaskGroup) -> None:
        self._callee = callee
        self._broker = broker
        self._tasks = tasks
        self._watched: dict[str, tuple[Request, asyncio.Task[None]]] = {}

    async def serve(self) -> None:
        while True:
            messages = await self._broker.receive()
            by_key: dict[str, list[tuple[Request, Message]]] = {}
            for message in messages:
                try:
                    request = self._read(message)
                except (ValueError, msgspec.DecodeError, RecursionError) as error:
                    await self._set_aside(message, f"it is not a request: {error}")
                else:
                    by_key.setdefault(request.key, []).append((request, message))
            async with asyncio.TaskGroup() as batch:
                for requests in by_key.values():
                    batch.create_task(self._take(requests))
            await self._broker.ack(messages)

    def _read(self, message: Message) -> Request:
        request = msgspec.json.decode(message.body, type=Request)
        prefix = replies_topic(self._broker.topic)
        if request.reply_to is not None and not request.reply_to.startswith(prefix):
            raise ValueError(f'reply_to must begin with "{prefix}"')
        return request

    async def _take(self, requests: list[tuple[Request, Message]]) -> None:
        """Act on the last word about one key, so that a call that was cancelled while it waited never starts."""
        request, message = requests[-1]
        if request.kind == "cancel":
            await _patiently(self._callee.cancel, request)
            return
        if request.expires is not None and request.expires <= time.time():
            return
        request = msgspec.structs.replace(request, reopen=any(earlier.reopen for earlier, _ in requests))
        try:
            async with _until_deadline(request):  # it may have to wait for room
                refusal = await _patiently(self._callee.start, request)
        except TimeoutError:
            await _patiently(self._callee.cancel, request)
            return
        if refusal and request.reply_to is None:
            await self._set_aside(message, str(refusal.failure))
        elif refusal:
            await self._reply(request, refusal)
        elif request.reply_to is not None:
            self._watch(request)

    def _watch(self, request: Request) -> None:
        if watched := self._watched.get(request.key):
            if watched[0].attempt > request.attempt:  # a late copy from an earlier attempt
                return
            watched[1].cancel()
        self._watched[request.key] = (request, self._tasks.create_task(self._answer(request)))

    async def _answer(self, request: Request) -> None:
        try:
            async with _until_deadline(request):
                reply = await _patiently(self._callee.result, request)
        except TimeoutError:
            await _patiently(self._callee.cancel, request)
        except NotFound:
            pass  # its store was lost; the caller's next request starts it again
        else:
            await self._reply(request, reply)
        del self._watched[request.key]

    async def _reply(self, request: Request, reply: Reply) -> None:
        assert request.reply_to is not None
        body = msgspec.json.encode(reply)
        if problem := self._broker.too_large(body):
            failed = request.failed("peer_failed", f"the output of its run {request.run_id} {problem}")
            body = msgspec.json.encode(msgspec.structs.replace(failed, usage=reply.usage))
        with contextlib.suppress(Unavailable):  # the caller asks again
            await self._broker.reply(request.reply_to, body)

    async def _set_aside(self, message: Message, why: str) -> None:
        """Keep a message that cannot run and whose sender cannot be told."""
        topic, why = f"{self._broker.topic}.refused", why[:1000]
        log.warning('a message goes to "%s", because %s', topic, why)
        await _patiently(self._broker.publish, topic, message.body[: self._broker.max_bytes], {"reason": why})


def _until_deadline(request: Request) -> asyncio.Timeout:
    return asyncio.timeout(None if request.expires is None else request.expires - time.time())


async def _patiently[T](action: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    while True:
        try:
            return await action(*arguments)
        except Unavailable, Overloaded, StoreError:
            await asyncio.sleep(RETRY_DELAY_S)
