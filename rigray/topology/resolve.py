"""Turns what an author wrote into checked specs: fills in variables, captures code, and applies defaults."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rigray.errors import BadInput, InvalidTopology, suggest
from rigray.spec import registry
from rigray.spec.document import TYPED_SECTIONS, CandidateSpec, EdgeSpec, Settings
from rigray.spec.fields import Spec
from rigray.spec.nodes import NodeSpec, Options
from rigray.spec.revision import START, Bundle
from rigray.topology import documents
from rigray.topology.capture import capture
from rigray.topology.edits import CANDIDATE, KEPT, LIMIT_KEYS
from rigray.topology.graph import TopologyGraph
from rigray.topology.prerequisites import check_prerequisites
from rigray.topology.problems import KeyPath, Problems, snake
from rigray.topology.structure import Structure, check_structure
from rigray.topology.uses import MODEL_VARIABLES, resolve_uses
from rigray.topology.variables import Variables

MAX_NESTING = 32
MAX_NODES = 10_000
_ALWAYS_TEMPLATES = ("input", "for_each", "lock")


@dataclass
class ResolvedNode:
    keys: dict[str, Any]
    """As stored in the revision's document."""
    spec: NodeSpec
    path: KeyPath
    uses: dict[str, dict[str, Any]] = field(default_factory=dict)
    child: Resolved | None = None
    candidate: tuple[CandidateSpec, ResolvedNode] | None = None
    scorer: ResolvedNode | None = None

    def versions(self, *, with_scorer: bool = False) -> list[ResolvedNode]:
        others = [self.candidate[1] if self.candidate else None, self.scorer if with_scorer else None]
        return [self, *filter(None, others)]


@dataclass
class Resolved:
    graph: TopologyGraph
    keys: dict[str, Any]
    settings: Settings
    sections: dict[str, dict[str, Any]]
    """The specs of its models, tools and memories."""
    nodes: dict[str, ResolvedNode]
    edges: dict[tuple[str, str], EdgeSpec]
    edge_keys: dict[tuple[str, str], dict[str, Any]]
    structure: Structure = field(init=False)

    def document(self) -> dict[str, Any]:
        nodes = {id: node.keys for id, node in self.nodes.items()}
        return documents.to_document(self.keys, nodes, self.edge_keys, self.graph.calls)


@dataclass
class Resolution:
    """What one topology and those that it includes have in common."""

    variables: Variables
    found: list[str]
    bundles: dict[str, Bundle] = field(default_factory=dict)
    included: list[object] = field(default_factory=list)
    """The files or graphs that are being resolved, one inside the other."""
    nodes: int = 0
    may_take_variables: bool = False
    """Whether an edit of a revision that kept no model variables may take the editor's."""


def resolve(graph: TopologyGraph, *, strict: bool, found: list[str] | None = None) -> tuple[Resolved, Resolution]:
    """Check a graph, and raise `InvalidTopology` with all that is wrong. If `strict`, variables must be set."""
    for may_take_variables in (False, True) if graph.settings.get("environment") == {} else (False,):
        resolution = Resolution(Variables(strict=strict), list(found or ()), may_take_variables=may_take_variables)
        resolved = _Resolver(graph, resolution).resolve()
        if not resolution.found:
            break
    Problems({}, resolution.found).raise_if_any()
    return resolved, resolution


def _mapping(data: Any, *path: str) -> dict[str, Any]:
    """Look into data that has not been checked yet. Its spec says what is wrong with anything but a mapping."""
    if not isinstance(data, dict):
        return {}
    return _mapping(data.get(path[0]), *path[1:]) if path else data


class _Resolver:
    def __init__(self, graph: TopologyGraph, resolution: Resolution, prefix: str = "") -> None:
        self._graph = graph
        self._resolution = resolution
        self._variables = resolution.variables
        self._problems = Problems(graph.places, resolution.found, prefix)

    def resolve(self) -> Resolved:
        graph, problems = self._graph, self._problems
        self._resolution.nodes += len(graph.nodes)
        if self._resolution.nodes > MAX_NODES:
            problems.add(("nodes",), f"the topology has more than {MAX_NODES:,} nodes, counting those that it includes")
            problems.raise_if_any()
        self._resolution.bundles.update(graph.bundles)
        written = {key: self._with_code(part, (key,)) for key, part in graph.settings.items() if part is not None}
        keys = self._variables.fill(written, (), problems, verbatim=["output"])
        settings = problems.validate(Settings, keys, (), "the topology") or Settings(id="unnamed")
        sections: dict[str, dict[str, Any]] = {"models": dict(settings.models)}
        for section in TYPED_SECTIONS:
            entries = getattr(settings, section).items()
            sections[section] = {name: self._typed(section, entry, (section, name)) for name, entry in entries}
            for name, spec in sections[section].items():
                keys[section][name].update(getattr(spec, "pinned", dict)())
        self._defaults = {
            snake(key): part
            for key, part in (keys["execution"] if "execution" in settings.model_fields_set else {}).items()
            if snake(key) in Options.model_fields
        }
        nodes = {id: node for id in graph.nodes if (node := self._node_with_candidate(id))}
        edge_keys = {
            pair: self._variables.fill(edge, ("edges", pair), problems, ["condition"])
            for pair, edge in graph.edges.items()
        }
        edges = {pair: self._edge(pair, edge) for pair, edge in edge_keys.items()}
        resolved = Resolved(graph, keys, settings, sections, nodes, {p: e for p, e in edges.items() if e}, edge_keys)
        self._freeze_environment(resolved)
        resolved.structure = check_structure(resolved, problems)
        self._place(resolved)
        resolve_uses(resolved, problems, strict=self._variables.strict)
        check_prerequisites(resolved, problems)
        if settings.events:
            entries = [edge.target for edge in resolved.structure.edges if edge.source == START]
            for path, message in settings.events.problems(entries, settings.api.path if settings.api else None):
                problems.add(path, message)
        return resolved

    def _place(self, resolved: Resolved) -> None:
        spokes = {target for _, target in resolved.graph.calls}
        conditions: dict[str, list[str]] = {}
        for edge in resolved.structure.edges:
            if edge.condition is not None:
                conditions.setdefault(edge.source, []).append(edge.condition)
        for id, node in resolved.nodes.items():
            is_inner = id in spokes or bool(self._resolution.included)
            for version in node.versions():
                version.spec = version.spec.placed(is_inner=is_inner, conditions=conditions.get(id, []))

    def _freeze_environment(self, resolved: Resolved) -> None:
        """Keep the variables that give the default model. An editor's own are taken only if the edit needs some."""
        nodes = [version for node in resolved.nodes.values() for version in node.versions(with_scorer=True)]
        uses = [version.spec.uses() for version in nodes]
        is_named = self._resolution.may_take_variables and any(use.get("models") or use.get("memory") for use in uses)
        if resolved.settings.environment or not (is_named or (any(uses) and "environment" not in resolved.keys)):
            return
        present = {name: f"${{{name}}}" for name in MODEL_VARIABLES if os.environ.get(name)}
        resolved.keys["environment"] = self._variables.fill(present, ("environment",), self._problems)

    def _with_code(self, data: Any, path: KeyPath, depth: int = 0) -> Any:
        """Capture the code of each entry of a settings section that has a `call`."""
        if path[0] == "events" and isinstance(data, dict) and isinstance(rules := data.get("rules"), list | tuple):
            rules = [{"call": rule} if callable(rule) else rule for rule in rules]
            return {**data, "rules": [self._entry(rule, (*path, "rules", n), "a rule") for n, rule in enumerate(rules)]}
        if path[0] not in TYPED_SECTIONS:
            return data
        if depth == 0 and isinstance(data, list) and all(map(callable, data)):
            data = {function.__name__: function for function in data}
        if depth == 1 and callable(data):
            data = {"type": "function", "call": data}
        if not isinstance(data, dict):
            return data
        if depth == 0:
            return {name: self._with_code(entry, (*path, name), 1) for name, entry in data.items()}
        return self._entry(data, path, f'{path[0]} "{path[1]}"')

    def _entry(self, keys: Any, path: KeyPath, subject: str) -> Any:
        if not isinstance(keys, dict) or "call" not in keys:
            return keys
        place = self._problems.place(path)
        return self._capture(keys, path, subject, [place.file.parent] if place else [])

    def _capture(self, keys: dict[str, Any], path: KeyPath, subject: str, folders: list[Path]) -> dict[str, Any]:
        if "code" in keys:
            return keys
        given, kept = keys["call"], _mapping(keys, KEPT)
        keys = {key: part for key, part in keys.items() if key != KEPT}
        if isinstance(given, str):
            given = self._variables.fill({"call": given}, path, self._problems)["call"]
            if "${" in given:
                return keys
        try:
            has_own_environment = "runtime_env" in keys or "runtime_env" in (
                self._graph.settings.get("execution") or ()
            )
            name, code, bundle = capture(given, [*folders, Path.cwd()], inspect_it=not has_own_environment)
        except BadInput as error:
            self._problems.add((*path, "call"), f"{subject}: {error}")
            return {**keys, "call": "broken:code"}
        self._resolution.bundles[code["digest"]] = bundle
        code["options"] = self._variables.fill(kept | code.get("options", {}), path, self._problems, _ALWAYS_TEMPLATES)
        return {**keys, "call": name, "code": code}

    def _spec_class(self, group: str, keys: dict[str, Any], path: KeyPath, subject: str) -> Any:
        try:
            if "type" not in keys:
                raise ValueError(f'it needs a "type".{suggest("", registry.known(group))}')
            return registry.find(group, keys["type"])
        except ValueError as error:
            self._problems.add((*path, "type"), f"{subject}: {error}")
            return None

    def _typed(self, section: str, keys: dict[str, Any], path: KeyPath) -> Spec | None:
        subject = f'{section} "{path[1]}"'
        keys = {"type": "function", **_mapping(keys, "code", "options"), **keys} if "call" in keys else keys
        kind = self._spec_class(section, keys, path, subject)
        return self._problems.validate(kind, keys, path, subject) if kind else None

    def _edge(self, pair: tuple[str, str], keys: dict[str, Any]) -> EdgeSpec | None:
        subject = f'the edge from "{pair[0]}" to "{pair[1]}"'
        return self._problems.validate(EdgeSpec, {"from": pair[0], "to": pair[1], **keys}, ("edges", pair), subject)

    def _node_with_candidate(self, id: str) -> ResolvedNode | None:
        written = dict(self._graph.node(id))
        candidate = written.pop(CANDIDATE, None)
        if written.pop("id", id) != id:
            self._problems.add(("nodes", id), f'node "{id}" cannot have another id among its keys')
        node = self._node(id, written, ("nodes", id), f'node "{id}"')
        if node is None or candidate is None:
            return node
        path, subject = ("nodes", id, CANDIDATE), f'the candidate of node "{id}"'
        spec = self._problems.validate(CandidateSpec, candidate, path, subject)
        if spec and (other := self._node(id, spec.node, (*path, "node"), subject)):
            other.keys = {key: part for key, part in other.keys.items() if key not in LIMIT_KEYS}
            node.candidate = (spec, other)
            node.keys[CANDIDATE] = {**spec.model_dump(exclude={"node"}), "node": other.keys}
            if spec.score is not None:
                node.scorer = self._node(id, spec.score, (*path, "score"), f'the score of node "{id}"', inherit=False)
                node.keys[CANDIDATE]["score"] = node.scorer.keys if node.scorer else None
        return node

    def _node(
        self, id: str, keys: dict[str, Any], path: KeyPath, subject: str, *, inherit: bool = True
    ) -> ResolvedNode | None:
        kind = self._spec_class("nodes", keys, path, subject)
        if kind is None:
            return None
        folders = self._graph.folders.get(id, [])
        if "call" in keys and "code" in kind.model_fields:
            keys = self._capture(keys, path, subject, folders)
        child = None
        if keys["type"] == "topology" and ("graph" in keys or "file" in keys):
            if (child := self._child(keys, path, subject, folders)) is None:
                return None
            keys = {**keys, "graph": child.document()}
        verbatim = {*_ALWAYS_TEMPLATES, *kind.template_keys} - set(kind.variable_keys)
        keys = self._variables.fill(keys, path, self._problems, verbatim)
        options = {**(self._defaults if inherit else {}), **_mapping(keys, "code", "options"), **keys, "id": id}
        spec = self._problems.validate(kind, options, path, subject)
        return ResolvedNode(keys, spec, path, child=child) if spec else None

    def _child(self, keys: dict[str, Any], path: KeyPath, subject: str, folders: list[Path]) -> Resolved | None:
        resolution, graph = self._resolution, keys.get("graph")
        source: Any = id(graph)
        try:
            if graph is None:
                name = self._variables.fill({"file": keys["file"]}, path, self._problems)["file"]
                source = ((folders or [Path.cwd()])[0] / str(name)).resolve()
            if source in resolution.included or len(resolution.included) >= MAX_NESTING:
                raise InvalidTopology(f"topologies include each other in a circle, or more than {MAX_NESTING} deep")
            if graph is None:
                graph, found = documents.read(source)
                resolution.found += found
            elif isinstance(graph, dict):
                graph = documents.from_document(graph, None, folders[0] if folders else None)
            elif not isinstance(graph, TopologyGraph):
                raise InvalidTopology(f"graph must be a topology, not {graph!r:.40}")
        except InvalidTopology as error:
            self._problems.add((*path, "file"), f"{subject}: {error}")
            return None
        resolution.included.append(source)
        place = self._problems.place(path)
        child = _Resolver(graph, resolution, f"{place}: in {subject}, " if place else f"in {subject}, ").resolve()
        resolution.included.pop()
        for inner in [name for name, node in child.nodes.items() if node.spec.compensate]:
            message = f'its node "{inner}" has "compensate", which works only at the top. Put it on {subject} instead'
            self._problems.add(path, f"{subject}: {message}")
        return child
