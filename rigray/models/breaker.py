"""A circuit breaker: after so many failures in a row, calls are refused for a while."""

import time


class Breaker:
    """When the cooldown is over one call is let through, and the others wait for another cooldown or its success."""

    def __init__(self, failures: int, cooldown_s: float) -> None:
        self._limit = failures
        self._cooldown_s = cooldown_s
        self._failures = 0
        self._until = 0.0

    def refuses(self) -> float | None:
        """Return for how many more seconds calls are refused, or None if this one may go."""
        if self._failures < self._limit:
            return None
        now = time.monotonic()
        if now < self._until:
            return self._until - now
        self._until = now + self._cooldown_s
        return None

    def record(self, *, ok: bool) -> None:
        """Count how a call has ended."""
        self._failures = 0 if ok else self._failures + 1
        self._until = time.monotonic() + self._cooldown_s
