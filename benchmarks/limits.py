"""Times large graphs, batches and values, each beside a tenth of its size, to show that cost follows the work."""

import argparse
import asyncio
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import rigray
from benchmarks import work


def timed(action: Callable[[], object], expected: object) -> float:
    started = time.perf_counter()
    if (result := action()) != expected:
        raise AssertionError(f"got {result!r:.200}")
    return time.perf_counter() - started


def line(nodes: int) -> rigray.TopologyGraph:
    graph = rigray.TopologyGraph("line")
    for number in range(nodes):
        graph.add_node(f"n{number}", work.add_one)
    for source, target in itertools.pairwise(graph.nodes):
        graph.add_edge(source, target)
    return graph


def validate(nodes: int, store: Path) -> float:
    graph = line(nodes)
    return timed(graph.validate, graph)


def deploy_and_run(host: str) -> Callable[[int, Path], float]:
    def measure(nodes: int, store: Path) -> float:
        def action() -> int:
            with rigray.deploy(line(nodes), host=host, store=store) as app:
                return app.run(0)

        return timed(action, nodes)

    return measure


def items(count: int, store: Path) -> float:
    graph = rigray.TopologyGraph("items").add_node("add_one", work.add_one, for_each=True, pool=256)
    with rigray.deploy(graph, store=store) as app:
        return timed(lambda: app.run(list(range(count))), list(range(1, count + 1)))


def parked(count: int, store: Path) -> float:
    async def submit() -> None:
        for first in range(0, count, 1000):
            await asyncio.gather(*map(app.asubmit, range(first, min(first + 1000, count))))

    def park() -> int:
        asyncio.run(submit())
        while app.status().active_runs:
            time.sleep(0.02)
        return len(app.pending())

    with rigray.deploy(rigray.TopologyGraph("parked").add_node("ask", type="human"), store=store) as app:
        return timed(park, count)


def value(megabytes: int, store: Path) -> float:
    text = "x" * megabytes * 10**6
    with rigray.deploy(rigray.TopologyGraph.chain("value", *[work.append_one] * 3), store=store) as app:
        return timed(lambda: app.run(text), f"{text}111")


CASES = {
    "nodes, validated": (validate, 1000),
    "nodes, deployed on the local host and run": (deploy_and_run("local"), 1000),
    "items in one run": (items, 100_000),
    "runs parked and listed": (parked, 100_000),
    "MB through three nodes": (value, 10),
    "actors, deployed, run and stopped": (deploy_and_run("ray"), 50),
}


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__).parse_args()
    for name, (measure, size) in CASES.items():
        with tempfile.TemporaryDirectory(dir=".") as folder:
            sizes = (size // 10, size // 10, size)  # the first pays for imports and for starting Ray
            _, tenth_s, whole_s = (measure(each, Path(folder) / f"{turn}.db") for turn, each in enumerate(sizes))
        print(f"{size:7,} {name:42} {whole_s:7.3f} s; a tenth {tenth_s:7.3f} s; {whole_s / tenth_s:4.1f}x", flush=True)


if __name__ == "__main__":
    main()
