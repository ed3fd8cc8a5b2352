"""Runs the chain workload for long, and prints the scheduler's memory and CPU, and the journal's size."""

import argparse
import tempfile
from pathlib import Path

import psutil

import rigray
from benchmarks import on_rigray
from benchmarks.workloads import CHAIN


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.footprint", description=__doc__)
    parser.add_argument("--runs", type=int, default=200_000)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory(dir=".") as folder:
        with rigray.deploy(on_rigray.chain(), store=(store := Path(folder) / "rigray.db")) as app:
            scheduler = psutil.Process(app.status().pid)
            cpu_before_s = sum(scheduler.cpu_times()[:2])
            for number, output in enumerate(app.imap(range(runs), window=256)):
                if output != number + CHAIN:
                    raise AssertionError(f"input {number} gave {output}")
                if (number + 1) % max(runs // 10, 1) == 0:
                    print(f"{number + 1:9,} runs: the scheduler holds {scheduler.memory_info().rss / 2**20:.1f} MiB")
            cpu_s = sum(scheduler.cpu_times()[:2]) - cpu_before_s
        print(f"scheduler CPU: {cpu_s / runs / CHAIN * 1e6:.1f} µs a step")
        print(f"journal: {store.stat().st_size / runs:,.0f} bytes a run")


if __name__ == "__main__":
    main()
