"""Starts a run with another's results: it takes the same way through the graph, as far as the nodes that run again."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from rigray.core import flow
from rigray.core import records as r
from rigray.core.catalog import Catalog
from rigray.core.state import Fan, Run
from rigray.errors import BadInput, NotFound, StepError, suggest
from rigray.spec.messages import CHILD, ONCE
from rigray.spec.plan import Plan, PlanNode
from rigray.spec.revision import END, START
from rigray.spec.values import Value, join_list, split_list


@dataclass
class _Activation:
    """What a node did in one pass of the earlier run."""

    opened: r.Opened
    results: dict[str, Value] = field(default_factory=dict)
    """By step: its own or, with `for_each`, those of its items."""
    taken: tuple[str, ...] = ()
    ended: float = float("inf")
    """Its place among the records, which decides a `join: any` as it was decided then."""
    acted: set[str] = field(default_factory=set)
    """Its unfinished steps that have begun a `once` call or a child run."""


class Fork:
    """An earlier run's results, and the nodes or steps from which the new run goes its own way."""

    def __init__(self, source: str, records: Iterable[r.AnyRecord], again: Collection[str]) -> None:
        self.history: Value | None = None
        self._source = source
        self._again = set(again)
        self._past: dict[str, _Activation] = {}
        turns: dict[str, int] = {}

        def key(node: str) -> str:
            return f"{node}@{turns[node]}" if node in turns else node

        for place, record in enumerate(records):
            match record:
                case r.Begun():
                    self.history = record.history
                case r.Looped():
                    turns.update({node: turns.get(node, 0) + 1 for node in record.reset})
                case r.Opened():
                    self._past[key(record.node)] = _Activation(record)
                case r.Closed() if past := self._past.get(key(record.node)):
                    past.taken, past.ended = record.taken, place
                case r.Attempted(failure=None) | r.Substituted() if past := self._owner(record.step):
                    if "/" not in record.step:
                        past.results[record.step] = record.value
                        past.acted.discard(record.step)
                case r.Called() if record.kind in (ONCE, CHILD) and (past := self._owner(record.step)):
                    past.acted.add(record.step.partition("/")[0])

    def _owner(self, step: str) -> _Activation | None:
        return self._past.get(re.split(r"[\[/]", step)[0])

    def lay_out(self, run: Run, catalog: Catalog) -> list[flow.Opening]:
        """Put the reused results on a new run's record, and return the nodes to open. Raises `BadInput`."""
        self._check_names(run.plan)
        run.history = self.history or run.history
        run.log += [r.Begun(self.history)] if self.history else []
        to_open: list[flow.Opening] = []
        try:
            ready = self._close_start(run)
            while ready:
                ready.sort(key=lambda opening: past.ended if (past := self._of(run, opening[0])) else 0, reverse=True)
                node, value = ready.pop()
                if (past := self._reusable(run, node, value, catalog)) is None:
                    to_open.append((node, value))
                elif (output := self._reuse(run, node, past, catalog)) is not None:
                    route = next((target for target in past.taken if target in node.routes), None)
                    ready += flow.close_node(run, node, output, route)
        except StepError as error:
            raise BadInput(f"the results of run {self._source} do not get as far as that: {error}") from None
        self._check_reached(run, [node for node, _ in to_open])
        return to_open

    def _close_start(self, run: Run) -> list[flow.Opening]:
        if (entry := run.header.entry) is None:
            return flow.close_node(run, run.plan.start, run.header.input)
        if entry not in run.plan.nodes:
            raise BadInput(f'run {self._source} started at node "{entry}", which is gone')
        run.open.add(entry)
        flow.close_node(run, run.plan.start, run.header.input, taken=())
        return [(run.plan.nodes[entry], run.header.input)]

    def _of(self, run: Run, node: PlanNode) -> _Activation | None:
        return self._past.get(run.step_key(node.id))

    def _is_asked(self, run: Run, node: PlanNode) -> bool:
        return node.id in self._again or run.step_key(node.id) in self._again

    def _reusable(self, run: Run, node: PlanNode, value: Value, catalog: Catalog) -> _Activation | None:
        past = self._of(run, node)
        if past is None or self._is_asked(run, node):
            return None
        if node.join_any and not past.opened.each and past.opened.value != value:  # another branch has won
            return None
        if past.opened.each != bool(catalog.choose(run, node).version.for_each):
            raise BadInput(f'the for_each of node "{node.id}" has changed. Fork from that node.')
        if past.acted:
            raise BadInput(
                f'step "{min(past.acted)}" did not finish, and may have had an effect that a fork would repeat. '
                f'If that is what you want, fork from "{node.id}" too.'
            )
        return past if past.results or past.opened.each else None

    def _reuse(self, run: Run, node: PlanNode, past: _Activation, catalog: Catalog) -> Value | None:
        """Return the node's output, or None if some of its items have still to run."""
        key, lane = run.step_key(node.id), catalog.choose(run, node)
        run.log.append(r.Opened(node.id, lane.id, past.opened.value, past.opened.each))
        run.log += [r.Substituted(step, value, self._source) for step, value in past.results.items()]
        if not past.opened.each:
            return past.results[key]
        fan = Fan(key, node, lane, split_list(past.opened.value) or [])
        fan.results = [past.results.get(f"{key}[{index}]") for index in range(len(fan.items))]
        fan.missing = fan.results.count(None)
        if not fan.missing:
            return join_list(filter(None, fan.results))
        run.fans[key] = fan
        return None

    def _check_names(self, plan: Plan) -> None:
        known = plan.nodes.keys() - {START, END}
        if not self._again:
            raise BadInput("name the node from which the fork runs again")
        for name in sorted(self._again):
            id = name.partition("@")[0]
            if id not in known:
                raise NotFound(f'there is no node "{id}" in the revision that the fork is on.{suggest(id, known)}')
            if not plan.nodes[id].incoming:
                callers = [f'"{node.id}"' for node in plan.nodes.values() if id in node.calls]
                remedy = f"Fork from {' or '.join(callers) or 'the node that it serves'}."
                raise BadInput(f'node "{id}" runs only for another node. {remedy}')

    def _check_reached(self, run: Run, to_open: list[PlanNode]) -> None:
        asked = [node for node in to_open if self._is_asked(run, node)]
        following = _following(asked)
        for name in sorted(self._again):
            if name.partition("@")[0] not in following:
                first = f' It had not got past "{min(run.open)}".' if run.open else ""
                raise BadInput(f'run {self._source} did not reach "{name}", so it cannot be forked there.{first}')
        for key, past in self._past.items():
            node = past.opened.node
            is_lost = node in run.plan.nodes and node not in following and key == run.step_key(node)
            if is_lost and past.results and node not in run.closed and key not in run.fans:
                raise BadInput(
                    f'the graph before node "{node}" has changed, so its result cannot be reused. '
                    "Fork from the first node that is new."
                )


def _following(nodes: list[PlanNode]) -> set[str]:
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()).id not in found:
            found.add(node.id)
            pending += node.successors
            pending += [exit for loop in node.loops for exit in loop.exits]
    return found
