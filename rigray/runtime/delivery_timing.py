"""When deliveries are tried again, and waiting for that without polling."""

import asyncio
import contextlib
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """A frozen `retry` section."""

    max_attempts: int
    delay: float
    backoff: float
    max_delay: float

    def wait_s(self, attempts: int) -> float:
        """Say how long to wait after so many failed attempts."""
        try:
            return min(self.delay * self.backoff ** (attempts - 1), max(self.max_delay, self.delay))
        except OverflowError:
            return self.max_delay if self.delay else 0.0


async def wait_for(signal: asyncio.Event, until: float | None) -> None:
    """Return when the signal is next set, or at a time, whichever comes first."""
    signal.clear()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if until is None else min(max(until - time.time(), 0) + 0.001, 3600)):
            await signal.wait()
