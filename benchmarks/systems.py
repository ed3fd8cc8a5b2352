"""The systems that are compared: where each is installed, how it is started, and which workloads it runs."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parent.parent
RAY = "ray>=2.61,<2.62"
ENVIRONMENTS = {
    "langgraph": ["langgraph", "langgraph-checkpoint-sqlite", "langchain-openai", "openai[aiohttp]"],
    "pydantic-graph": ["pydantic-graph"],
    "openjiuwen": ["openjiuwen"],
    "ray-serve": [RAY.replace("ray", "ray[serve]")],
    "dbos": ["dbos"],
    "temporal": ["temporalio"],
    "ray": [RAY],  # without extras, as it starts soonest
}
"""What each virtual environment holds. The first package is the one whose version is reported."""


def peers_folder() -> Path:
    return Path(os.environ.get("RIGRAY_BENCHMARK_PEERS", ROOT / "build" / "peers")).resolve()


def temporal_server() -> Path:
    return peers_folder() / "temporal-server" / "bin" / "temporal"


@dataclass(frozen=True)
class System:
    name: str
    label: str
    environment: str | None
    """None is the one that the benchmark itself runs in."""
    start: str
    """`module:name` of an async context manager that takes a graph's name and a folder, and gives a `Runner`."""
    workloads: str
    """A system that needs tens of ms of CPU for a run does only `chain` and `lone`: the rest would tell the same."""
    durable: bool = False
    """Whether each step is on disk before the next starts."""
    most_in_flight: int = 256
    """Enough to keep it busy. More would only queue, and make its turns long."""

    @property
    def python(self) -> Path:
        return peers_folder() / self.environment / "bin" / "python" if self.environment else Path(sys.executable)

    @property
    def is_installed(self) -> bool:
        return self.python.exists() and (self.environment != "temporal" or temporal_server().exists())

    def does(self, workload: str) -> bool:
        return workload in self.workloads.split()

    def in_flight(self, workload: str) -> int:
        return min(WORKLOADS[workload].in_flight, self.most_in_flight)


_GRAPHS = "chain lone staggered map uneven"
SYSTEMS = {
    system.name: system
    for system in [
        System("rigray", "rigray", None, "on_rigray:default", f"{_GRAPHS} big-map llm cold", durable=True),
        System("rigray-local", "rigray, local host, no store", None, "on_rigray:local", "lone"),
        System("langgraph", "LangGraph, no checkpoints", "langgraph", "peers.on_langgraph:in_memory", f"{_GRAPHS} llm"),
        System("langgraph-sqlite", "LangGraph, SQLite", "langgraph", "peers.on_langgraph:with_sqlite", _GRAPHS, True),
        System("pydantic-graph", "pydantic-graph", "pydantic-graph", "peers.on_pydantic_graph:start", _GRAPHS),
        System("openjiuwen", "openJiuwen", "openjiuwen", "peers.on_openjiuwen:start", "chain lone", False, 64),
        System("ray-serve", "Ray Serve", "ray-serve", "peers.on_ray_serve:start", "chain lone", False, 128),
        System("dbos", "DBOS, SQLite", "dbos", "peers.on_dbos:start", "chain lone", True, 16),
        System("temporal", "Temporal", "temporal", "peers.on_temporal:activities", "chain lone", True, 16),
        System(
            "temporal-local",
            "Temporal, local activities",
            "temporal",
            "peers.on_temporal:local_activities",
            "chain lone",
            most_in_flight=32,
        ),
        System("ray", "bare Ray", "ray", "", "cold"),
    ]
}
