"""Rebuilds a run's state from its records. It loads the decisions that were made, and makes none."""

from collections.abc import Iterable

from rigray.core import records as r
from rigray.core.catalog import Catalog
from rigray.core.flow import begin_pass
from rigray.core.state import BLOCKED, CODE, RESTORED, Fan, Run, Step
from rigray.spec.messages import ONCE, SPOKE, Recorded
from rigray.spec.revision import START
from rigray.spec.values import NULL, Value, join_list, split_list


def restore(run: Run, records: Iterable[r.AnyRecord], catalog: Catalog) -> None:
    run.outputs[START] = run.header.input
    for record in records:
        apply(run, record, catalog)


def find_step(run: Run, key: str, now: float = 0.0) -> Step | None:
    """Find an unfinished step. That of a `for_each` item is made here if it has left no record yet."""
    if step := run.steps.get(key):
        return step
    if key in run.to_undo:
        return run.steps.setdefault(key, run.to_undo.pop(key))
    name, _, index = key.partition("[")
    fan = run.fans.get(name)
    if not key.endswith("]") or "/" in key or fan is None or fan.results[int(index[:-1])] is not None:
        return None
    step = fan.step(run, int(index[:-1]), now)
    step.state = RESTORED
    return step


def apply(run: Run, record: r.AnyRecord, catalog: Catalog) -> None:
    match record:
        case r.Opened():
            _open(run, record, catalog)
        case r.Closed():
            run.open.discard(record.node)
            run.closed[record.node] = record.taken
            if record.skipped:
                run.outputs[record.node] = NULL
        case r.Looped():
            begin_pass(run, record)
        case r.LoopLeft():
            run.left.add(record.loop)
        case r.Ending():
            run.ending = record.failure
        case r.Reopened():
            _reopen(run)
        case r.Begun():
            run.history = record.history
        case r.Spent():
            if run.account and run.account.root is run:
                run.account.add(record)
        case r.Undo():
            _plan_undo(run, record, catalog)
        case r.Moved():
            holders: list[Step | Fan] = [*run.steps.values(), *run.fans.values()]
            for holder in holders:
                holder.lane = catalog.lanes[holder.node.version]
        case r.Warned() | r.Emitted():
            pass
        case _:
            if step := find_step(run, record.step) or run.last_attempts.get(record.step):
                _apply_to_step(step, record, catalog)


def _open(run: Run, record: r.Opened, catalog: Catalog) -> None:
    node, lane, key = run.plan.nodes[record.node], catalog.lanes[record.version], run.step_key(record.node)
    run.open.add(node.id)
    if not record.each:
        run.steps[key] = Step(run, key, node, lane, record.value, 0.0)
        run.steps[key].state = RESTORED
    elif items := split_list(record.value):
        run.fans[key] = Fan(key, node, lane, items)
    else:
        run.outputs[node.id] = b"[]"


def _plan_undo(run: Run, record: r.Undo, catalog: Catalog) -> None:
    if run.undoing is None:
        run.undoing, run.ending = run.ending, None
        run.steps, run.fans = {}, {}
    step = Step(run, record.step, run.plan.nodes[record.node], catalog.lanes[record.version], record.value, 0.0)
    step.state = RESTORED
    run.to_undo[step.key] = step


def _apply_to_step(
    step: Step, record: r.Attempted | r.Substituted | r.Requeued | r.Called | r.Returned, catalog: Catalog
) -> None:
    match record:
        case r.Attempted(failure=None):
            if catalog.lanes[record.version].version.compensate and step.run.undoing is None:
                step.given, step.lane = record.input, catalog.lanes[record.version]
                step.run.compensable.append((step, record.value))
            _finish(step, record.value)
        case r.Substituted():
            _finish(step, record.value)
        case r.Attempted():
            step.attempt = record.attempt
        case r.Requeued():
            if record.node != step.node.id:
                _abandon(step)
                step.node, step.recorded, step.calls = step.run.plan.nodes[record.node], None, None
            step.lane, step.attempt = catalog.lanes[record.version], record.attempt
            step.failures, step.deaths, step.due = record.failures, record.deaths, record.due
            step.state = BLOCKED if record.blocked else RESTORED
            if record.fresh:
                step.forget_failed_calls(only_transient=record.only_transient)
        case r.Called():
            step.begin_call(record)
            if record.kind == SPOKE:
                step.add_spoke(record, catalog.lanes[record.version]).state = RESTORED
        case r.Returned():
            began = step.calls.get(record.call) if step.calls else None
            once = began is not None and began.kind == ONCE
            step.end_call(record.call, Recorded(record.value, record.failure, once) if record.replay else None)
            if record.kind == SPOKE and (spoke := step.spoke(record.call)):
                _set_aside(spoke)
            if not step.open_calls(ONCE, CODE):
                step.state = RESTORED


def _finish(step: Step, value: Value) -> None:
    run, fan = step.run, step.fan
    was_called_off = step.key not in run.steps
    del (run.last_attempts if was_called_off else run.steps)[step.key]
    _abandon(step)
    if fan is not None:
        fan.results[step.index] = value
        fan.missing -= 1
        fan.live -= 1
        if not fan.missing:
            del run.fans[fan.key]
            run.outputs[fan.node.id] = join_list(result or NULL for result in fan.results)
    elif step.caller is None:
        if run.undoing is None:
            run.outputs[step.owner.id] = value
    elif was_called_off or run.ending:
        step.keep_late_result(value)


def _set_aside(spoke: Step) -> None:
    spoke.run.last_attempts[spoke.key] = spoke.run.steps.pop(spoke.key)
    _abandon(spoke)


def _abandon(step: Step) -> None:
    for call in step.open_calls(SPOKE):
        if spoke := step.spoke(call.call):
            _set_aside(spoke)
    step.calls = {call.call: call for call in step.open_calls(ONCE)}


def _reopen(run: Run) -> None:
    run.ending = None
    for step in [step for step in run.steps.values() if step.caller is None]:
        _abandon(step)
        step.forget_failed_calls()
        step.attempt += 1
        step.failures = step.deaths = 0
        step.state, step.due = RESTORED, 0.0
