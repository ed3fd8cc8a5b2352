"""The workloads, and how each is timed. Every result is checked."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

Runner = Callable[[Any], Awaitable[Any]]
CHAIN = 10
MODEL_NODES = 3
ITEMS = 1000
MANY_ITEMS = 100_000
UNEVEN_LIMIT_MS = 500
MODEL_URL = "BENCHMARK_MODEL_URL"
"""The variable that tells a system where the model is."""


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    graph: str
    """Which graph a system builds for it."""
    in_flight: int
    """With one run at a time, the figure is the median latency in ms. With more, it is runs a second."""
    given: Callable[[int], Any]
    expected: Callable[[int], Any]

    @property
    def unit(self) -> str:
        return "ms" if self.in_flight == 1 else "runs/s"

    async def measure(self, run: Runner, seconds: float, in_flight: int) -> tuple[float, int]:
        """Return the figure and the number of runs. Each caller makes at least one, and none is cut short."""
        latencies: list[float] = []
        numbers = itertools.count()
        started = time.perf_counter()

        async def caller() -> None:
            for number in numbers:
                given, before = self.given(number), time.perf_counter()
                output = await run(given)
                latencies.append((after := time.perf_counter()) - before)
                if output != self.expected(number):
                    raise AssertionError(f"{self.name}: input {number} gave {output!r:.200}")
                if after > started + seconds:
                    return

        await asyncio.gather(*(caller() for _ in range(in_flight)))
        if self.in_flight == 1:
            return statistics.median(latencies) * 1000, len(latencies)
        return len(latencies) / (time.perf_counter() - started), len(latencies)


def _line(name: str, about: str, graph: str, in_flight: int) -> Workload:
    return Workload(name, about, graph, in_flight, lambda n: n, lambda n: n + CHAIN)


def _map(name: str, items: int) -> Workload:
    def numbers(first: int) -> list[int]:
        return list(range(first, first + items))

    return Workload(name, f"one run over {items:,} items", "map", 1, numbers, lambda n: numbers(n + 1))


WORKLOADS = {
    workload.name: workload
    for workload in [
        _line("chain", "10 nodes that add 1, many runs at once", "chain", 256),
        _line("lone", "the chain, one run at a time", "chain", 1),
        _line("staggered", "10 nodes that sleep 10 to 30 ms", "staggered", 256),
        _map("map", ITEMS),
        _map("big-map", MANY_ITEMS),
        Workload("uneven", "ten 50 ms nodes beside one of 500 ms", "uneven", 1, int, lambda n: 2 * n + CHAIN + 1),
        Workload("llm", "3 model nodes, a server that takes 20 ms", "llm", 128, str, lambda n: str(n + MODEL_NODES)),
    ]
}
