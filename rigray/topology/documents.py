"""Converts between a `TopologyGraph` and its document: the data that a topology file holds."""

import datetime
import itertools
import os
import re
from pathlib import Path
from typing import Any

from rigray.errors import InvalidTopology
from rigray.spec.schemas import expand_schema
from rigray.topology.capture import importable_name
from rigray.topology.files import Reader, flatten
from rigray.topology.graph import TopologyGraph
from rigray.topology.problems import KeyPath, Place, Problems, snake


def load(path: str | os.PathLike[str]) -> TopologyGraph:
    """Read and check a YAML or JSON topology. `InvalidTopology` lists every mistake, with its file and line."""
    from rigray.topology.resolve import resolve

    graph, problems = read(Path(path))
    resolve(graph, strict=False, found=problems)
    return graph


def read(path: Path) -> tuple[TopologyGraph, list[str]]:
    """Build a graph from a file, without checking it. Return it with the mistakes that were met on the way."""
    reader = Reader()
    document = reader.read(path)
    if not isinstance(document, dict):
        raise InvalidTopology(f"{path}:1: a topology file holds keys such as id, nodes and edges; this one holds none")
    document.pop("$schema", None)
    document.setdefault("id", re.sub(r"[^\w-]+", "-", path.stem).strip("-"))
    return from_document(document, reader.problems, path.resolve().parent), reader.problems


def from_document(
    document: dict[str, Any], found: list[str] | None = None, folder: Path | None = None
) -> TopologyGraph:
    graph = TopologyGraph(document.get("id", "included"))
    problems = Problems(graph.places, found)
    for key, part in document.items():
        if places := getattr(document, "places", None):
            graph.places[(snake(key),)] = places.get(key) or min(places.values(), key=lambda place: place.line)
            graph.places.setdefault((), graph.places[(snake(key),)])
        if key not in ("nodes", "edges"):
            graph.settings[snake(key)] = flatten(part, (snake(key),), graph.places)
    for section, add in (("nodes", _add_node), ("edges", _add_edge)):
        entries = document.get(section) or []
        if not isinstance(entries, list):
            problems.add((section,), f"{section} is a list: begin each entry with a dash")
            continue
        for index, entry in enumerate(entries):
            if place := getattr(entries, "places", {}).get(index):
                graph.places[section, index] = place
            try:
                add(graph, entry, index, folder)
            except InvalidTopology as error:
                problems.add((section, index), str(error))
    if found is None:
        problems.raise_if_any()
    return graph


def _add_node(graph: TopologyGraph, entry: Any, index: int, folder: Path | None) -> None:
    if not isinstance(entry, dict) or not isinstance(entry.get("id"), str):
        raise InvalidTopology('a node needs an "id"')
    id = entry["id"]
    places: dict[KeyPath, Place] = {("nodes", id): place} if (place := graph.places.get(("nodes", index))) else {}
    graph.add_node(id, **{key: part for key, part in flatten(entry, ("nodes", id), places).items() if key != "id"})
    graph.places.update(places)
    place = graph.places.get(("nodes", id, "id"))
    graph.folders[id] = list(dict.fromkeys(filter(None, [place.file.parent if place else None, folder])))


def _add_edge(graph: TopologyGraph, entry: Any, index: int, folder: Path | None) -> None:
    if not isinstance(entry, dict) or "from" not in entry or ("to" in entry) == ("calls" in entry):
        raise InvalidTopology('an edge needs "from", and either "to" or "calls"')
    if "calls" in entry and len(entry) > 2:
        raise InvalidTopology('a call edge has only "from" and "calls"')
    sources, targets = _ids(entry["from"]), _ids(entry.get("to", entry.get("calls")))
    places: dict[KeyPath, Place] = {(): place} if (place := graph.places.get(("edges", index))) else {}
    keys = {key: part for key, part in flatten(entry, (), places).items() if key not in ("from", "to")}
    if "calls" in keys:
        graph.add_call(sources, targets)
    else:
        graph.add_edge(sources, targets, **keys)
    places = {path: place for path, place in places.items() if len(path) < 2}
    for pair in itertools.product(sources, targets):
        graph.places.update({("edges", pair, *path): place for path, place in places.items()})


def _ids(given: Any) -> list[str]:
    return [str(id) for id in given] if isinstance(given, list) else [str(given)]


def to_document(
    settings: dict[str, Any],
    nodes: dict[str, dict[str, Any]],
    edges: dict[tuple[str, str], dict[str, Any]],
    calls: list[tuple[str, str]],
) -> dict[str, Any]:
    spokes: dict[str, list[str]] = {}
    for source, target in calls:
        spokes.setdefault(source, []).append(target)
    flows = [{"from": source, "to": target, **keys} for (source, target), keys in edges.items()]
    return {
        **settings,
        "nodes": [{"id": id, **keys} for id, keys in nodes.items()],
        "edges": flows + [{"from": source, "calls": targets} for source, targets in spokes.items()],
    }


def portable_document(graph: TopologyGraph) -> dict[str, Any]:
    """Write a graph as data that means the same in a file: names for callables, and variables for credentials."""
    document: dict[str, Any] = _portable(to_document(graph.settings, graph.nodes, graph.edges, graph.calls))
    return document


def _portable(data: Any, key: str = "") -> Any:
    if isinstance(data, TopologyGraph):
        return portable_document(data)
    if isinstance(data, dict):
        return {name: _portable(part, name) for name, part in data.items() if not _is_derived(name, data)}
    if isinstance(data, list | tuple):
        return [_portable(part) for part in data]
    if isinstance(data, str):
        return data.replace("${secret:", "${")
    if not callable(data):
        return as_data(data)
    if key.endswith("schema"):
        return expand_schema(data)
    if name := importable_name(data):
        return name
    raise InvalidTopology(
        f"{data!r} cannot be written to a file, which names code as module:name. Move it into a module"
    )


def _is_derived(key: str, keys: dict[str, Any]) -> bool:
    """Tell what a deploy has added from the author's own data, which may have the same keys."""
    if key == "code":
        return "call" in keys and isinstance(keys[key], dict) and "digest" in keys[key]
    if key == "graph":
        return "file" in keys and keys.get("type") == "topology"
    return key == "environment" and keys.keys() >= {"id", "nodes", "edges"}


def as_data(given: Any) -> Any:
    """Write the Python objects that can stand for a setting as JSON data."""
    if isinstance(given, datetime.timedelta):
        return given.total_seconds()
    return os.fspath(given) if isinstance(given, os.PathLike) else given
