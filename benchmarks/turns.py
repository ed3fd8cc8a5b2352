"""Starts each system on a graph, and gives them turns. All but the one whose turn it is are suspended."""

import contextlib
import json
import select
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import processes
from benchmarks.figures import Figures, Results
from benchmarks.systems import System
from benchmarks.workloads import Workload

PATIENCE_S = 120
WARM_UP_S = 1.0
GLANCE_S = 0.2
MOST_GLANCES = 15
IDLE_CORES = 0.3


class Failed(Exception):
    """A system ended, hung or gave a wrong result."""


class Contestant:
    """A system's process, and all that it starts."""

    def __init__(self, system: System, graph: str, folder: Path, variables: dict[str, str]) -> None:
        self.system, self._folder = system, folder
        self.started = time.perf_counter()
        folder.mkdir()
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [system.python, "-m", "benchmarks.contestant", system.name, graph],
                cwd=folder,
                env=processes.environment() | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                process_group=0,  # so that the kernel hangs up on it, though suspended, if we are killed
            )

    def tree(self) -> list[psutil.Process]:
        return processes.tree(self._process.pid)

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        processes.each(self.tree(), psutil.Process.resume)
        yield
        processes.each(self.tree(), psutil.Process.suspend)

    def run(self, workload: Workload, seconds: float, in_flight: int | None = None) -> tuple[float, int]:
        order = [workload.name, seconds, in_flight or self.system.in_flight(workload.name)]
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(order), file=self._process.stdin, flush=True)
        is_ready = select.select([self._process.stdout], [], [], seconds + PATIENCE_S)[0]
        if not (answer := is_ready and self._process.stdout.readline()):
            log = (self._folder / "log").read_text(errors="replace")[-3000:]
            raise Failed(f"{self.system.name} {'failed' if is_ready else 'hung'} on {workload.name}:\n{log}")
        return json.loads(answer)

    def take_turn(self, workload: Workload, seconds: float, figures: Figures) -> None:
        self._settle(workload)
        stored, cpu_s = self._stored_bytes(), processes.cpu_s(self.tree())
        value, runs = self.run(workload, seconds)
        figures.values.append(value)
        figures.cpu_ms.append((processes.cpu_s(tree := self.tree()) - cpu_s) / runs * 1000)
        figures.memory_mib.append(processes.pss_mib(tree))
        if stored and workload.in_flight > 1:  # a few runs say little, since a database grows by pages
            figures.stored_bytes.append((self._stored_bytes() - stored) / runs)

    def _settle(self, workload: Workload) -> None:
        """A system that wakes first serves the timers that fell due meanwhile. That must not count against it."""
        self.run(workload, 0, in_flight=1)
        tree = self.tree()
        for _ in range(MOST_GLANCES):
            before_s = processes.cpu_s(tree)
            time.sleep(GLANCE_S)
            if processes.cpu_s(tree) - before_s < GLANCE_S * IDLE_CORES:
                return

    def _stored_bytes(self) -> int:
        """The size that the databases would have after a checkpoint of their write-ahead logs."""
        size = 0
        for path in self._folder.glob("*.db"):
            with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
                query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                size += database.execute(query).fetchone()[0]
        return size

    def close(self) -> None:
        processes.each(tree := self.tree(), psutil.Process.resume)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=15)
        processes.each(tree, psutil.Process.kill)
        self._process.wait()


def compare(
    workloads: list[Workload],
    systems: list[System],
    folder: Path,
    rounds: int,
    seconds: float,
    variables: dict[str, str],
) -> tuple[Results, list[str]]:
    """Measure workloads that share a graph. Return the figures, and the systems that failed and so have none."""
    results: Results = {w.name: {s.name: Figures() for s in systems if s.does(w.name)} for w in workloads}
    contestants: list[Contestant] = []
    failed: list[str] = []

    @contextlib.contextmanager
    def turn(contestant: Contestant) -> Iterator[None]:
        try:
            with contestant.awake():
                yield
        except Failed as error:
            print(error, file=sys.stderr)
            contestant.close()
            contestants.remove(contestant)
            failed.append(contestant.system.name)
            for by_system in results.values():
                by_system.pop(contestant.system.name, None)

    try:
        for system in systems:
            if not (own := [workload for workload in workloads if system.does(workload.name)]):
                continue
            contestants.append(new := Contestant(system, own[0].graph, folder / system.name, variables))
            with turn(new):
                new.run(own[0], 0, in_flight=1)
                start_s = time.perf_counter() - new.started
                for workload in own:
                    results[workload.name][system.name].start_s.append(start_s)
                new.run(own[0], min(WARM_UP_S, seconds))
        for workload in workloads:
            for _ in range(rounds):
                for contestant in [each for each in contestants if each.system.does(workload.name)]:
                    with turn(contestant):
                        length_s = seconds if workload.in_flight > 1 else seconds / 3
                        contestant.take_turn(workload, length_s, results[workload.name][contestant.system.name])
    finally:
        for contestant in contestants:
            contestant.close()
    return results, failed
