"""The process that deploys a feature's topology and calls it. Its tree holds rigray, Ray, and nothing else."""

import json
import os
import time
from pathlib import Path

import rigray
from benchmarks import processes
from benchmarks.features.catalogue import FEATURES, IN_FLIGHT, Feature
from benchmarks.features.interfaces import API_PATH, Cost, Interfaces


def topology_file(feature: Feature, redis_url: str | None) -> Path:
    topology = {"id": f"with-{feature.name}", "execution": {"pool": IN_FLIGHT}, "api": {"path": API_PATH}}
    if redis_url:
        topology["events"] = {"sources": [{"type": "redis", "url": redis_url, "stream": topology["id"]}]}
    (file := Path(f"{feature.name}.json")).write_text(json.dumps(topology | feature.topology))
    return file


def _wait_until_quiet() -> None:
    """A new deployment goes on to start a spare actor, which is no part of a run's cost."""
    for _ in range(20):
        before_s = processes.cpu_s(tree := processes.tree(os.getpid()))
        time.sleep(0.25)
        if processes.cpu_s(tree) - before_s < 0.045:
            return


def measure(name: str, interfaces: list[str], scale: float, urls: dict[str, str]) -> dict[str, tuple[Cost, int]]:
    """Return, for each interface, the cost of so many runs."""
    feature, redis_url = FEATURES[name], urls["redis"] if "redis" in interfaces else None
    inputs = [feature.given(number) for number in range(max(1, round(feature.runs * scale)))]
    file, costs = topology_file(feature, redis_url), {}
    with rigray.deploy(file, **({"store": urls[name]} if name == "postgres" else {})) as app:
        ways = Interfaces(app, file, feature.in_flight, redis_url)
        for interface in interfaces:
            ways.send("async" if interface == "cli" else interface, inputs[: 1 + len(inputs) // 5])  # to warm up
            _wait_until_quiet()
            outputs, cost = ways.send(interface, inputs)
            for value, output in zip(inputs, outputs, strict=True):
                if output != feature.expected(value):
                    raise AssertionError(f"{name}/{interface}: {value!r:.100} gave {output!r:.100}")
            costs[interface] = cost, len(inputs)
    return costs


def enter(folder: str, variables: dict[str, str]) -> None:
    os.chdir(folder)
    wanted = processes.environment() | variables
    os.environ.clear()
    os.environ.update(wanted)
