"""The `llm` workload: three model nodes in a line, on rigray and on LangGraph with ChatOpenAI."""

import contextlib
import itertools
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

import rigray
from benchmarks.on_langgraph import Value
from benchmarks.workloads import Runner, Workload

NODES = ["first", "second", "third"]
WORKLOAD = Workload("llm", "llm", 128, str, lambda n: str(n + len(NODES)))


@contextlib.contextmanager
def model_server() -> Iterator[str]:
    """Serve the model from a process of its own, and give its URL."""
    command = [sys.executable, str(Path(__file__).with_name("llm_server.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"


@contextlib.asynccontextmanager
async def on_rigray(graph: str, folder: Path) -> AsyncIterator[Runner]:
    with model_server() as url:
        models = {"default": {"model": "counter", "base_url": url}}
        topology = rigray.TopologyGraph(graph, models=models, execution={"pool": WORKLOAD.in_flight})
        for name in NODES:
            topology.add_node(name, type="llm", prompt="Add one to {{ value }}")
        for source, target in itertools.pairwise(NODES):
            topology.add_edge(source, target)
        with rigray.deploy(topology, store=folder / "rigray.db") as app:
            yield app.arun


@contextlib.asynccontextmanager
async def on_langgraph(graph: str, folder: Path) -> AsyncIterator[Runner]:
    with model_server() as url:
        model = ChatOpenAI(model="counter", base_url=url, api_key="unused")

        async def node(state: Value) -> dict[str, Any]:
            return {"value": (await model.ainvoke(f"Add one to {state['value']}")).content}

        builder = StateGraph(Value)
        for source, target in itertools.pairwise([START, *NODES]):
            builder.add_node(target, node).add_edge(source, target)
        app = builder.compile()

        async def run(value: Any) -> Any:
            return (await app.ainvoke({"value": value}))["value"]

        yield run


SYSTEMS = {"rigray": on_rigray, "LangGraph, no checkpoints": on_langgraph}
