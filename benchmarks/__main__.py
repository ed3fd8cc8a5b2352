"""Runs each workload on rigray and its peers, in turns, and prints the medians and the ratios."""

import argparse
import asyncio
import contextlib
import statistics
import tempfile
from pathlib import Path

from benchmarks import llm, on_langgraph, on_rigray, workloads
from benchmarks.workloads import Workload

SYSTEMS = {
    "rigray": on_rigray.default,
    "LangGraph, no checkpoints": on_langgraph.in_memory,
    "LangGraph, SQLite": on_langgraph.with_sqlite,
}
WORKLOADS = {**workloads.WORKLOADS, "llm": llm.WORKLOAD}
WARM_UP_S = 2.0


async def compare(workload: Workload, rounds: int, seconds: float) -> dict[str, list[float]]:
    systems = llm.SYSTEMS if workload is llm.WORKLOAD else SYSTEMS
    figures: dict[str, list[float]] = {name: [] for name in systems}
    async with contextlib.AsyncExitStack() as stack:
        # Here, since the system's temporary folder may be in memory, which needs no fsync.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=".")))
        runners = {
            name: await stack.enter_async_context(start(workload.graph, folder)) for name, start in systems.items()
        }
        for run in runners.values():
            await workload.measure(run, min(WARM_UP_S, seconds))
        for _ in range(rounds):
            for name, run in runners.items():
                figures[name].append(await workload.measure(run, seconds))
    return figures


def report(workload: Workload, figures: dict[str, list[float]]) -> None:
    ours = statistics.median(figures["rigray"])
    for name, values in figures.items():
        median = statistics.median(values)
        lead = median / ours if workload.unit == "ms" else ours / median
        spread = f"({min(values):,.1f} to {max(values):,.1f})"
        ratio = "" if name == "rigray" else f"rigray is {lead:.2f}x as fast"
        print(f"{workload.name:10} {name:26} {median:9,.1f} {workload.unit:7} {spread:24} {ratio}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4.0, help="how long each system runs in each round")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    for name in arguments.workloads or WORKLOADS:
        report(WORKLOADS[name], asyncio.run(compare(WORKLOADS[name], arguments.rounds, arguments.seconds)))


if __name__ == "__main__":
    main()
