"""The plan: a revision's graph compiled once into flat objects that point at each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rigray.spec.revision import END, START, Candidate, Graph

if TYPE_CHECKING:
    from rigray.spec.expressions import Expression, Template


@dataclass(slots=True, eq=False)
class PlanEdge:
    source: str
    target: str
    key: str
    condition: Expression | None
    max_loops: int | None
    held_by: list[str] = field(default_factory=list)
    """The loops that this edge leads out of. It settles after their last pass."""


@dataclass(slots=True, eq=False)
class PlanLoop:
    key: str
    body: frozenset[str]
    back_edges: list[PlanEdge]
    resets: dict[str, tuple[str, ...]]
    inner: list[PlanLoop] = field(default_factory=list)
    exits: list[PlanNode] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class PlanNode:
    id: str
    version: str = ""
    candidate: Candidate | None = None
    join_any: bool = False
    calls: tuple[str, ...] = ()
    routes: tuple[str, ...] = ()
    incoming: list[PlanEdge] = field(default_factory=list)
    outgoing: list[PlanEdge] = field(default_factory=list)
    successors: list[PlanNode] = field(default_factory=list)
    loops: list[PlanLoop] = field(default_factory=list)
    always_taken: tuple[str, ...] | None = None
    """Its edges' targets, where no condition or route has a say."""


def compile_template(source: Any) -> Template | None:
    if source is None:
        return None
    from rigray.spec.expressions import Template

    return Template(source)


def _compile_condition(source: str | None) -> Expression | None:
    if source is None:
        return None
    from rigray.spec.expressions import condition

    return condition(source)


class Plan:
    """One graph, ready to be run."""

    def __init__(self, graph: Graph) -> None:
        self.start, self.end = PlanNode(START), PlanNode(END)
        self.nodes = {START: self.start, END: self.end}
        for n in graph.nodes:
            self.nodes[n.id] = PlanNode(n.id, n.version, n.candidate, n.join_any, n.calls, n.routes)
        self.output = compile_template(graph.output)
        edges = {
            (e.source, e.target): PlanEdge(e.source, e.target, e.key, _compile_condition(e.condition), e.max_loops)
            for e in graph.edges
        }
        for edge in edges.values():
            source, target = self.nodes[edge.source], self.nodes[edge.target]
            source.outgoing.append(edge)
            if edge.max_loops is None:
                target.incoming.append(edge)
                if target is not self.end:
                    source.successors.append(target)
        for node in self.nodes.values():
            if not node.routes and not any(edge.condition for edge in node.outgoing):
                node.always_taken = tuple(edge.target for edge in node.outgoing)
        self.loops: list[PlanLoop] = []
        for loop in graph.loops:
            back_edges = [edges[pair] for pair in loop.back_edges]
            self._add_loop(PlanLoop(">".join(loop.back_edges[0]), frozenset(loop.body), back_edges, loop.resets))

    def _add_loop(self, loop: PlanLoop) -> None:
        loop.inner = [other for other in self.loops if other.body < loop.body]
        self.loops.append(loop)
        for name in sorted(loop.body):
            self.nodes[name].loops.append(loop)
            for edge in self.nodes[name].outgoing:
                if edge.max_loops is None and edge.target not in loop.body and edge.target != END:
                    edge.held_by.append(loop.key)
                    loop.exits.append(self.nodes[edge.target])
