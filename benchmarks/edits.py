"""Times live edits of the chain workload's topology under steady load, from the call until new runs use the edit."""

import argparse
import itertools
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import rigray
from benchmarks import on_rigray, work
from benchmarks.workloads import CHAIN

NODE = "add_one_5"


def change_an_edge(app: rigray.Deployment, turn: int) -> None:
    with app.edit() as graph:
        graph.edges["add_one", "add_one_2"]["condition"] = f"output > {-1 - turn}"


EDITS: dict[str, Callable[[rigray.Deployment, int], object]] = {
    "an edge's condition": change_an_edge,
    "a pool's size": lambda app, turn: app.resize(NODE, pool=200 + turn),
    "a canary's weight": lambda app, turn: app.canary("add_one_8", weight=0.1 + turn / 100),
    "a swap, with a new actor": lambda app, turn: app.swap(NODE, work.add_one, timeout=600 + turn),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.edits", description=__doc__)
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--in-flight", type=int, default=16)
    parser.add_argument("--pause", type=float, default=1.5, help="seconds between swaps")
    arguments = parser.parse_args()
    stopping, correct = threading.Event(), []

    def load() -> None:
        numbers = itertools.takewhile(lambda _: not stopping.is_set(), itertools.count())
        outputs = app.imap(numbers, window=arguments.in_flight, return_exceptions=True)
        correct.extend(output == number + CHAIN for number, output in enumerate(outputs))

    with (
        tempfile.TemporaryDirectory(dir=".") as folder,
        rigray.deploy(on_rigray.chain(), store=Path(folder) / "rigray.db") as app,
    ):
        app.canary("add_one_8", work.add_one, timeout=599, weight=0.05)
        caller = threading.Thread(target=load)
        caller.start()
        for name, edit in EDITS.items():
            times = []
            for turn in range(arguments.turns):
                time.sleep(arguments.pause if "swap" in name else 0.1)
                started = time.perf_counter()
                edit(app, turn)
                times.append((time.perf_counter() - started) * 1000)
            print(f"{name:26} {statistics.median(times):7.1f} ms ({min(times):.1f} to {max(times):.1f})", flush=True)
        stopping.set()
        caller.join()
    print(f"{len(correct):,} runs meanwhile, of which {correct.count(False)} failed or were wrong")


if __name__ == "__main__":
    main()
