"""Works out which nodes run in passes, from the edges that point backwards."""

from __future__ import annotations  # networkx's graphs are generic only to type checkers

import itertools
from dataclasses import dataclass

import networkx as nx

from rigray.spec.revision import Loop


@dataclass(eq=False)
class _Group:
    body: set[str]
    back_edges: list[tuple[str, str]]

    def tails(self) -> set[str]:
        return {source for source, _ in self.back_edges}


def find_loops(forward: nx.DiGraph[str], back_edges: list[tuple[str, str]]) -> list[Loop]:
    """Return the loops, inner ones first. Any two are disjoint, or one lies wholly inside the other.

    Where two overlap, the one that is decided later encloses the other. If neither is, they are decided together.
    """
    groups = [_Group(_between(forward, {source, target}), [(source, target)]) for source, target in back_edges]
    while pair := next((pair for pair in itertools.combinations(groups, 2) if _overlap(*pair)), None):
        inner, outer = sorted(pair, key=lambda group: not group.tails() <= pair[group is pair[0]].body)
        is_nested = inner.tails() <= outer.body and not outer.tails() & inner.body
        outer.body = _between(forward, inner.body | outer.body)
        if not is_nested:
            outer.back_edges = sorted(inner.back_edges + outer.back_edges, key=back_edges.index)
            groups.remove(inner)
    return [
        Loop(
            body=tuple(sorted(group.body)),
            back_edges=tuple(group.back_edges),
            resets={
                head: tuple(sorted(({head} | nx.descendants(forward, head)) & group.body))
                for _, head in group.back_edges
            },
        )
        for group in sorted(groups, key=lambda group: len(group.body))
    ]


def _overlap(one: _Group, other: _Group) -> bool:
    return bool(one.body & other.body) and not one.body < other.body and not other.body < one.body


def _between(forward: nx.DiGraph[str], nodes: set[str]) -> set[str]:
    """Add every node that lies on a path from one of these to another."""
    after = set(itertools.chain.from_iterable(nx.bfs_layers(forward, list(nodes))))
    before = set(itertools.chain.from_iterable(nx.bfs_layers(forward.reverse(copy=False), list(nodes))))
    return after & before
