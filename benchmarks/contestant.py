"""The process in which one system runs one graph, in that system's own environment.

Each line of standard input orders a turn, and a line of standard output answers it.
"""

import asyncio
import json
import os
import pkgutil
import sys
from pathlib import Path

import uvloop

from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS


async def serve(system: str, graph: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a system prints goes to its log
    async with pkgutil.resolve_name(f"benchmarks.{SYSTEMS[system].start}")(graph, Path.cwd()) as run:
        while line := await asyncio.to_thread(sys.stdin.readline):
            workload, seconds, in_flight = json.loads(line)
            print(json.dumps(await WORKLOADS[workload].measure(run, seconds, in_flight)), file=answers)


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
