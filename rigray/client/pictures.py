"""Draws a revision with a deployment's load on it, or with one run's path. Notebooks and the workbench show these."""

from collections.abc import Iterator
from typing import Any

from rigray.journal.history import RunDetail, StepInfo
from rigray.spec.reports import NodeStatus, Status
from rigray.spec.revision import START, Revision
from rigray.spec.units import show_duration
from rigray.topology.diagram import diagram_of
from rigray.topology.svg import Mark, to_svg

_WORST_FIRST = ("failed", "waiting", "running", "stopped", "substituted", "succeeded", "reused", "skipped")
_TROUBLE = 0.05
"""The share of failed attempts from which a node is drawn as failing."""


def live_svg(revision: Revision, status: Status) -> str:
    """Draw each node with its pool, queue, errors and canary."""
    return to_svg(diagram_of(revision.document), {name: _load(node) for name, node in status.nodes.items()})


def _load(node: NodeStatus) -> Mark:
    versions = [version for version in node.versions if version.role in ("stable", "canary")]
    failing = sum(v.errors for v in versions) / max(sum(v.steps for v in versions), 1)
    is_broken = any(version.problem for version in versions)
    parts = [f"{node.running}/{node.pool} busy"]
    if node.queued:
        parts.append(f"{node.queued:,} queued")
    if failing:
        parts.append(f"{failing:.0%} errors" if failing >= 0.01 else "<1% errors")
    if len(parts) == 1:
        parts.append(f"{sum(version.rate for version in versions):,.1f}/s")
    state = (
        "failed" if is_broken or failing >= _TROUBLE else "waiting" if node.queued else "running" * (node.running > 0)
    )
    trial = next((version for version in node.versions if version.role in ("canary", "shadow")), None)
    return Mark(
        state=state,
        note="cannot start" if is_broken else " · ".join(parts),
        badge=f"{trial.role} {trial.weight * 100:.3g}%" if trial else "",
        fill=node.running / max(node.pool, 1),
    )


def run_svg(revision: Revision, detail: RunDetail) -> str:
    """Draw what each node did in a run, and the edges that it took."""
    by_node: dict[str, list[StepInfo]] = {}
    for step in detail.steps:
        by_node.setdefault(step.node, []).append(step)
    document = revision.document
    if detail.run.parent:
        inner = (each for each in _included(document) if by_node.keys() <= {keys["id"] for keys in each["nodes"]})
        document = next(inner, document)
    marks = {node: _outcome(steps) for node, steps in by_node.items()}
    ran = {node for node, mark in marks.items() if mark.state != "skipped"}
    taken = {*detail.taken, *((START, node) for node in ran)}
    taken |= {(step.node, call.target) for step in detail.steps for call in step.calls if call.kind == "spoke"}
    return to_svg(diagram_of(document), marks, taken)


def _outcome(steps: list[StepInfo]) -> Mark:
    state = min((step.status for step in steps), key=_WORST_FIRST.index)
    attempts = [attempt for step in steps for attempt in step.attempts]
    ran = sum(step.status != "skipped" for step in steps)
    time = f" · {show_duration(sum(attempt.elapsed_s for attempt in attempts))}" if attempts else ""
    badge = f"{ran:,} steps" if ran > 1 else f"{len(attempts)} attempts" if len(attempts) > 1 else ""
    return Mark(state=state, note=state + time, badge=badge)


def _included(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for keys in document["nodes"]:
        if keys.get("type") == "topology" and "graph" in keys:
            yield keys["graph"]
            yield from _included(keys["graph"])
