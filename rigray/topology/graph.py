"""The `TopologyGraph`: nodes and edges as their author wrote them, held in networkx."""

from __future__ import annotations  # networkx's graphs are generic only to type checkers

import copy
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import networkx as nx

from rigray.errors import InvalidTopology, NotFound, suggest
from rigray.spec.revision import END, START, Bundle
from rigray.topology import diagram, edits
from rigray.topology.problems import KeyPath, Place, snake

FLOW, CALL = "flow", "call"
MAX_EDGES = 100_000


class TopologyGraph:
    """A topology. `settings` are the top-level keys of a topology file, such as `models` or `execution`.

    Building one checks little; `validate`, `rigray.load` and `rigray.deploy` report every mistake at once.
    """

    def __init__(self, id: str, **settings: Any) -> None:
        self.settings: dict[str, Any] = {"id": id, **settings}
        self.places: dict[KeyPath, Place] = {}
        self.folders: dict[str, list[Path]] = {}
        """For each node that came from a file, where its `call` and `file` are looked for."""
        self.bundles: dict[str, Bundle] = {}
        """For a graph read from a deployment, the stored code of its nodes."""
        self.withdrawn: set[str] = set()
        """Nodes whose replaced versions may start no more steps once this graph is applied."""
        self.summary: list[str] = []
        """The edits made so far, for the revision's history."""
        self._graph: nx.MultiDiGraph[str] = nx.MultiDiGraph()
        self._orders = 0

    @classmethod
    def chain(cls, id: str, *nodes: Any, **settings: Any) -> Self:
        """Build a line of nodes, whose ids are the functions' names."""
        graph = cls(id, **settings)
        for source, target in itertools.pairwise([graph._add_named(node) for node in nodes]):
            graph.add_edge(source, target)
        return graph

    @classmethod
    def hub(cls, id: str, hub: Any, spokes: Iterable[Any], **settings: Any) -> Self:
        """Build a hub that may `ctx.call` each of its spokes, by the function's name."""
        graph = cls(id, **settings)
        centre = graph._add_named(hub)
        for spoke in spokes:
            graph.add_call(centre, graph._add_named(spoke))
        return graph

    def _add_named(self, target: Any) -> str:
        name = target.id if isinstance(target, TopologyGraph) else getattr(target, "__name__", type(target).__name__)
        name = name.strip("<>")
        id = next(id for n in itertools.count(1) if (id := name if n == 1 else f"{name}_{n}") not in self)
        self.add_node(id, target)
        return id

    @property
    def id(self) -> str:
        """The name of the topology, and of its deployment."""
        return str(self.settings["id"])

    def add_node(self, id: str, target: Any = None, /, **keys: Any) -> Self:
        """Add a node: a function, a class, `"module:name"`, another graph, or a `type` with its keys."""
        if id in (START, END):
            raise InvalidTopology(f"\"{id}\" cannot be a node's id: in an edge it means the run's {id}")
        if id in self:
            raise InvalidTopology(f'there is already a node "{id}". Use another id, or swap it')
        self._graph.add_node(id, spec=self.node_keys(target, keys))
        return self

    def add_edge(self, source: str | Iterable[str], target: str | Iterable[str], /, **keys: Any) -> Self:
        """Add a flow edge, or one for each pair if given lists. Its keys are `condition`, `max_loops` and `key`."""
        pairs = self._pairs(source, target)
        for one, other in pairs:
            if self._graph.has_edge(one, other, FLOW):
                raise InvalidTopology(
                    f'there is already an edge from "{one}" to "{other}". Join their conditions with "or"'
                )
        spec = {key: value for key, value in _snake_keys(keys).items() if value is not None}
        for one, other in pairs:
            self._orders += 1
            self._graph.add_edge(one, other, FLOW, spec=dict(spec), order=self._orders)
        return self

    def add_call(self, source: str | Iterable[str], target: str | Iterable[str]) -> Self:
        """Let `source` call `target`, with `await ctx.call(target, value)` or as an agent's tool. Lists work too."""
        for one, other in self._pairs(source, target):
            self._orders += 1
            self._graph.add_edge(one, other, CALL)
        return self

    def _pairs(self, sources: str | Iterable[str], targets: str | Iterable[str]) -> list[tuple[str, str]]:
        froms, tos = (
            list(side) if isinstance(side, Iterable) and not isinstance(side, str) else [side]
            for side in (sources, targets)
        )
        for id in froms + tos:
            if not isinstance(id, str):
                raise InvalidTopology(f"an edge joins nodes by their ids, which are strings, not {id!r:.60}")
        if self._orders + len(froms) * len(tos) > MAX_EDGES:
            raise InvalidTopology(f"that makes more than {MAX_EDGES:,} edges. For many items, use for_each")
        return list(dict.fromkeys(itertools.product(froms, tos)))

    def remove_edge(self, source: str, target: str) -> Self:
        """Remove the flow edge and the call edge from one node to another."""
        if not self._graph.has_edge(source, target):
            raise NotFound(f'there is no edge from "{source}" to "{target}"')
        while self._graph.has_edge(source, target):
            self._graph.remove_edge(source, target)
        self._drop_unused_ends()
        return self

    def remove_node(self, id: str) -> Self:
        """Remove a node and its edges, joining nothing. `remove` joins its neighbours."""
        self.node(id)
        self._graph.remove_node(id)
        self._drop_unused_ends()
        return self

    def redirect_edge(self, old: tuple[str, str], source: str, keys: dict[str, Any]) -> None:
        """Give an edge another source and other keys, in the same position among its target's inputs."""
        order = self._graph.edges[old[0], old[1], FLOW]["order"]
        self._graph.remove_edge(old[0], old[1], FLOW)
        self._graph.add_edge(source, old[1], FLOW, spec=keys, order=order)

    def _drop_unused_ends(self) -> None:
        self._graph.remove_nodes_from([id for id in nx.isolates(self._graph.copy()) if id not in self])

    swap = edits.swap
    remove = edits.remove
    resize = edits.resize
    canary = edits.canary
    set_share = edits.set_share
    shadow = edits.shadow
    promote = edits.promote
    abort = edits.abort

    def __contains__(self, id: object) -> bool:
        return id in self._graph and "spec" in self._graph.nodes[id]  # type: ignore[index]

    @property
    def nodes(self) -> dict[str, dict[str, Any]]:
        """Each node's keys, by id."""
        return {id: data["spec"] for id, data in self._graph.nodes.items() if data}

    def node(self, id: str) -> dict[str, Any]:
        """Return a node's keys. Changing them changes the graph."""
        if id not in self:
            raise NotFound(f'there is no node "{id}".{suggest(id, self.nodes)}')
        spec: dict[str, Any] = self._graph.nodes[id]["spec"]
        return spec

    @property
    def edges(self) -> dict[tuple[str, str], dict[str, Any]]:
        """Each flow edge's keys, by (source, target), in the order in which they were added."""
        flows = [edge for edge in self._graph.edges(keys=True, data=True) if edge[2] == FLOW]
        return {(s, t): data["spec"] for s, t, _, data in sorted(flows, key=lambda edge: edge[3]["order"])}

    @property
    def calls(self) -> list[tuple[str, str]]:
        """Each call edge, as (hub, spoke)."""
        return [(source, target) for source, target, kind in self._graph.edges(keys=True) if kind == CALL]

    def node_keys(self, target: Any, keys: dict[str, Any]) -> dict[str, Any]:
        """Write a node's implementation and options as a topology file would."""
        keys = _snake_keys(keys)
        if isinstance(keys.get("tools"), list | tuple):
            keys["tools"] = [self._tool_name(tool) for tool in keys["tools"]]
        if isinstance(keys.get("must_call"), list | tuple):
            keys["must_call"] = [getattr(tool, "__name__", tool) for tool in keys["must_call"]]
        if "tool" in keys:
            keys["tool"] = self._tool_name(keys["tool"])
        if isinstance(target, TopologyGraph):
            return {"type": "topology", "graph": target, **keys}
        if target is not None:
            keys = {"call": target, **keys}
        return {"type": "function", **keys} if "call" in keys else keys

    def _tool_name(self, tool: Any) -> Any:
        """Enter under `tools` a function that is given in place of a tool's name."""
        if not callable(tool):
            return tool
        given = self.settings.get("tools") or {}
        entries = given if isinstance(given, dict) else {function.__name__: function for function in given}
        self.settings["tools"] = {**entries, tool.__name__: tool}
        return tool.__name__

    def validate(self) -> Self:
        """Raise `InvalidTopology`, listing every mistake, if there is one."""
        from rigray.topology.resolve import resolve

        resolve(self, strict=False)
        return self

    def copy(self) -> Self:
        """Return a graph that can be changed without changing this one."""
        other = copy.copy(self)
        other._graph = self._graph.copy()
        for attributes in itertools.chain(other._graph.nodes.values(), other._graph.edges.values()):
            attributes.update(_copy_data(attributes))
        for name in ("settings", "places", "folders", "withdrawn", "summary"):
            setattr(other, name, _copy_data(getattr(self, name)))
        return other

    def to_networkx(self) -> nx.MultiDiGraph[str]:
        """Return a copy whose attributes are the nodes' and edges' keys. An edge's key is "flow" or "call"."""
        graph: nx.MultiDiGraph[str] = nx.MultiDiGraph(name=self.id)
        graph.add_nodes_from(_copy_data(self.nodes).items())
        for (source, target), keys in self.edges.items():
            graph.add_edge(source, target, FLOW, **keys)
        for source, target in self.calls:
            graph.add_edge(source, target, CALL)
        return graph

    def to_yaml(self) -> str:
        """Write the topology as a file that `rigray.load` reads back. Variables stay variables."""
        from rigray.topology.documents import portable_document
        from rigray.topology.files import write_yaml

        return write_yaml(portable_document(self))

    def to_svg(self) -> str:
        """Draw the topology. It need not be valid yet."""
        from rigray.topology.svg import to_svg

        return to_svg(self._diagram())

    def to_mermaid(self) -> str:
        """Write the topology as a Mermaid flowchart."""
        return diagram.to_mermaid(self._diagram())

    def _diagram(self) -> diagram.Diagram:
        from rigray.topology.documents import to_document

        return diagram.diagram_of(to_document(self.settings, self.nodes, self.edges, self.calls))

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        return f"<TopologyGraph {self.id}: {len(self.nodes)} nodes, {len(self.edges) + len(self.calls)} edges>"


def _snake_keys(keys: dict[str, Any]) -> dict[str, Any]:
    spelled = {snake(key): value for key, value in keys.items()}
    if repeated := [key for key in keys if snake(key) != key and snake(key) in keys]:
        raise InvalidTopology(f'the key "{repeated[0]}" is repeated, as "{snake(repeated[0])}"')
    return spelled


def _copy_data(data: Any) -> Any:
    """Copy containers, and share the callables and other objects in them."""
    if type(data) is dict:
        return {key: _copy_data(part) for key, part in data.items()}
    return type(data)(map(_copy_data, data)) if type(data) in (list, set) else data
