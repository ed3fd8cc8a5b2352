"""The caller's side of federation: a `topology` node that calls another deployment, directly or through a broker."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from rigray.errors import NotFound, Overloaded, StepError, StoreError, Unavailable
from rigray.events.brokers import open_broker
from rigray.events.federation_protocol import MAX_HOPS, RETRY_DELAY_S, Callee, Reply, Request, hops_of, replies_topic
from rigray.events.intake import connect_to
from rigray.nodes.context import CallNotes, Context
from rigray.nodes.setup import NodeSetup
from rigray.spec.federation import broker_of

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment

_DOWN = (NotFound, Unavailable, Overloaded, StoreError, OSError)
_FIRST_REPEAT_S, _LAST_REPEAT_S = 2.0, 30.0
_CANCEL_PATIENCE_S = 600.0
_CLOSE_PATIENCE_S = 1.0


class FederatedNode:
    """Makes one call for each step. The step's idempotency key names the peer's run, so sending again is safe."""

    def __init__(self, setup: NodeSetup) -> None:
        config = setup.config
        self._name: str = config["deployment"]
        self._deadline_s: float = config["deadline"]
        self._wants_reply = config["mode"] == "request"
        self._line = _ThroughBroker(config["via"], self._name) if config["via"] else _InCluster(self._name)
        self._cancellations: dict[str, asyncio.Task[None]] = {}
        """By key, those that are yet to be delivered."""
        setup.on_close(self._close)

    async def __call__(self, value: Any, ctx: Context) -> Any:
        """Return the peer's output or, with `fire_and_forget`, the id of its run."""
        if (hops := hops_of(ctx.root_run_id) + 1) > MAX_HOPS:
            raise StepError(f"deployments call each other more than {MAX_HOPS} deep", "call_refused", final=True)
        expires = time.time() + self._deadline_s if self._wants_reply else None
        request = Request("call", ctx.idempotency_key, value, hops, expires=expires, reopen=True, attempt=ctx.attempt)

        async def perform(notes: CallNotes) -> Any:
            notes.detail = {"run_id": request.run_id}
            left = await ctx.budget_left()
            if not self._wants_reply:
                left.pop("time", None)  # the peer's run is meant to outlast this one
            async with ctx.waiting():
                reply = await self._call(replace(request, budget=left or None, trace=ctx.trace))
            notes.usage = reply.usage
            if failure := reply.failure:
                overspent = any(getattr(reply.usage, name, 0) > limit for name, limit in left.items())
                code = "budget_exceeded" if overspent else failure.code
                raise StepError(f'deployment "{self._name}": {failure.message}', code, final=failure.final)
            return reply.output if self._wants_reply else {"run_id": request.run_id}

        try:
            return await ctx.journaled("deployment", self._name, value, perform)
        except asyncio.CancelledError:
            if ctx.abandoned:  # otherwise this step runs again, and finds the same run
                self._cancel(request)
            raise

    async def _call(self, request: Request) -> Reply:
        if earlier := self._cancellations.pop(request.key, None):  # it would end the run that this attempt wants
            earlier.cancel()
        problems: list[str] = []
        try:
            async with asyncio.timeout(self._deadline_s):
                if reply := await _until_up(self._line.start, request, problems):
                    return reply
                if not self._wants_reply:
                    return Reply(request.key)
                return await _until_up(self._line.result, replace(request, reopen=False), problems)
        except TimeoutError:
            self._cancel(request)
            why = f": {problems[0]}" if problems else ""
            message = f'deployment "{self._name}" did not answer within the deadline of {self._deadline_s:g} s{why}'
            raise StepError(message, "peer_deadline", final=True) from None

    def _cancel(self, request: Request) -> None:
        async def cancel() -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_PATIENCE_S):
                    await _until_up(self._line.cancel, Request("cancel", request.key, hops=request.hops), [])

        def forget(task: asyncio.Task[None]) -> None:
            if self._cancellations.get(request.key) is task:
                del self._cancellations[request.key]

        task = self._cancellations[request.key] = asyncio.create_task(cancel())
        task.add_done_callback(forget)

    async def _close(self) -> None:
        if self._cancellations:
            for task in (await asyncio.wait(self._cancellations.values(), timeout=_CLOSE_PATIENCE_S))[1]:
                task.cancel()
        await self._line.close()


async def _until_up[T](action: Callable[[Request], Awaitable[T]], request: Request, problems: list[str]) -> T:
    """Repeat an action while the peer or the broker is down, keeping the latest reason in `problems`."""
    while True:
        try:
            result = await action(request)
        except _DOWN as error:
            problems[:] = [str(error)]
            await asyncio.sleep(RETRY_DELAY_S)
        else:
            problems.clear()
            return result


class _InCluster:
    """A line to a deployment that `rigray.connect` finds."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._peer: Deployment | None = None
        self._callee: Callee | None = None
        self._connecting = asyncio.Lock()

    async def _connected(self) -> Callee:
        async with self._connecting:
            if self._callee is None or self._callee.is_gone:
                await self.close()
                self._peer = await connect_to(self._name)
                self._callee = Callee(self._peer.connection)
            return self._callee

    async def start(self, request: Request) -> Reply | None:
        return await (await self._connected()).start(request)

    async def result(self, request: Request) -> Reply:
        callee = await self._connected()
        try:
            return await callee.result(request)
        except NotFound:  # it has come back with another store
            return await callee.start(request) or await callee.result(request)

    async def cancel(self, request: Request) -> None:
        await (await self._connected()).cancel(request)

    async def close(self) -> None:
        peer, self._peer, self._callee = self._peer, None, None
        if peer is not None:
            await asyncio.to_thread(peer.close)


class _ThroughBroker:
    """A line through a broker. A request is repeated until it is answered, since either side may have restarted."""

    def __init__(self, via: dict[str, Any], name: str) -> None:
        type, url, self._topic = broker_of(via, name)
        self._broker = open_broker(type, url, replies_topic(self._topic), for_replies=True)
        self._awaited: dict[tuple[str, int], asyncio.Future[Reply]] = {}
        self._listener: asyncio.Task[None] | None = None
        self._listening = asyncio.Event()

    async def start(self, request: Request) -> Reply | None:
        """A broker does not say whether a run has started, so for a caller that waits this gives the final reply."""
        if request.expires is None:
            await self._send(request)
            return None
        return await self.result(request)

    async def result(self, request: Request) -> Reply:
        self._listener = self._listener or asyncio.create_task(self._listen())
        await self._listening.wait()
        reply = self._awaited[request.key, request.attempt] = asyncio.Future[Reply]()
        request, pause_s = replace(request, reply_to=self._broker.topic), _FIRST_REPEAT_S
        try:
            while not reply.done():
                if request.reopen:
                    await self._send(request)
                else:
                    with contextlib.suppress(Unavailable):
                        await self._send(request)
                await asyncio.wait([reply], timeout=pause_s)
                request, pause_s = replace(request, reopen=False), min(pause_s * 1.5, _LAST_REPEAT_S)
            return reply.result()
        finally:
            self._awaited.pop((request.key, request.attempt), None)

    async def cancel(self, request: Request) -> None:
        await self._send(request)

    async def _send(self, request: Request) -> None:
        body = msgspec.json.encode(request)
        if problem := self._broker.too_large(body):
            raise StepError(f"the call's input {problem}", "bad_value", final=True)
        await self._broker.publish(self._topic, body, key=request.key)

    async def _listen(self) -> None:
        await self._broker.receive(wait_s=0.01)  # which subscribes
        self._listening.set()
        while True:
            messages = await self._broker.receive()
            for message in messages:
                with contextlib.suppress(ValueError, msgspec.DecodeError, RecursionError):
                    reply = msgspec.json.decode(message.body, type=Reply)
                    if awaited := self._awaited.pop((reply.key, reply.attempt), None):
                        awaited.set_result(reply)
            await self._broker.ack(messages)

    async def close(self) -> None:
        while self._listener and self._listener.cancel():  # again, since a library may swallow a cancellation
            await asyncio.wait([self._listener], timeout=_CLOSE_PATIENCE_S)
        await self._broker.close()
