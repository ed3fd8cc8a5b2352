"""`replay`: checks that cases can be run on a topology, runs them, and reports."""

import contextlib
import math
import os
from collections.abc import Mapping

from rigray.errors import BadInput, InvalidTopology, suggest
from rigray.replaying.comparing import Same, compare, masked, total
from rigray.replaying.context import NO_ENDPOINT, Stage
from rigray.replaying.files import Pathlike, read_cases
from rigray.replaying.rehearsal import rehearse
from rigray.replaying.report import ReplayReport, Spending
from rigray.replaying.script import Script
from rigray.replaying.standins import is_unchanged
from rigray.runtime.loops import LoopThread
from rigray.spec.cases import Case, has_effects, same_data
from rigray.spec.fingerprints import Fingerprints
from rigray.spec.messages import TOOL
from rigray.spec.revision import Package, Version
from rigray.topology.documents import load
from rigray.topology.freeze import freeze
from rigray.topology.graph import TopologyGraph


def replay(
    cases: Pathlike,
    graph: TopologyGraph | Pathlike,
    *,
    same: Same = same_data,
    margins: Mapping[str, float] | None = None,
) -> ReplayReport:
    """Run a case file on a graph, or a topology file, and report the differences. Nothing with an effect runs.

    `same(recorded, new)` says whether two outputs count as equal. `margins` gives the share by which `tokens`, `cost`
    or `seconds` may rise over all cases. Raises `BadInput` if a node or a tool that has effects has changed.
    """
    margins = _checked(margins or {})
    recorded = read_cases(cases)
    package = _freeze(graph if isinstance(graph, TopologyGraph) else load(graph), recorded)
    revision = package.revision
    if other := next((case.topology for case in recorded if case.topology != revision.name), None):
        raise BadInput(f'{cases} holds runs of "{other}", and this topology is "{revision.name}"')
    stable = {revision.versions[node.version].node: revision.versions[node.version] for node in revision.all_nodes()}
    fingerprints = Fingerprints(package.bundles.get)
    _refuse_changed_effects(recorded, stable, fingerprints)
    scripts = {case.id: Script(case) for case in recorded}
    stage = Stage(revision.versions, fingerprints, scripts, any(node.join_any for node in revision.all_nodes()))
    thread = LoopThread("rigray-replay")
    try:
        replayed = thread.run(rehearse(package, stage))
    finally:
        thread.stop()
    running = {node for node, version in stable.items() if not has_effects(version)}
    tools = [tool for version in stable.values() for tool in version.uses.get("tools", {}).values()]
    fields = {name for tool in tools for name in tool["sensitive"]}
    results = [masked(compare(scripts[case.id], case, running, same), case, fields) for case in replayed]
    before, after = total([each.spent_before for each in results]), total([each.spent_after for each in results])
    over = [name for name, margin in margins.items() if getattr(after, name) > getattr(before, name) * (1 + margin)]
    return ReplayReport(not over and all(each.verdict != "regressed" for each in results), results, before, after, over)


def _checked(margins: Mapping[str, float]) -> Mapping[str, float]:
    for name, margin in margins.items():
        if name not in Spending.__struct_fields__:
            raise BadInput(f'there is no margin "{name}".{suggest(name, Spending.__struct_fields__)}')
        if type(margin) not in (int, float) or not 0 <= margin < math.inf:
            raise BadInput(f"the margin of {name} is a share such as 0.2, not {margin!r}")
    return margins


def _freeze(graph: TopologyGraph, cases: list[Case]) -> Package:
    """Where no variable gives the default model, it is the recorded one, and out of reach."""
    recorded = cases[-1].default_model
    model = {"RIGRAY_MODEL": recorded} if recorded and not os.environ.get("RIGRAY_MODEL") else {}
    is_reachable = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_KEY")
    endpoint = {} if is_reachable else {"OPENAI_BASE_URL": NO_ENDPOINT}
    for assumed in ({}, endpoint, model):  # as little as will do, since the file may have defaults for these
        with contextlib.suppress(InvalidTopology):
            package = _freeze_with(graph, assumed)
            if not recorded or any("default" in v.uses.get("models", ()) for v in package.revision.versions.values()):
                return package
    return _freeze_with(graph, model | endpoint)


def _freeze_with(graph: TopologyGraph, assumed: dict[str, str]) -> Package:
    os.environ.update(assumed)
    try:
        return freeze(graph)
    finally:
        for name in assumed:
            del os.environ[name]


def _refuse_changed_effects(cases: list[Case], versions: dict[str, Version], fingerprints: Fingerprints) -> None:
    refused: dict[str, tuple[str, str]] = {}
    for id, step in ((case.id, each) for case in cases for each in case.steps if each.node in versions):
        version = versions[step.node]
        if version.effect != "none" and not is_unchanged(step, version, fingerprints):
            refused.setdefault(f'node "{step.node}"', (id, version.effect))
        for call in step.calls:
            tool = version.uses.get("tools", {}).get(call.target) if call.kind == TOOL else None
            is_changed = call.fingerprint != fingerprints.of_callee(version, call.kind, call.target)
            if tool and tool["effect"] != "none" and is_changed:
                refused.setdefault(f'tool "{call.target}"', (id, tool["effect"]))
    if refused:
        lines = [
            f'{what} has changed since case {id} was recorded, and a replay cannot run it: it has effect="{effect}".'
            for what, (id, effect) in refused.items()
        ]
        raise BadInput("\n".join([*lines, 'If it only reads, or acts only through ctx and tools, say effect="none".']))
