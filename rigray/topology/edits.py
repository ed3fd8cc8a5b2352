"""The edits that can be made to a `TopologyGraph`, whose methods these are."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rigray.errors import EditRefused, InvalidTopology
from rigray.spec.callables import OPTIONS_ATTRIBUTE
from rigray.spec.nodes import NodeSpec, Options
from rigray.spec.revision import END, START

if TYPE_CHECKING:
    from rigray.topology.graph import TopologyGraph

CANDIDATE = "candidate"
KEPT = "kept_options"
"""What `@rigray.node` gave the code that a swap has replaced. The new code's own options come first."""
LIMIT_KEYS = ("pool", "queue", "overflow", "queue_timeout", "rate_limit", "replicas")
"""Keys that belong to a node rather than to one of its versions. Changing them starts no actor."""
_DERIVED = {"call": "code", "file": "graph"}
_USE_EDIT = "Rewire it with app.edit(), using remove_node and add_edge."


def swap(
    graph: TopologyGraph,
    id: str,
    target: Any = None,
    /,
    *,
    patch: dict[str, Any] | None = None,
    withdraw: bool = False,
    **keys: Any,
) -> TopologyGraph:
    """Replace a node's code, or `patch` its keys (None removes one). Its edges and options stay.

    Runs under way keep the old version, unless it is withdrawn.
    """
    node = graph.node(id)
    changes = {**(patch or {}), **keys}
    changed = _changed(graph, id, target, changes)
    if CANDIDATE in node:
        if target is not None or set(changes) - set(LIMIT_KEYS):
            raise EditRefused(f'node "{id}" has a canary or a shadow. Promote or abort it first.')
        changed[CANDIDATE] = node[CANDIDATE]
    node.clear()
    node.update(changed)
    if withdraw:
        graph.withdrawn.add(id)
    graph.summary.append(f"swap {id}" if target is not None or set(changes) - set(LIMIT_KEYS) else f"resize {id}")
    return graph


def resize(graph: TopologyGraph, id: str, /, **limits: Any) -> TopologyGraph:
    """Change a node's `pool`, `replicas`, `queue` or `rate_limit`. Its actors keep running."""
    if not limits or set(limits) - set(LIMIT_KEYS):
        raise EditRefused(f"resize takes one or more of {', '.join(LIMIT_KEYS)}")
    return swap(graph, id, patch=limits)


def _changed(graph: TopologyGraph, id: str, target: Any, changes: dict[str, Any]) -> dict[str, Any]:
    """Return a node's keys with a new implementation, or a patch, laid over them."""
    if target is None and not changes:
        raise EditRefused(f'nothing to change in node "{id}": give it new code or a patch')
    if fixed := changes.keys() & {"id", CANDIDATE}:
        raise EditRefused(f'a patch cannot set the "{fixed.pop()}" of node "{id}"')
    old = {key: value for key, value in graph.node(id).items() if key != CANDIDATE}
    new = graph.node_keys(target, changes)
    if new.get("type", old.get("type")) != old.get("type"):
        old = {key: value for key, value in old.items() if key in NodeSpec.model_fields}
    elif target is not None:
        old.pop("args", None)
    if "call" in new and (decorated := _decorated_options(graph.node(id))):
        new[KEPT] = decorated
    for source, derived in _DERIVED.items():
        if source in new or derived in new:
            old = {key: value for key, value in old.items() if key not in (source, derived)}
    graph.places = {path: place for path, place in graph.places.items() if path[:2] != ("nodes", id)}
    return {key: value for key, value in (old | new).items() if value is not None}


def _decorated_options(keys: dict[str, Any]) -> dict[str, Any]:
    own = keys.get("code", {}).get("options") or getattr(keys.get("call"), OPTIONS_ATTRIBUTE, {})
    return {key: value for key, value in {**keys.get(KEPT, {}), **own}.items() if key in Options.model_fields}


def canary(
    graph: TopologyGraph,
    id: str,
    target: Any = None,
    /,
    *,
    patch: dict[str, Any] | None = None,
    weight: float | None = None,
    steps: Sequence[float] | None = None,
    score: Any = None,
    margins: dict[str, float | None] | None = None,
    **keys: Any,
) -> TopologyGraph:
    """Send a share of runs to a second version of a node: a fixed `weight`, or rising `steps` that are judged.

    Given no new code and no patch, this changes how the node's present canary or shadow goes on.
    """
    if steps is not None:
        if not isinstance(steps, list | tuple):
            raise EditRefused(f"steps is a list of shares, such as [0.05, 0.25, 0.5], not {steps!r:.40}")
        steps = list(steps[:-1] if len(steps) > 1 and steps[-1] == 1 else steps)  # all runs is what promotion means
        if weight is not None or not steps:
            raise EditRefused("give a canary either a weight or one or more steps")
    weight = steps[0] if steps else 0.1 if weight is None else weight
    settings = {"weight": weight, "shadow": False, "rollout": {"steps": steps or [], "margins": margins or {}}}
    _set_candidate(graph, id, target, {**(patch or {}), **keys}, settings, score)
    graph.summary.append(f"canary {id} at {weight!r}")
    return graph


def set_share(graph: TopologyGraph, id: str, weight: float) -> TopologyGraph:
    """Change the share of a node's canary or shadow, and nothing else."""
    graph.node(id)[CANDIDATE] = _take_candidate(graph, id) | {"weight": weight}
    graph.summary.append(f"canary {id} at {weight!r}")
    return graph


def shadow(
    graph: TopologyGraph,
    id: str,
    target: Any = None,
    /,
    *,
    patch: dict[str, Any] | None = None,
    weight: float = 1.0,
    score: Any = None,
    **keys: Any,
) -> TopologyGraph:
    """Give a second version of a node copies of real inputs. Its results reach no run."""
    settings = {"weight": weight, "shadow": True, "rollout": None}
    _set_candidate(graph, id, target, {**(patch or {}), **keys}, settings, score)
    graph.summary.append(f"shadow {id}")
    return graph


def _set_candidate(
    graph: TopologyGraph, id: str, target: Any, changes: dict[str, Any], settings: dict[str, Any], score: Any
) -> None:
    node = graph.node(id)
    if score is not None:
        settings["score"] = graph.node_keys(score, {})
    if CANDIDATE in node and target is None and not changes:
        old = node[CANDIDATE]
        if settings["rollout"] and not settings["rollout"]["margins"]:
            settings["rollout"]["margins"] = _margins(old)
        is_same_trial = score is None and old["shadow"] == settings["shadow"] and _margins(old) == _margins(settings)
        node[CANDIDATE] = old | settings | ({} if is_same_trial else {"salt": secrets.token_hex(8)})
    elif CANDIDATE in node:
        raise EditRefused(f'node "{id}" already has a canary or a shadow. Promote or abort it first.')
    elif shared := set(changes) & set(LIMIT_KEYS):
        raise EditRefused(f"a node's versions share its {', '.join(sorted(shared))}. Change that with resize.")
    else:
        keys = {key: value for key, value in _changed(graph, id, target, changes).items() if key not in LIMIT_KEYS}
        node[CANDIDATE] = {"node": keys, "salt": secrets.token_hex(8), **settings}


def _margins(candidate: dict[str, Any]) -> dict[str, Any]:
    return dict((candidate.get("rollout") or {}).get("margins", {}))


def promote(graph: TopologyGraph, id: str) -> TopologyGraph:
    """Make a node's canary, or its shadow, its only version."""
    candidate = _take_candidate(graph, id)
    node = graph.node(id)
    limits = {key: node[key] for key in LIMIT_KEYS if key in node}
    node.clear()
    node.update(candidate["node"] | limits)
    graph.summary.append(f"promote {id}")
    return graph


def abort(graph: TopologyGraph, id: str) -> TopologyGraph:
    """End a node's canary or shadow. Steps that have not started use the stable version."""
    _take_candidate(graph, id)
    graph.summary.append(f"abort {id}")
    return graph


def _take_candidate(graph: TopologyGraph, id: str) -> dict[str, Any]:
    if CANDIDATE not in graph.node(id):
        raise EditRefused(f'node "{id}" has no canary and no shadow')
    candidate: dict[str, Any] = graph.node(id).pop(CANDIDATE)
    return candidate


def remove(graph: TopologyGraph, id: str) -> TopologyGraph:
    """Take a node out, and join its predecessor to its successors, whose inputs keep their keys."""
    trial = graph.copy()
    _bridge(trial, id)
    after = _problems(trial)
    before = _problems(graph) if after else []
    if problems := [problem for problem in after if problem not in before]:
        raise EditRefused("\n".join([f'node "{id}" cannot be removed by itself:', *problems, _USE_EDIT]))
    _bridge(graph, id)
    graph.summary.append(f"remove {id}")
    return graph


def _problems(graph: TopologyGraph) -> list[str]:
    try:
        graph.validate()
    except InvalidTopology as error:
        return error.problems
    return []


def _bridge(graph: TopologyGraph, id: str) -> None:
    def refuse(why: str) -> EditRefused:
        return EditRefused(f'node "{id}" cannot be removed by itself: {why}. {_USE_EDIT}')

    graph.node(id)
    edges = graph.edges
    incoming = {source: keys for (source, target), keys in edges.items() if target == id}
    outgoing = {target: keys for (source, target), keys in edges.items() if source == id}
    if any("max_loops" in keys for keys in (*incoming.values(), *outgoing.values())):
        raise refuse("that would break a loop")
    if any("condition" in keys for keys in outgoing.values()):
        raise refuse("that would drop the condition on its outgoing edge")
    if graph.node(id).get("routes"):
        raise refuse("that would drop the choice between its routes")
    hubs = [source for source, target in graph.calls if target == id and source != id]
    if hubs := [hub for hub in hubs if graph.node(hub).get("type") != "agent"]:
        raise refuse(f"the code of {', '.join(hubs)} may call it")
    if len(incoming) > 1:
        raise refuse(f"it is not clear which of {', '.join(incoming)} should take its place")
    if spokes := [target for source, target in graph.calls if source == id and target != id]:
        raise refuse(f"it calls {', '.join(spokes)}")
    if incoming and not outgoing:
        graph.add_edge(id, END)
        outgoing[END] = {}
    source, entry = next(iter(incoming.items()), (START, {}))
    for target, keys in outgoing.items():
        if (source, target) in edges:
            raise refuse(f'"{source}" already has an edge to "{target}"')
        kept = {"condition": entry["condition"]} if "condition" in entry else {}
        graph.redirect_edge((id, target), source, {**kept, "key": keys.get("key", id)})
    graph.remove_node(id)
    _tidy(graph, source, list(outgoing))


def _tidy(graph: TopologyGraph, source: str, targets: list[str]) -> None:
    """Leave out what goes without saying: the key of a node's only input, and a plain edge from start or to end."""
    edges = graph.edges
    spokes = {spoke for _, spoke in graph.calls}
    senders = {sender for (sender, _), keys in edges.items() if "max_loops" not in keys}
    unwired = [id for id in graph.nodes if id not in senders and id not in spokes]
    for target in targets:
        inputs = [pair for pair, keys in edges.items() if pair[1] == target and "max_loops" not in keys]
        if len(inputs) > 1 or (target == END and unwired):
            continue
        del edges[source, target]["key"]
        is_only_output = target == END and sum(pair[0] == source for pair in edges) == 1
        if not edges[source, target] and (source == START or is_only_output):
            graph.remove_edge(source, target)
