"""The workloads, and how each is timed. Every result is checked."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

Runner = Callable[[Any], Awaitable[Any]]
CHAIN = 10
ITEMS = 1000


@dataclass(frozen=True)
class Workload:
    name: str
    graph: str
    """Which graph a system builds for it."""
    in_flight: int
    """With one run at a time, the figure is the median latency in ms. With more, it is runs a second."""
    given: Callable[[int], Any]
    expected: Callable[[int], Any]

    @property
    def unit(self) -> str:
        return "ms" if self.in_flight == 1 else "runs/s"

    async def measure(self, run: Runner, seconds: float) -> float:
        latencies: list[float] = []
        numbers = iter(range(10**9))
        started = time.perf_counter()

        async def caller() -> None:
            while (before := time.perf_counter()) < started + seconds:
                number = next(numbers)
                output = await run(self.given(number))
                latencies.append(time.perf_counter() - before)
                if output != self.expected(number):
                    raise AssertionError(f"{self.name}: input {number} gave {output!r:.200}")

        await asyncio.gather(*(caller() for _ in range(self.in_flight)))
        if self.in_flight == 1:
            return statistics.median(latencies) * 1000
        return len(latencies) / (time.perf_counter() - started)


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("chain", "chain", 256, lambda n: n, lambda n: n + CHAIN),
        Workload("lone", "chain", 1, lambda n: n, lambda n: n + CHAIN),
        Workload("staggered", "staggered", 256, lambda n: n, lambda n: n + CHAIN),
        Workload("map", "map", 1, lambda n: list(range(n, n + ITEMS)), lambda n: list(range(n + 1, n + ITEMS + 1))),
        Workload("uneven", "uneven", 1, lambda n: n, lambda n: 2 * n + CHAIN + 1),
    ]
}
