"""Times a cold `rigray run` of four function nodes, and a script that starts Ray and calls four empty actors."""

import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import processes
from benchmarks.figures import COLD, Figures, Results
from benchmarks.systems import System

NODES = ["first", "second", "third", "fourth"]
TOPOLOGY = {
    "id": COLD,
    "nodes": [{"id": name, "call": "benchmarks.work:add_one"} for name in NODES],
    "edges": [{"from": source, "to": target} for source, target in itertools.pairwise(NODES)],
}
ARGUMENTS = {
    "rigray": ["-m", "rigray", "run", "cold.json", "--input", "0"],
    "ray": ["-m", "benchmarks.peers.bare_ray"],
}
SETTLE_S = 0.5
"""Ray's workers take a moment to follow their driver."""


def _time_ms(system: System, folder: Path) -> float:
    folder.mkdir()
    (folder / "cold.json").write_text(json.dumps(TOPOLOGY))
    with (folder / "output").open("w") as output, (folder / "log").open("w") as log:
        command, started = [system.python, *ARGUMENTS[system.name]], time.perf_counter()
        status = subprocess.call(command, cwd=folder, env=processes.environment(), stdout=output, stderr=log)
        elapsed_s = time.perf_counter() - started
    if status or (folder / "output").read_text().strip() != str(len(NODES)):
        raise AssertionError((folder / "output").read_text() + (folder / "log").read_text())
    time.sleep(SETTLE_S)
    return elapsed_s * 1000


def compare(systems: list[System], folder: Path, rounds: int) -> tuple[Results, list[str]]:
    """Time each from its start to its exit, in a new folder. Return the figures, and the systems that failed."""
    times: dict[System, list[float]] = {system: [] for system in systems if system.does(COLD)}
    failed = []
    for number in range(rounds + 1):  # the first fills the caches of files and of bytecode
        for system in list(times):
            try:
                times[system].append(_time_ms(system, folder / f"{system.name}-{number}"))
            except AssertionError as error:
                print(f"{system.name} failed on {COLD}:\n{error}", file=sys.stderr)
                failed.append(system.name)
                del times[system]
    return {COLD: {system.name: Figures(values[1:]) for system, values in times.items()}}, failed
