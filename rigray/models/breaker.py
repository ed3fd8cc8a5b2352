"""A circuit breaker: stops calls to something that keeps failing, and later lets one through to try it."""

from __future__ import annotations

import time
from collections.abc import Callable


class Breaker:
    """Opens after `failures` in a row. While it is open, one call may go every `reset_after` seconds."""

    def __init__(self, failures: int, reset_after: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = failures
        self._reset_after_s = reset_after
        self._clock = clock
        self._failures = 0
        self._next_try = 0.0

    def admit(self) -> float:
        """Return 0 if a call may go now, and else the seconds until one may."""
        if self._failures < self._limit:
            return 0.0
        now = self._clock()
        if now < self._next_try:
            return self._next_try - now
        self._next_try = now + self._reset_after_s  # so a trial that never reports back blocks nothing for good
        return 0.0

    def succeeded(self) -> None:
        """Close the circuit."""
        self._failures = 0

    def failed(self) -> None:
        """Count a failure."""
        self._failures += 1
        self._next_try = self._clock() + self._reset_after_s
