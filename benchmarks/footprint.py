"""Runs the chain workload for long, and prints the scheduler's memory and CPU, the journal's size, and idle CPU."""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

import rigray
from benchmarks import on_rigray
from benchmarks.workloads import CHAIN

IDLE_S = 10


def tree() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def mebibytes(processes: list[psutil.Process]) -> float:
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def used_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.footprint", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory(dir=".") as folder:
        with rigray.deploy(on_rigray.chain(), store=(store := Path(folder) / "rigray.db")) as app:
            scheduler = psutil.Process(app.status().pid)
            cpu_before_s = used_s([scheduler])
            for number, output in enumerate(app.imap(range(runs), window=256)):
                if output != number + CHAIN:
                    raise AssertionError(f"input {number} gave {output}")
                if (number + 1) % max(runs // 10, 1) == 0:
                    sizes = f"{mebibytes([scheduler]):.1f} MiB in the scheduler, {mebibytes(tree()):.1f} MiB in all"
                    print(f"{number + 1:9,} runs: {sizes}", flush=True)
            cpu_s = used_s([scheduler]) - cpu_before_s
            time.sleep(1)
            idle_before_s = used_s(processes := tree())
            time.sleep(IDLE_S)
            print(f"idle: {len(processes)} processes take {(used_s(processes) - idle_before_s) / IDLE_S:.1%} of a core")
        print(f"scheduler CPU: {cpu_s / runs / CHAIN * 1e6:.1f} µs a step")
        print(f"journal: {store.stat().st_size / runs:,.0f} bytes a run")


if __name__ == "__main__":
    main()
