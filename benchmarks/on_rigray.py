"""The workloads' graphs on rigray, with its defaults: an actor for each node, and the fsynced journal."""

import contextlib
import itertools
import os
from collections.abc import AsyncIterator
from pathlib import Path

import rigray
from benchmarks import work
from benchmarks.workloads import CHAIN, MODEL_NODES, MODEL_URL, WORKLOADS, Runner

POOLS = {"pool": 256}


def chain() -> rigray.TopologyGraph:
    return rigray.TopologyGraph.chain("chain", *[work.add_one] * CHAIN, execution=POOLS)


def staggered() -> rigray.TopologyGraph:
    return rigray.TopologyGraph.chain("staggered", *[work.add_one_staggered] * CHAIN, execution=POOLS)


def map() -> rigray.TopologyGraph:
    return rigray.TopologyGraph("map", execution=POOLS).add_node("add_one", work.add_one, for_each=True)


def uneven() -> rigray.TopologyGraph:
    graph = rigray.TopologyGraph.chain("uneven", *[work.add_one_in_50_ms] * CHAIN)
    last = list(graph.nodes)[-1]
    graph.add_node("long", work.add_one_in_500_ms).add_node("total", work.total)
    return graph.add_edge(last, "total", key="short").add_edge("long", "total")


def llm() -> rigray.TopologyGraph:
    models = {"default": {"model": "counter", "base_url": os.environ[MODEL_URL]}}
    graph = rigray.TopologyGraph("llm", models=models, execution={"pool": WORKLOADS["llm"].in_flight})
    for number in range(MODEL_NODES):
        graph.add_node(f"n{number}", type="llm", prompt="Add one to {{ value }}")
    for source, target in itertools.pairwise(list(graph.nodes)):
        graph.add_edge(source, target)
    return graph


@contextlib.asynccontextmanager
async def default(graph: str, folder: Path) -> AsyncIterator[Runner]:
    with rigray.deploy(globals()[graph](), store=folder / "rigray.db") as app:
        yield app.arun


@contextlib.asynccontextmanager
async def local(graph: str, folder: Path) -> AsyncIterator[Runner]:
    """Not the defaults: the nodes are in this process, and nothing is kept."""
    with rigray.deploy(globals()[graph](), host="local", store=None) as app:
        yield app.arun
