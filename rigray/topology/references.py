"""Checks what templates and conditions read, and that annotated types fit along edges."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import networkx as nx

from rigray.errors import suggest
from rigray.spec.expressions import BadExpression, Template, condition
from rigray.spec.revision import START
from rigray.topology.fit import Schema, item_schema, misfit
from rigray.topology.problems import KeyPath, Problems

if TYPE_CHECKING:
    from rigray.topology.resolve import Resolved, ResolvedNode
    from rigray.topology.structure import Structure

_EVERYWHERE = ("input", "history")


def check_references(resolved: Resolved, structure: Structure, problems: Problems) -> None:
    checker = _Checker(resolved, structure, problems)
    for id, node in resolved.nodes.items():
        for version in node.versions():
            spec = version.spec
            names = ["value", "item"] if spec.for_each else ["value"]
            checker.check(spec.for_each, (*version.path, "for_each"), f'node "{id}"', id, ["value"])
            for key, source in [("input", spec.input), ("lock", spec.lock), *spec.templates()]:
                checker.check(source, (*version.path, key), f'node "{id}"', id, names)
    for edge in structure.edges:
        if edge.condition is not None:
            path = ("edges", (edge.source, edge.target), "condition")
            subject = f'the condition from "{edge.source}" to "{edge.target}"'
            checker.check(edge.condition, path, subject, edge.source, ["output"], bare=True)
    checker.check(resolved.settings.output, ("output",), "the output", None, [])


class _Checker:
    def __init__(self, resolved: Resolved, structure: Structure, problems: Problems) -> None:
        self._graph = resolved.graph
        self._structure = structure
        self._problems = problems
        self._after = functools.lru_cache(maxsize=256)(functools.partial(nx.descendants, structure.forward))

    def check(
        self, source: Any, path: KeyPath, subject: str, reader: str | None, names: Iterable[str], *, bare: bool = False
    ) -> None:
        try:
            reads = condition(source).reads if bare else Template(source).reads
        except BadExpression as error:
            self._problems.add(path, f"{subject} cannot be read: {error}")
            return
        known = [*_EVERYWHERE, *names]
        for name in sorted(reads):
            id = name.removeprefix("nodes.")
            if id == name:
                problem = None if name in known else self._unknown_name(name, known, bare)
            elif id not in self._graph:
                problem = f'reads {name}.output, but there is no node "{id}".{suggest(id, self._graph.nodes)}'
            elif id not in self._structure.forward:
                problem = f'reads {name}.output, but "{id}" is only called, so it has no output of its own'
            elif reader is None or (bare and id == reader) or self._can_read(reader, id):
                problem = None
            else:
                problem = f'reads {name}.output, but "{id}" does not come before it. Add an edge from "{id}"'
            if problem:
                self._problems.add(path, f"{subject} {problem}")

    def _unknown_name(self, name: str, known: list[str], bare: bool) -> str:
        if name in self._graph:
            return f'reads "{name}". Write nodes.{name}.output'
        quotes = " Text needs quotes." if bare else ""
        return f'reads "{name}", which is not defined here.{suggest(name, [*known, "nodes"])}{quotes}'

    def _can_read(self, reader: str, id: str) -> bool:
        """An output can be read once it is settled: upstream, or from the previous pass of a loop."""
        forward, loops = self._structure.forward, self._structure.loops
        return all(
            (place != id and (forward.has_edge(id, place) or place in self._after(id)))
            or (any(place in loop.body and id in loop.body for loop in loops) and nx.has_path(forward, place, id))
            for place in self._structure.places_of(reader)
        )


def check_types(resolved: Resolved, structure: Structure, problems: Problems) -> None:
    incoming: dict[str, Schema] = {}  # for each node, the keys of its inputs, as the properties of a schema
    for edge in structure.edges:
        if edge.max_loops is None:
            incoming.setdefault(edge.target, {})[edge.key] = {}
    for edge in structure.edges:
        if edge.source == START or edge.source not in resolved.nodes or edge.target not in resolved.nodes:
            continue
        keys = incoming[edge.target] if edge.max_loops is None else {}
        for source in _serving(resolved.nodes[edge.source]):
            for target in resolved.nodes[edge.target].versions():
                if reason := _edge_misfit(resolved, source, target, edge.key, keys):
                    problems.add(
                        ("edges", (edge.source, edge.target)),
                        f'node "{edge.target}" cannot take what "{edge.source}" gives: {reason}. '
                        "Change an annotation, or reshape the value with input:",
                    )


def _serving(node: ResolvedNode) -> list[ResolvedNode]:
    return [node] if node.candidate and node.candidate[0].shadow else node.versions()


def _schemas(resolved: Resolved, node: ResolvedNode) -> tuple[Schema | None, Schema | None]:
    """Return what a node takes and gives. A `tool` node's contract says that, and null stands for no arguments."""
    if tool := node.spec.type == "tool" and resolved.sections["tools"].get(getattr(node.spec, "tool", "")):
        return {**(tool.input_schema or {}), "type": ["object", "null"]}, tool.output_schema
    return node.spec.input_json_schema(), node.spec.output_json_schema()


def _edge_misfit(resolved: Resolved, source: ResolvedNode, target: ResolvedNode, key: str, keys: Schema) -> str | None:
    wanted = _schemas(resolved, target)[0]
    if target.spec.input is not None or isinstance(target.spec.for_each, str):
        return None
    given: Schema = _schemas(resolved, source)[1] or {}
    shared = {"$defs": given.get("$defs", {})}
    if source.spec.for_each:
        given = {"type": "array", "items": given, **shared}
    if len(keys) > 1:
        given = {"type": "object", "properties": {**keys, key: given}, **shared}
    if target.spec.for_each:
        return misfit(given, {"type": "array"}) or misfit(item_schema(given) or {}, wanted or {})
    return misfit(given, wanted or {})
