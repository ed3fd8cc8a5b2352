"""The process that deploys a feature's topology and calls it. Its tree holds rigray, Ray, and nothing else."""

import json
import os
from pathlib import Path

import rigray
from benchmarks import processes
from benchmarks.features.catalogue import FEATURES, IN_FLIGHT, Feature
from benchmarks.features.interfaces import API_PATH, Cost, Interfaces

ROUNDS = 3
"""The first also pays for what is imported late, and for the start of a spare actor."""


def topology_file(feature: Feature, redis_url: str | None) -> Path:
    topology = {"id": f"with-{feature.name}", "execution": {"pool": IN_FLIGHT}, "api": {"path": API_PATH}}
    if redis_url:
        topology["events"] = {"sources": [{"type": "redis", "url": redis_url, "stream": topology["id"]}]}
    (file := Path(f"{feature.name}.json")).write_text(json.dumps(topology | feature.topology))
    return file


def measure(name: str, interfaces: list[str], scale: float, urls: dict[str, str]) -> tuple[dict[str, Cost], int]:
    """Return each interface's median round by CPU, and the number of runs in a round."""
    feature, redis_url = FEATURES[name], urls["redis"] if "redis" in interfaces else None
    inputs = [feature.given(number) for number in range(max(1, round(feature.runs * scale)))]
    file, costs = topology_file(feature, redis_url), {interface: [] for interface in interfaces}
    with rigray.deploy(file, **({"store": urls[name]} if name == "postgres" else {})) as app:
        ways = Interfaces(app, file, feature.in_flight, redis_url)
        for _ in range(ROUNDS):
            for interface in interfaces:
                outputs, cost = ways.send(interface, inputs)
                for value, output in zip(inputs, outputs, strict=True):
                    if output != feature.expected(value):
                        raise AssertionError(f"{name}/{interface}: {value!r:.100} gave {output!r:.100}")
                costs[interface].append(cost)
    return {way: sorted(rounds, key=lambda cost: cost.cpu_s)[ROUNDS // 2] for way, rounds in costs.items()}, len(inputs)


def enter(folder: str, variables: dict[str, str]) -> None:
    os.chdir(folder)
    wanted = processes.environment() | variables
    os.environ.clear()
    os.environ.update(wanted)
