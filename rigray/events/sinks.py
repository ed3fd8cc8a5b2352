"""What empties the outbox: into a webhook, a broker's topic, another deployment, or this one's rules again."""

from __future__ import annotations

import asyncio
import datetime
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rigray.client.connection import Connection
from rigray.errors import BadInput, Failure, RigrayError, Unavailable
from rigray.events.brokers import open_broker
from rigray.events.intake import BATCH, Intake, connect_to, insist, unbroken
from rigray.events.routing import hashed
from rigray.events.webhooks import signer
from rigray.journal.events import Arrival, Outgoing, unpack_arrival
from rigray.models.failures import retry_after_s
from rigray.spec.events import BrokerSinkSpec, Key, SourceSpec, WebhookSinkSpec
from rigray.spec.values import decode, encode

if TYPE_CHECKING:
    import aiohttp

    from rigray.client.deployment import Deployment

CONTENT_TYPE = {"content-type": "application/cloudevents+json"}
_PAUSE_S = 0.1
_LATER = (408, 425, 429)
Outcomes = dict[str, Failure | None]
"""By id, None for each event that was delivered, or why it was not. One that is left out was not tried."""


class Sink(ABC):
    """The base of sinks, the built-in ones and those of plugins. One is built from its spec."""

    problem: str | None = None
    """Why its last delivery failed, if it did."""

    @abstractmethod
    async def send(self, events: list[Outgoing]) -> Outcomes:
        """Deliver events, or the first few. A `final` failure is not tried again."""

    async def close(self) -> None:  # noqa: B027
        """Let go of its connections."""

    async def attempt(self, events: list[Outgoing]) -> tuple[list[str], dict[str, Failure]]:
        """Send events. Return the ids of those that were delivered, and why others were not."""
        outcomes = await self.send(events)
        failed = {id: failure for id, failure in outcomes.items() if failure}
        self.problem = next((failure.message for failure in failed.values()), None)
        return [id for id, failure in outcomes.items() if failure is None], failed

    async def run(self, connection: Connection, name: str) -> None:
        """Deliver the outbox that has this name, until cancelled."""
        try:
            while True:
                events = await insist(connection, "outbox", list[Outgoing], sink=name)
                if not await unbroken(self._deliver(connection, name, events)):
                    await asyncio.sleep(_PAUSE_S)
        finally:
            await self.close()

    async def _deliver(self, connection: Connection, name: str, events: list[Outgoing]) -> list[str]:
        delivered, failed = await self.attempt(events)
        await insist(connection, "outbox_done", None, sink=name, delivered=delivered, failed=failed)
        return delivered


class WebhookSink(Sink):
    """Posts each event by itself, several at once."""

    def __init__(self, spec: WebhookSinkSpec) -> None:
        self._spec = spec
        self._signer = signer(spec.secret, spec.name)
        self._headers = CONTENT_TYPE | {name.lower(): text for name, text in spec.headers.items()}
        self._session: aiohttp.ClientSession | None = None
        if any(re.search(r"[\r\n\0]", name + text) for name, text in self._headers.items()):
            raise BadInput(f'a header of the sink "{spec.name}" has a line break in it')

    async def send(self, events: list[Outgoing]) -> Outcomes:
        import aiohttp

        session = self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(self._spec.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        outcomes: Outcomes = {}
        left = iter(events)

        async def post_in_turn() -> None:
            for event in left:
                try:
                    outcomes[event.id] = await self._post(session, event)
                except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                    why = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
                    outcomes[event.id] = Failure("sink_failed", f'the sink "{self._spec.name}" failed: {why}')
                    return

        await asyncio.gather(*(post_in_turn() for _ in range(min(self._spec.concurrency, len(events)))))
        return outcomes

    async def _post(self, session: aiohttp.ClientSession, event: Outgoing) -> Failure | None:
        headers = self._headers | {"webhook-id": event.id, "idempotency-key": event.id}
        if self._signer:
            now = datetime.datetime.now(datetime.UTC)
            headers["webhook-timestamp"] = str(int(now.timestamp()))
            headers["webhook-signature"] = self._signer.sign(event.id, now, event.body)
        async with session.post(self._spec.url, data=event.body, headers=headers, allow_redirects=False) as reply:
            said = (await reply.content.read(300)).decode(errors="replace")
            if 200 <= reply.status < 300:
                return None
            return Failure(
                "sink_failed",
                f'the sink "{self._spec.name}" answered {reply.status}: {said}'.rstrip(": "),
                final=reply.status < 500 and reply.status not in _LATER,
                retry_after_s=retry_after_s(reply.headers),
            )

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()


class BrokerSink(Sink):
    """Publishes a batch, and waits for the broker to confirm it."""

    def __init__(self, spec: BrokerSinkSpec) -> None:
        self._topic = spec.topic
        self._broker = open_broker(spec.type, spec.url)
        self._window = BATCH

    async def send(self, events: list[Outgoing]) -> Outcomes:
        batch = events[: self._window]
        outcomes: Outcomes = {
            event.id: Failure("sink_failed", f"the event {problem}", final=True)
            for event in batch
            if (problem := self._broker.too_large(event.body))
        }
        failure, messages = None, [(event.body, CONTENT_TYPE) for event in batch if event.id not in outcomes]
        try:
            await self._broker.publish_many(self._topic, messages)
            self._window = min(2 * self._window, BATCH)
        except Unavailable as error:
            self._window = 1  # and grows again, so that an event which the broker refuses takes no others with it
            failure = Failure("sink_failed", str(error))
        return {event.id: failure for event in batch} | outcomes

    async def close(self) -> None:
        await self._broker.close()


class PeerSink(Sink):
    """Hands events to the inbox of another deployment, which retries them and keeps their dead letters."""

    def __init__(self, name: str, sender: str) -> None:
        self._name = name
        self._sender = sender
        self._peer: Deployment | None = None

    async def send(self, events: list[Outgoing]) -> Outcomes:
        while True:  # in place, which keeps the order, for as long as the other deployment is down
            try:
                self._peer = self._peer or await connect_to(self._name)
                await Intake(self._peer.connection).deliver([self._arrival(event) for event in events])
            except (RigrayError, OSError) as error:
                self.problem = f'the deployment "{self._name}" cannot be reached: {error}'
                await self.close()
                await asyncio.sleep(10 * _PAUSE_S)
            else:
                return {event.id: None for event in events}

    def _arrival(self, event: Outgoing) -> Arrival:
        sent = decode(event.body)
        id = event.id[:13] + hashed(self._sender, event.id)[:12]
        at = datetime.datetime.fromisoformat(sent["time"]).timestamp()
        arrival = Arrival(id, event.id, sent["type"], sent["source"], at, encode(sent["data"]))
        arrival.node, arrival.ordering = sent.get("node"), sent.get("partitionkey")
        arrival.trace = sent.get("traceparent")
        return arrival

    async def close(self) -> None:
        if peer := self._peer:
            self._peer = None
            await asyncio.to_thread(peer.close)


class Rereader(Sink):
    """Takes the refused messages that an operator has redriven through today's keys and rules."""

    def __init__(self, intake: Intake) -> None:
        self.sources: Mapping[str, SourceSpec] = {}
        self._intake = intake

    async def send(self, events: list[Outgoing]) -> Outcomes:
        arrivals, router = [], await self._intake.router()
        for old in (unpack_arrival(event.body) for event in events):
            source = self.sources.get(old.source) or SourceSpec(type="removed", name=old.source)
            if old.mark is not None:  # a timer's event has no keys in its payload
                source = source.model_copy(update=dict.fromkeys(("idempotency", "ordering"), Key(key=None)))
            arrivals.append(new := await router.read(source, old.payload, old.headers or {}, old.key))
            new.id = old.id
        await self._intake.deliver(arrivals)
        return {event.id: None for event in events}
