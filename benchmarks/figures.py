"""What was measured: for each workload and system, a sample from each round."""

import statistics
from dataclasses import dataclass, field

from benchmarks.workloads import WORKLOADS

COLD = "cold"


@dataclass
class Figures:
    values: list[float] = field(default_factory=list)
    """In the workload's unit."""
    cpu_ms: list[float] = field(default_factory=list)
    """For one run, over the whole process tree."""
    memory_mib: list[float] = field(default_factory=list)
    stored_bytes: list[float] = field(default_factory=list)
    """By how much one run grew the system's database."""
    start_s: list[float] = field(default_factory=list)
    """From starting Python to the first run's result."""

    @property
    def median(self) -> float:
        return statistics.median(self.values)


Results = dict[str, dict[str, Figures]]
"""By workload, then by system."""


def unit(workload: str) -> str:
    return "ms" if workload == COLD else WORKLOADS[workload].unit


def title(workload: str) -> str:
    about = "start four actors, run once, and exit" if workload == COLD else WORKLOADS[workload].about
    return f"{workload}: {about}"


def lead(workload: str, ours: float, theirs: float) -> float:
    """Return how many times as fast our figure is."""
    return theirs / ours if unit(workload) == "ms" else ours / theirs


def rounded(value: float) -> str:
    """Keep three digits, or all those of a whole number."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
