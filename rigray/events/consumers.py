"""The source that consumes a broker's topic: it commits messages, and then acknowledges them."""

from __future__ import annotations

import asyncio
from typing import Any

from rigray.events.brokers import Message, open_broker
from rigray.events.intake import BATCH, Intake, unbroken
from rigray.events.sources import Source
from rigray.journal.events import Arrival
from rigray.spec.events import BrokerSourceSpec

_WAIT_S = 5.0
HOLD_S = 60.0
"""How long messages wait for room before they are given back. A broker takes back what is held for too long."""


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
        try:
            while True:
                messages = await self._broker.receive(BATCH, _WAIT_S)
                await self._take(messages, [await self.read(m.body, m.headers, m.id) for m in messages])
        finally:
            await self._broker.close()

    async def _take(self, messages: list[Message], arrivals: list[Arrival]) -> None:
        give_back = asyncio.get_running_loop().time() + HOLD_S
        while messages := messages[await unbroken(self._commit(messages, arrivals[-len(messages) :])) :]:
            try:
                async with asyncio.timeout_at(give_back):
                    await self.intake.room()
            except TimeoutError:
                await self._broker.release()
                await self.intake.room()
                return

    async def _commit(self, messages: list[Message], arrivals: list[Arrival]) -> int:
        """A message that has no id would run twice if it were committed and not acknowledged."""
        taken = await self.intake.commit_first(arrivals)
        await self._broker.ack(messages[:taken])
        return taken
