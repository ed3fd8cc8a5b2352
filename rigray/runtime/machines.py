"""Chooses the machine for an actor, passing over those that have died without Ray having noticed yet."""

import random
import socket
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rigray.runtime import embedded

_PROBE_S = 1.0
_PROBES_AT_ONCE = 64


@dataclass(frozen=True)
class Machine:
    id: str
    address: tuple[str, int]
    """Where its raylet listens."""
    resources: dict[str, float]

    @property
    def is_head(self) -> bool:
        return "node:__internal_head__" in self.resources

    def fits(self, wanted: Mapping[str, float]) -> bool:
        return all(self.resources.get(name, 0) >= amount for name, amount in wanted.items())


def answers(address: tuple[str, int], timeout_s: float = _PROBE_S) -> bool:
    try:
        socket.create_connection(address, timeout_s).close()
    except OSError:
        return False
    return True


def listed() -> list[Machine]:
    """Return the machines that Ray takes to be alive."""
    return [
        Machine(node["NodeID"], (node["NodeManagerAddress"], node["NodeManagerPort"]), node["Resources"])
        for node in ray.nodes()
        if node["Alive"]
    ]


def survey() -> tuple[list[Machine], list[Machine]]:
    """Return the machines that answer, and those that Ray lists but do not. Those being drained are in neither."""
    machines = listed()
    if len(machines) < 2:
        return machines, []
    leaving = embedded.draining()
    machines = [machine for machine in machines if machine.id not in leaving]
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        alive = list(pool.map(answers, [machine.address for machine in machines]))
    pairs = list(zip(machines, alive, strict=True))
    return [machine for machine, up in pairs if up], [machine for machine, up in pairs if not up]


def here() -> str:
    return str(ray.get_runtime_context().get_node_id())


def choose(machines: list[Machine], *crowds: Counter[str]) -> str:
    """Return the machine with the least of the first crowd, then of the next. The head comes last among equals.

    A machine that offers no CPU, which is how a head is kept free of work, is used only if all are like that.
    """
    working = [machine for machine in machines if machine.resources.get("CPU")] or machines
    return min(working, key=lambda m: (*(crowd[m.id] for crowd in crowds), m.is_head, random.random())).id


def on(machine: str, *, only: bool = False) -> dict[str, Any]:
    """Return the actor options that put it on a machine, or unless `only`, on another once that one has died."""
    options: dict[str, Any] = {"scheduling_strategy": NodeAffinitySchedulingStrategy(machine, soft=not only)}
    return options if only else options | {"memory": 1}  # Ray places an actor that reserves nothing at random


def away_from(machines: list[Machine]) -> dict[str, Any]:
    ids = ",".join(machine.id for machine in machines)
    return {"label_selector": {"ray.io/node-id": f"!in({ids})"}} if machines else {}
