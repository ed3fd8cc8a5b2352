"""Checks how nodes are wired: the ends of edges, cycles, what can be reached, and options that clash."""

from __future__ import annotations  # networkx's graphs are generic only to type checkers

from dataclasses import dataclass
from typing import TYPE_CHECKING

import networkx as nx

from rigray.errors import suggest
from rigray.spec.revision import END, START, Edge, Loop
from rigray.topology.loops import find_loops
from rigray.topology.problems import Problems
from rigray.topology.references import check_references, check_types

if TYPE_CHECKING:
    from rigray.topology.resolve import Resolved, ResolvedNode


@dataclass
class Structure:
    edges: list[Edge]
    """All flow edges, with those from `start`, to `end` and along routes written out."""
    forward: nx.DiGraph[str]
    loops: list[Loop]
    callers: dict[str, list[str]]
    """For each node that is called, or is a fallback, the nodes for which it runs."""

    def places_of(self, id: str) -> list[str]:
        """Name the nodes of the flow at which a node can run: itself, and those that lead to a call of it."""
        found, edge = {id}, {id}
        while edge:
            found |= (edge := {caller for each in edge for caller in self.callers.get(each, ())} - found)
        return [each for each in found if each in self.forward]


def check_structure(resolved: Resolved, problems: Problems) -> Structure:
    ids = resolved.graph.nodes
    if not ids:
        problems.add(("nodes",), "the topology has no nodes")
    callers = _callers(resolved, problems)
    edges = _written_edges(resolved, problems)
    forward: nx.DiGraph[str] = nx.DiGraph([(edge.source, edge.target) for edge in edges if edge.max_loops is None])
    forward.add_nodes_from([START, END, *(id for id in ids if id not in callers)])
    implied = [(START, id) for id in ids if id in forward and not forward.in_degree(id)]
    implied += [(id, END) for id in ids if id in forward and not forward.out_degree(id)]
    forward.add_edges_from(implied)
    edges += [Edge(source=source, target=target, key=source) for source, target in implied]

    acyclic = _check_cycles(forward, problems)
    back_edges = [(edge.source, edge.target) for edge in edges if edge.max_loops is not None]
    back_edges = [pair for pair in back_edges if _points_backwards(forward, pair, problems)]
    structure = Structure(edges, forward, find_loops(forward, back_edges) if acyclic else [], callers)
    _check_reach(resolved, structure, problems)
    _check_keys(edges, problems)
    for node in resolved.nodes.values():
        for version in node.versions():
            _check_options(resolved, version, problems)
        _check_candidate(node, problems)
    _check_output_names(resolved, problems)
    check_references(resolved, structure, problems)
    check_types(resolved, structure, problems)
    return structure


def _exists(resolved: Resolved, id: str, path: tuple[object, ...], subject: str, problems: Problems) -> bool:
    if id not in resolved.graph:
        problems.add(path, f'{subject}, but there is no node "{id}".{suggest(id, resolved.graph.nodes)}')
    return id in resolved.graph


def _both_exist(resolved: Resolved, pair: tuple[str, str], subject: str, problems: Problems, *allowed: str) -> bool:
    return not [
        id for id in pair if id not in allowed and not _exists(resolved, id, ("edges", pair), subject, problems)
    ]


def _callers(resolved: Resolved, problems: Problems) -> dict[str, list[str]]:
    callers: dict[str, list[str]] = {}
    for source, target in resolved.graph.calls:
        subject = f'"{source}" calls "{target}"'
        if _both_exist(resolved, (source, target), subject, problems):
            callers.setdefault(target, []).append(source)
    fallbacks: nx.DiGraph[str] = nx.DiGraph()
    for id, node in resolved.nodes.items():
        for version in node.versions():
            other = (
                version.spec.fallback.node if version.spec.fallback and version.spec.on_error == "fallback" else None
            )
            if other and _exists(resolved, other, (*version.path, "fallback"), f'node "{id}" falls back', problems):
                callers.setdefault(other, []).append(id)
                fallbacks.add_edge(id, other)
            other, path = version.spec.compensate, (*version.path, "compensate")
            if other and _exists(resolved, other, path, f'node "{id}" is compensated', problems):
                callers.setdefault(other, []).append(id)
    for cycle in nx.simple_cycles(fallbacks):
        problems.add(
            ("nodes", cycle[0], "fallback"), f"{', '.join(sorted(cycle))}: these fallbacks go round in a circle"
        )
    return callers


def _written_edges(resolved: Resolved, problems: Problems) -> list[Edge]:
    edges = {}
    for (source, target), spec in resolved.edges.items():
        path, subject = ("edges", (source, target)), f'an edge goes from "{source}" to "{target}"'
        if source == END or target == START:
            problems.add(path, f"{subject}, but edges go from start and to end")
        elif _both_exist(resolved, (source, target), subject, problems, START, END):
            edges[source, target] = Edge(
                source=source, target=target, key=spec.key or source, condition=spec.condition, max_loops=spec.max_loops
            )
    for id, node in resolved.nodes.items():
        for target in node.spec.route_targets():
            if target == END or _exists(resolved, target, (*node.path, "routes"), f'node "{id}" has a route', problems):
                edges.setdefault((id, target), Edge(source=id, target=target, key=id))
    return list(edges.values())


def _check_cycles(forward: nx.DiGraph[str], problems: Problems) -> bool:
    tangles = [nodes for nodes in nx.strongly_connected_components(forward) if len(nodes) > 1]
    for nodes in tangles + [{id} for id in nx.nodes_with_selfloops(forward)]:
        first = next(id for id in forward if id in nodes)
        cycle = [edge[0] for edge in nx.find_cycle(forward.subgraph(nodes), first)]
        problems.add(
            ("edges", (cycle[-1], cycle[0])),
            f"{' → '.join([*cycle, cycle[0]])} is a cycle. Give the edge that points backwards a max_loops",
        )
    return not tangles and not nx.number_of_selfloops(forward)


def _points_backwards(forward: nx.DiGraph[str], pair: tuple[str, str], problems: Problems) -> bool:
    source, target = pair
    if source in forward and target in forward and target != END and nx.has_path(forward, target, source):
        return True
    problems.add(
        ("edges", pair, "max_loops"),
        f'the edge from "{source}" to "{target}" has max_loops, but does not point backwards: '
        f'no plain edges lead from "{target}" to "{source}"',
    )
    return False


def _check_reach(resolved: Resolved, structure: Structure, problems: Problems) -> None:
    called: nx.DiGraph[str] = nx.DiGraph([(START, id) for id in structure.forward])
    called.add_edges_from((caller, id) for id, callers in structure.callers.items() for caller in callers)
    reached = nx.descendants(called, START)
    for id in resolved.graph.nodes:
        if id not in reached:
            problems.add(("nodes", id), f'node "{id}" can never run: only nodes that never run call it')
    for id in structure.callers:
        if id in resolved.nodes and resolved.nodes[id].spec.for_each:
            problems.add(
                ("nodes", id, "for_each"), f'node "{id}" is called or is a fallback, so it cannot have for_each'
            )


def _check_keys(edges: list[Edge], problems: Problems) -> None:
    seen = set()
    for edge in edges:
        if edge.max_loops is None and (edge.target, edge.key) in seen:
            problems.add(("edges", (edge.source, edge.target)), f'"{edge.target}" has two inputs named "{edge.key}"')
        elif edge.max_loops is None:
            seen.add((edge.target, edge.key))


def _check_options(resolved: Resolved, node: ResolvedNode, problems: Problems) -> None:
    spec, max_pool = node.spec, resolved.settings.execution.max_pool

    def report(key: str, message: str) -> None:
        problems.add((*node.path, key), f'node "{spec.id}" {message}')

    if max_pool and spec.pool and spec.pool > max_pool:
        report("pool", f"has a pool of {spec.pool}, above the max_pool of {max_pool}")
    if spec.on_error == "fallback" and spec.fallback is None:
        report("on_error", "has on_error: fallback, and needs fallback: {value: …} or fallback: {node: ID}")
    if "fallback" in node.keys and spec.on_error != "fallback":
        report("fallback", "has a fallback, which is used only with on_error: fallback")
    if isinstance(spec.for_each, str) and "{{" not in spec.for_each:
        report("for_each", f'needs true or a template as for_each, such as "{{{{ {spec.for_each} }}}}"')
    if spec.for_each and spec.route_targets():
        report("for_each", "routes its input, so it cannot have for_each")
    if getattr(spec, "batch_size", None):
        if spec.effect == "once":
            report(
                "batch_size", "cannot have both batch_size and effect: once, since a failed batch is tried item by item"
            )
        if (code := getattr(spec, "code", None)) and code.takes_context and code.returns is not None:
            report("batch_size", "takes inputs of several steps at once, so its function cannot take a ctx")


def _check_candidate(node: ResolvedNode, problems: Problems) -> None:
    if node.candidate is None:
        return
    settings, other = node.candidate
    subject = f'the {"shadow" if settings.shadow else "canary"} of node "{node.spec.id}"'
    for key in ("for_each", "join"):
        if getattr(node.spec, key) != getattr(other.spec, key):
            problems.add(other.path, f"{subject} must have the same {key}. Use swap to change that")
    if set(node.spec.route_targets()) != set(other.spec.route_targets()):
        problems.add(other.path, f"{subject} must route to the same nodes. Use swap to change that")


def _check_output_names(resolved: Resolved, problems: Problems) -> None:
    names = {id: id for id in resolved.graph.nodes}
    for id, node in resolved.nodes.items():
        if (name := node.spec.output) and names.setdefault(name, id) != id:
            problems.add((*node.path, "output"), f'the output name "{name}" already belongs to node "{names[name]}"')
    api = resolved.settings.api
    if api and api.output and api.output not in names and len(resolved.nodes) == len(resolved.graph.nodes):
        problems.add(
            ("api", "output"), f'api.output is "{api.output}", which names no node.{suggest(api.output, names)}'
        )
