"""Which nodes run next: edges, joins, skips and loops.

An edge is settled once its source is closed and every loop that it leads out of has had its last pass. A node
runs when its incoming edges are settled and one is taken; otherwise it is skipped. A loop whose body has settled
either takes a back edge, which clears the nodes that run again, or is left.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rigray.core.records import Closed, Looped, LoopLeft
from rigray.core.state import Run
from rigray.errors import StepError
from rigray.spec.plan import PlanEdge, PlanLoop, PlanNode
from rigray.spec.values import NULL, Unstorable, Value, encode, join_dict, within_limit

if TYPE_CHECKING:
    from rigray.spec.expressions import Template

Opening = tuple[PlanNode, Value]


def close_node(
    run: Run, node: PlanNode, output: Value, route: str | None = None, *, taken: tuple[str, ...] | None = None
) -> list[Opening]:
    """Settle a finished node's edges, and return the nodes that can now run, with their inputs."""
    run.outputs[node.id] = output
    if taken is None and (taken := node.always_taken) is None:
        taken = taken_targets(run, node, output, route)
    if node.loops:
        _check_bounds(run, node, taken)
    run.open.discard(node.id)
    run.closed[node.id] = taken
    run.log.append(Closed(node.id, taken))

    ready: list[Opening] = []
    settled = [node]
    while settled:
        source = settled.pop()
        for target in _after_loops(run, source, ready) if source.loops else source.successors:
            if target.id in run.closed or target.id in run.open:
                continue
            edges = _taken_inputs(run, target)
            if edges:
                run.open.add(target.id)
                ready.append((target, _input(run, edges, len(target.incoming))))
            elif edges is not None:
                run.outputs[target.id] = NULL
                run.closed[target.id] = ()
                run.log.append(Closed(target.id, (), skipped=True))
                settled.append(target)
    return ready


def run_output(run: Run) -> Value:
    plan = run.plan
    if plan.output is not None:
        return render(run, plan.output, {})
    edges = [edge for edge in plan.end.incoming if edge.target in run.closed.get(edge.source, ())]
    return _input(run, edges, len(plan.end.incoming))


def scope_values(run: Run, names: Iterable[str], local: dict[str, Value]) -> dict[str, Value]:
    return {name: local[name] if name in local else run.lookup(name) for name in names}


def _scope(run: Run, names: Iterable[str], local: dict[str, Value]) -> dict[str, Any]:
    from rigray.spec.expressions import open_scope

    return open_scope(scope_values(run, names, local))


def render(run: Run, template: Template, local: dict[str, Value]) -> Value:
    try:
        return within_limit(encode(template.render(_scope(run, template.reads, local))), "a template's result")
    except (Unstorable, TypeError, UnicodeError) as error:
        raise StepError(str(error), "bad_value", final=True) from None


def taken_targets(run: Run, node: PlanNode, output: Value, route: str | None) -> tuple[str, ...]:
    return tuple(edge.target for edge in node.outgoing if _is_taken(run, node, edge, output, route))


def _is_taken(run: Run, node: PlanNode, edge: PlanEdge, output: Value, route: str | None) -> bool:
    if edge.target in node.routes and edge.target != route:
        return False
    return edge.condition is None or bool(edge.condition(_scope(run, edge.condition.reads, {"output": output})))


def _taken_inputs(run: Run, node: PlanNode) -> list[PlanEdge] | None:
    """Return the taken edges into a node, or None while it has to wait for more."""
    taken = []
    waits = False
    # Branches tend to finish in order, so looking from the last finds an unsettled one soonest.
    for edge in reversed(node.incoming):
        targets = run.closed.get(edge.source)
        if targets is None or (edge.held_by and not run.left.issuperset(edge.held_by)):
            if not node.join_any:
                return None
            waits = True
        elif edge.target in targets:
            taken.append(edge)
    taken.reverse()
    if node.join_any and taken:
        return taken[:1]
    return None if waits else taken


def _input(run: Run, taken: list[PlanEdge], possible: int) -> Value:
    if possible == 1:
        return run.outputs[taken[0].source] if taken else NULL
    return join_dict({edge.key: run.outputs[edge.source] for edge in taken})


def _check_bounds(run: Run, node: PlanNode, taken: tuple[str, ...]) -> None:
    for edge in node.outgoing:
        bound = edge.max_loops
        if bound is not None and edge.target in taken and run.loops_taken.get((node.id, edge.target), 0) >= bound:
            raise StepError(
                f'the loop from "{node.id}" back to "{edge.target}" would go round past its max_loops of {bound}',
                "max_loops",
            )


def _after_loops(run: Run, source: PlanNode, ready: list[Opening]) -> list[PlanNode]:
    """Decide each loop around `source` whose body has settled. Return the nodes that are worth a look."""
    if source.id not in run.closed:  # a new pass began since it was skipped
        return []
    targets = list(source.successors)
    for loop in source.loops:
        if loop.key in run.left:
            continue
        if not all(name in run.closed for name in loop.body) or any(inner.key not in run.left for inner in loop.inner):
            break
        if back := [edge for edge in loop.back_edges if edge.target in run.closed[edge.source]]:
            ready += _next_pass(run, loop, back)
            return []
        run.left.add(loop.key)
        run.log.append(LoopLeft(loop.key))
        targets += loop.exits
    return targets


def _next_pass(run: Run, loop: PlanLoop, back: list[PlanEdge]) -> list[Opening]:
    heads = dict.fromkeys(edge.target for edge in back)
    reset = {name for head in heads for name in loop.resets[head]}
    reentered = [inner.key for inner in loop.inner if inner.body & reset]
    record = Looped([(edge.source, edge.target) for edge in back], sorted(reset), reentered)
    begin_pass(run, record)
    run.log.append(record)
    openings = []
    for head in heads:
        if not any(head != other and head in loop.resets[other] for other in heads):
            edges = [edge for edge in back if edge.target == head]
            run.open.add(head)
            openings.append((run.plan.nodes[head], _input(run, edges, len(edges))))
    return openings


def begin_pass(run: Run, record: Looped) -> None:
    """Clear the nodes that run again. Their outputs stay, for references to the previous pass."""
    for edge in record.edges:
        run.loops_taken[edge] = run.loops_taken.get(edge, 0) + 1
    for name in record.reset:
        del run.closed[name]
        run.turns[name] = run.turns.get(name, 0) + 1
    run.left.difference_update(record.reentered)
