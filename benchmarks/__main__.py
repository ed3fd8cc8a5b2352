"""Runs each workload on rigray and its peers, in turns, and gives the medians, the targets and a chart.

Install the peers first, with `python -m benchmarks.install`. It runs on Linux.
"""

import argparse
import importlib.metadata
import itertools
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import chart, cold, llm_server, report, turns
from benchmarks.figures import COLD, Results
from benchmarks.systems import ENVIRONMENTS, ROOT, SYSTEMS, System, peers_folder
from benchmarks.workloads import MODEL_URL, WORKLOADS

NAMES = [*WORKLOADS, COLD]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=NAMES, help=f"any of {', '.join(NAMES)}; by default all")
    add("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS, metavar="NAME", help=f"any of {', '.join(SYSTEMS)}")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=3.0, help="a system's turn in a round; a third of it for one run at a time")
    add("--chart", type=Path, default=ROOT / "build" / "benchmark.svg", help="by default build/benchmark.svg")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(NAMES):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    if arguments.chart.suffix not in (".svg", ".png"):
        parser.error("--chart is an .svg or a .png file")
    chosen = [s for s in SYSTEMS.values() if s.name in arguments.systems and any(map(s.does, arguments.workloads))]
    if missing := [system.name for system in chosen if not system.is_installed]:
        print(f"Left out, until `python -m benchmarks.install` has run: {', '.join(missing)}", file=sys.stderr)
    arguments.systems = [system for system in chosen if system.is_installed]
    if not arguments.systems:
        parser.error("none of these systems can run these workloads")
    return arguments


def _setting(systems: list[System]) -> str:
    versions = {"Python": platform.python_version(), "ray": importlib.metadata.version("ray")}
    for name in filter(None, (system.environment for system in systems)):
        package = re.match(r"[\w-]+", ENVIRONMENTS[name][0])[0]
        path = [str(folder) for folder in (peers_folder() / name).glob("lib/*/site-packages")]
        versions[package] = next(iter(importlib.metadata.distributions(name=package, path=path))).version
    return ", ".join([f"{len(os.sched_getaffinity(0))} cores", *map(" ".join, versions.items())])


def _measure(arguments: argparse.Namespace) -> Iterator[tuple[Results, list[str]]]:
    systems, rounds = arguments.systems, arguments.rounds
    chosen = [workload for workload in WORKLOADS.values() if workload.name in arguments.workloads]
    # Here, since the system's temporary folder may be in memory, which needs no fsync.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()) as folder, llm_server.running() as model:
        for graph, workloads in itertools.groupby(chosen, lambda workload: workload.graph):
            (own := Path(folder, graph)).mkdir()
            yield turns.compare(list(workloads), systems, own, rounds, arguments.seconds, {MODEL_URL: model})
        if COLD in arguments.workloads:
            yield cold.compare(systems, Path(folder), rounds)


def main() -> None:
    arguments = _arguments()
    print(f"{_setting(arguments.systems)}. Medians of {arguments.rounds} rounds.\n", flush=True)
    results: Results = {}
    failed: set[str] = set()
    for found, failures in _measure(arguments):
        failed.update(failures)
        for workload, by_system in found.items():
            if by_system:
                results[workload] = by_system
                print(report.workload_table(workload, by_system), flush=True)
    print(report.targets_table(results))
    if chart.draw(results, arguments.chart):
        print(f"The chart is in {arguments.chart}")
    if failed:
        sys.exit(f"These failed: {', '.join(sorted(failed))}")


if __name__ == "__main__":
    main()
