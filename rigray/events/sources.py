"""The base of event sources, the built-in ones and those of plugins."""

from collections.abc import Mapping
from typing import Any

from rigray.events.intake import Intake
from rigray.events.routing import hashed
from rigray.journal.events import Arrival


class Source:
    """Built from its spec in the ingress, and anew when a revision changes the spec. It may raise `BadInput`."""

    def __init__(self, spec: Any, intake: Intake) -> None:
        self.spec = spec
        self.intake = intake

    @property
    def problem(self) -> str | None:
        """Why it cannot take events now, if it cannot."""
        return None

    async def run(self) -> None:
        """Take events until cancelled: `read` each, await `intake.deliver`, and only then acknowledge them.

        After an error it is called again. A source that waits to be called, such as a webhook, just returns.
        """

    async def read(self, body: bytes, headers: Mapping[str, str], id: str | None = None) -> Arrival:
        """Decode and route a message. `id` is the same in each delivery of it, if the transport has such a thing."""
        router = await self.intake.router()
        return await router.read(self.spec, body, headers, id and hashed("delivery", self.spec.label, id))
