"""Counts the CPU and memory of a tree of processes, and suspends it. PSS is Linux's."""

import contextlib
import os
from collections.abc import Callable, Iterable

import psutil

from benchmarks.systems import ROOT


def environment() -> dict[str, str]:
    """For a measured process: it finds the benchmarks, caches bytecode, joins no cluster and reports to nobody."""
    unwanted = ("PYTHONDONTWRITEBYTECODE", "RAY_ADDRESS", "OTEL_", "LANGSMITH_", "LANGCHAIN_", "DBOS_")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)} | {
        "PYTHONPATH": str(ROOT)
    }


def tree(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.NoSuchProcess):
        return [root := psutil.Process(pid), *root.children(recursive=True)]
    return []


def each[T](processes: Iterable[psutil.Process], action: Callable[[psutil.Process], T]) -> list[T]:
    """Pass over those that have ended."""
    results = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            results.append(action(process))
    return results


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    """User and system time, with that of the children which they have reaped."""
    return sum(each(processes, lambda process: sum(process.cpu_times()[:4])))


def pss_mib(processes: Iterable[psutil.Process]) -> float:
    """A page that several processes share is counted once in all."""
    return sum(each(processes, lambda process: process.memory_full_info().pss)) / 2**20
