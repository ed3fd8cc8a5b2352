"""Says whether what a paused run has done so far still fits another revision's graph."""

from collections.abc import Iterable

from rigray.core import records as r
from rigray.core.catalog import Catalog
from rigray.spec.messages import CHILD, SPOKE
from rigray.spec.plan import Plan, PlanNode


def obstacle(records: Iterable[r.AnyRecord], old: Plan, new: Plan, catalog: Catalog) -> str | None:
    """Describe why a run cannot go on under the new plan, or return None."""
    reached: set[str] = set()
    closed: set[str] = set()
    children: set[tuple[str, str]] = set()
    for record in records:
        if isinstance(record, r.Opened | r.Closed | r.Requeued):
            reached.add(record.node)
            closed.update([record.node] * isinstance(record, r.Closed))
        elif isinstance(record, r.Called) and record.kind == SPOKE:
            reached.add(record.target)
        elif isinstance(record, r.Called) and record.kind == CHILD:
            children.add((record.step, record.call))
        elif isinstance(record, r.Returned):
            children.discard((record.step, record.call))
    if children:
        return "it is waiting for a child run"
    for name in sorted(reached):
        if name not in new.nodes:
            return f'it has reached node "{name}", which is gone'
        before, after = old.nodes[name], new.nodes[name]
        if _inputs(before) != _inputs(after) or _loops(before) != _loops(after):
            return f'it has reached node "{name}", which is now wired differently'
        if name in closed and _targets(before) != _targets(after):
            return f'it has gone past node "{name}", whose outgoing edges have changed'
        if before.version and _is_fan(before, catalog) != _is_fan(after, catalog):
            return f'it has reached node "{name}", whose for_each has changed'
    return None


def _inputs(node: PlanNode) -> set[tuple[str, str]]:
    return {(edge.source, edge.key) for edge in node.incoming}


def _targets(node: PlanNode) -> set[str]:
    return {edge.target for edge in node.outgoing}


def _loops(node: PlanNode) -> list[tuple[str, frozenset[str]]]:
    return [(loop.key, loop.body) for loop in node.loops]


def _is_fan(node: PlanNode, catalog: Catalog) -> bool:
    return bool(catalog.lanes[node.version].version.for_each)
