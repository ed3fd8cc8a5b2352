"""Checks that the tools which a tool `requires` can have run first, and settles those that always have."""

from __future__ import annotations

from typing import TYPE_CHECKING

import networkx as nx

from rigray.errors import suggest
from rigray.spec.nodes import NodeSpec
from rigray.spec.revision import START
from rigray.topology.problems import Problems

if TYPE_CHECKING:
    from rigray.topology.resolve import Resolved


def check_prerequisites(resolved: Resolved, problems: Problems) -> None:
    """Leave, in each node's copy of a contract, only the `requires` that its own steps have to meet."""
    tools = resolved.sections["tools"]
    needs = nx.DiGraph([(name, first) for name, spec in tools.items() if spec for first in spec.requires])
    for name, first in needs.edges:
        if first not in tools:
            message = f'tools "{name}" requires "{first}", but there is no such tool.{suggest(first, tools)}'
            problems.add(("tools", name, "requires"), message)
        elif nx.has_path(needs, first, name):
            problems.add(("tools", name, "requires"), f'tools "{name}" requires itself, through "{first}"')
    above = nx.immediate_dominators(resolved.structure.forward, START) if needs else {}
    for id, node in resolved.nodes.items():
        for version in node.versions(with_scorer=True):
            own = version.uses.get("tools", {})
            if (named := getattr(version.spec, "tool", None)) and own and named not in own:
                problems.add((*version.path, "tool"), f'node "{id}" names the group "{named}". Name one of its tools')
            for name, contract in own.items():
                if not contract["requires"]:
                    continue
                done = _done_before(resolved, id, above)
                contract["requires"] = [first for first in contract["requires"] if first not in done]
                for first in contract["requires"]:
                    if first in tools and first not in own:
                        problems.add(
                            version.path,
                            f'node "{id}" uses "{name}", which requires "{first}" to have run. '
                            "Add that to the node's tools, or put a tool node for it on every path to this one",
                        )


def _done_before(resolved: Resolved, id: str, above: dict[str, str]) -> set[str]:
    """Name the tools that have succeeded whenever a node runs. Every path to a node passes the one `above` it."""
    ways = []
    for place in resolved.structure.places_of(id):
        done: set[str] = set()
        while (place := above.get(place, START)) != START:
            specs = [version.spec for version in resolved.nodes[place].versions()] if place in resolved.nodes else []
            sure = {_tool_that_succeeds(spec) for spec in specs}
            done |= sure if len(sure) == 1 else set()
        ways.append(done)
    return set.intersection(*ways) if ways else set()


def _tool_that_succeeds(spec: NodeSpec) -> str:
    return getattr(spec, "tool", "") if spec.type == "tool" and spec.on_error == "fail" and not spec.for_each else ""
