"""The source that consumes a broker's topic: it commits a batch, and then acknowledges it."""

from __future__ import annotations

from typing import Any

from rigray.events.brokers import open_broker
from rigray.events.intake import BATCH, Intake
from rigray.events.sources import Source
from rigray.spec.events import BrokerSourceSpec

_WAIT_S = 5.0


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
                await self.intake.deliver([await self.read(m.body, m.headers, m.id) for m in messages])
                await self._broker.ack(messages)
        finally:
            await self._broker.close()
