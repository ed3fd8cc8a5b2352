"""The source that consumes a broker's topic: it commits messages, and then acknowledges them."""

import asyncio
from dataclasses import dataclass
from typing import Any

from rigray.errors import Failure
from rigray.events.brokers import Message, open_broker
from rigray.events.intake import BATCH, Intake, insist, unbroken
from rigray.events.routing import hashed, refuse
from rigray.events.sources import Source
from rigray.journal.events import Arrival
from rigray.runtime.delivery_inbox import OPEN_KEY
from rigray.spec.events import BrokerSourceSpec
from rigray.spec.values import digest

HOLD_S = 60.0
"""How long messages wait for room before they are given back. A broker takes back what is held for too long."""
_MAYBE_REPEATED = Failure(
    "maybe_repeated",
    "the message has no id or key, and an equal one was taken in just before a crash or a lost connection. "
    "Drop it, unless your sender sends equal messages that are different events; then redrive it",
)


@dataclass(slots=True)
class _Delivery:
    message: Message
    arrival: Arrival
    open_key: str | None = None
    """For a message that nothing else names, what the inbox knows it by until the broker has its acknowledgement."""


class BrokerSource(Source):
    """Reads no further while the deployment has no room."""

    def __init__(self, spec: BrokerSourceSpec, intake: Intake) -> None:
        super().__init__(spec, intake)
        # For order, what a crashed reader left unacknowledged must come before newer messages, and not some time later.
        options: dict[str, Any] = {"reclaim_after_s": 0.0} if spec.ordering and spec.ordering.key else {}
        self._broker = open_broker(spec.type, spec.url, spec.topic, spec.group or intake.connection.name, **options)

    @property
    def problem(self) -> str | None:
        return self._broker.problem

    async def run(self) -> None:
        singly = 0
        try:
            while True:
                if singly:
                    await self.intake.room()
                messages = await self._broker.receive(1 if singly else BATCH)
                singly = singly - 1 if singly and messages else 0
                if not await self._take(await self._read_all(messages)):
                    # A quorum queue deletes a message that is given back too often, so for a while none is held.
                    await self._broker.release()
                    singly = 2 * BATCH
        finally:
            await self._broker.close()

    async def _read_all(self, messages: list[Message]) -> list[_Delivery]:
        deliveries = [_Delivery(m, await self.read(m.body, m.headers, m.id)) for m in messages]
        nameless = [d for d in deliveries if not (d.arrival.key or d.arrival.ignored or d.arrival.refusal)]
        earlier: dict[str, list[str]] = {}
        if any(each.message.is_redelivered for each in nameless):
            for key in await insist(self.intake.connection, "open_keys", list[str]):
                earlier.setdefault(key.partition("-")[0], []).append(key)
        for each in nameless:
            content = OPEN_KEY + hashed(self.spec.label, digest(each.message.body, 32))
            if each.message.is_redelivered and earlier.get(content):
                # Running it could repeat an event, and dropping it could lose one.
                each.open_key = earlier[content].pop()
                refuse(each.arrival, _MAYBE_REPEATED, each.message.body, each.message.headers)
            else:
                each.open_key = each.arrival.key = f"{content}-{each.arrival.id}"
        return deliveries

    async def _take(self, deliveries: list[_Delivery]) -> bool:
        """Commit messages as there is room for them. Return False if that takes too long."""
        give_up = asyncio.get_running_loop().time() + HOLD_S
        while deliveries and (deliveries := deliveries[await unbroken(self._commit(deliveries)) :]):
            try:
                async with asyncio.timeout_at(give_up):
                    await self.intake.room()
            except TimeoutError:
                return False
        return True

    async def _commit(self, deliveries: list[_Delivery]) -> int:
        taken = deliveries[: await self.intake.commit_first([each.arrival for each in deliveries])]
        is_acknowledged = await self._broker.ack([each.message for each in taken])
        if is_acknowledged and (keys := [each.open_key for each in taken if each.open_key]):
            await insist(self.intake.connection, "close_keys", None, keys=keys)
        return len(taken)
