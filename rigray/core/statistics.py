"""Running counts and latency histograms for one version of a node."""

from bisect import bisect_left
from collections import deque

BOUNDS_S = tuple(0.0001 * 2 ** (i / 4) for i in range(104))
"""Upper bounds of the histogram's buckets: from 0.1 ms to 95 minutes, each 19% above the last."""
_RATE_WINDOW_S = 10


class Tally:
    """What a version has done since the scheduler started."""

    def __init__(self) -> None:
        self.steps = 0
        self.errors = 0
        self.tokens = 0
        self.cost = 0.0
        self.elapsed_s = 0.0
        self.queued_s = 0.0
        self.buckets = [0] * (len(BOUNDS_S) + 1)
        self._marks: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW_S + 1)
        self._next_mark = 0.0

    def add(self, now: float, elapsed_s: float, queued_s: float) -> None:
        if now >= self._next_mark:
            self._marks.append((now, self.steps))
            self._next_mark = now + 1
        self.steps += 1
        self.elapsed_s += elapsed_s
        self.queued_s += queued_s
        self.buckets[bisect_left(BOUNDS_S, elapsed_s)] += 1

    def rate(self, now: float) -> float:
        """Attempts a second, over the last ten seconds."""
        for time, steps in self._marks:
            if time >= now - _RATE_WINDOW_S:
                return (self.steps - steps) / max(now - time, 1.0)
        return 0.0


def quantile_s(buckets: list[int], share: float) -> float | None:
    seen, total = 0, sum(buckets)
    for bound, count in zip((*BOUNDS_S, BOUNDS_S[-1]), buckets, strict=True):
        seen += count
        if count and seen >= share * total:
            return bound
    return None
