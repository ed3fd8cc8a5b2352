"""Finds a run by its own id or its trace's, and prints it: steps, calls, cost, and what it waits for."""

from __future__ import annotations

import argparse
import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rigray.cli.options import one_line, open_store, print_table, printable, show_time, show_value, stores
from rigray.errors import NotFound
from rigray.spec.units import show_duration

if TYPE_CHECKING:
    from rigray.journal.history import AttemptInfo, CallInfo, RunDetail, StepInfo
    from rigray.journal.reader import JournalReader
    from rigray.journal.waits import Waiting

_MOST_WAITS = 20
_SAME_MOMENT_S = 1e-5
Row = tuple[object, ...]


@contextlib.contextmanager
def open_store_of(arguments: argparse.Namespace, name: str | None) -> Iterator[JournalReader]:
    """Open the store that has a run or a trace. Of several in one trace, it is the one whose run began first."""
    from rigray.journal.history import run_info
    from rigray.journal.reader import JournalReader

    began: dict[str, float] = {}
    for store in stores(arguments) if name else ():
        with contextlib.closing(JournalReader.open(store, arguments.name)) as journal, contextlib.suppress(NotFound):
            began[store] = run_info(journal, name or "").created
    if began:
        arguments = argparse.Namespace(store=min(began, key=began.__getitem__), name=arguments.name)
    with open_store(arguments, name) as journal:
        yield journal


def show_cost(cost: float) -> str:
    return "-" if not cost else f"{cost:,.2f}" if cost >= 1 else f"{cost:.6f}"


def print_run(detail: RunDetail, children: dict[str, RunDetail], waits: list[Waiting]) -> None:
    """Print a run, with the steps of its `children` under the calls that started them."""
    run = detail.run
    took = f", took {show_duration(run.ended - run.created)}" if run.ended else ""
    print(f"run {run.id}: {run.status}, revision {run.revision}, started {show_time(run.created)}{took}")
    for label, text in (("trace", detail.trace), ("child of", run.parent), ("forked from", run.forked_from)):
        if text:
            print(f"{label}: {text}")
    print(f"input: {show_value(detail.input, 200)}\n")
    rows = list(_rows(detail, children, run.created, ""))
    print_table(["STEP", "STATUS", "VERSION", "AT", "TOOK", "TRIES", "TOKENS", "COST", "RESULT"], rows)
    print()
    calls = [call for each in (detail, *children.values()) for step in each.steps for call in step.calls]
    tokens, cost = _spent(calls)
    if tokens or cost:
        print(f"used: {tokens:,} tokens" + (f", cost {show_cost(cost)}" if cost else ""))
    for warning in detail.warnings:
        print(f"warning: {printable(warning)}")
    for wait in waits[:_MOST_WAITS]:
        until = f" in {show_duration(max(wait.until - time.time(), 0))}" if wait.until else ""
        where = f"step {wait.step} waits for " if wait.step else ""
        print(f"waiting: {where}{one_line(wait.reason, 300)}{until and f' (at most, this ends{until})'}")
    if len(waits) > _MOST_WAITS:
        print("waiting: and more steps")
    if run.error:
        print(printable(f"{run.error}\n\n{run.error.traceback or ''}".rstrip()))
    elif run.status == "succeeded":
        print(f"output: {show_value(detail.output, 200)}")


def _spent(calls: list[CallInfo]) -> tuple[int, float]:
    used = [call.usage for call in calls if call.usage]
    return sum(usage.tokens for usage in used), sum(usage.cost for usage in used)


def _rows(detail: RunDetail, children: dict[str, RunDetail], began: float, indent: str) -> Iterator[Row]:
    for step in detail.steps:
        yield _step_row(step, began, indent)
        tries = [attempt for attempt in step.attempts[:-1] if attempt.error]
        for call in step.calls:
            while tries and tries[0].started + tries[0].elapsed_s < call.time + call.elapsed_s - _SAME_MOMENT_S:
                yield _try_row(tries.pop(0), began, indent)
            yield _call_row(call, began, indent)
            if child := children.get(call.target):
                yield from _rows(child, children, began, f"{indent}    ")
        yield from (_try_row(attempt, began, indent) for attempt in tries)


def _try_row(attempt: AttemptInfo, began: float, indent: str) -> Row:
    times = show_duration(attempt.started - began), show_duration(attempt.elapsed_s)
    message = one_line(attempt.error.message, 60) if attempt.error else ""
    return f"{indent}  try {attempt.number}", "failed", attempt.version, *times, "", "", "", message


def _step_row(step: StepInfo, began: float, indent: str) -> Row:
    attempts = step.attempts
    at = show_duration(attempts[0].started - began if attempts else None)
    took = show_duration(sum(attempt.elapsed_s for attempt in attempts) if attempts else None)
    if step.status in ("succeeded", "substituted", "reused"):
        result = show_value(step.output)
    else:
        result = one_line(step.error.message, 60) if step.error else ""
    tokens, cost = _spent(step.calls)
    used = tokens or "-", show_cost(cost)
    return indent + step.key, step.status, step.version or "-", at, took, len(attempts), *used, result


def _call_row(call: CallInfo, began: float, indent: str) -> Row:
    status = "open" if call.is_open else call.error.code if call.error else "ok"
    name = call.kind if call.target == call.kind else f"{call.kind} {call.target}"
    if call.error:
        result = one_line(call.error.message, 60)
    elif call.kind == "transition":
        status, name, result = "", call.target, one_line(f"{call.output['event']} {call.output['reason'] or ''}", 60)
    elif call.kind == "model" and isinstance(call.output, dict):
        asked = [str(each.get("name")) for each in call.output.get("tool_calls") or ()]
        result = f"calls {one_line(', '.join(asked), 54)}" if asked else show_value(call.output.get("text"))
    else:
        result = "" if call.is_open else show_value(call.output)
    tokens, cost = _spent([call])
    took = "" if call.kind == "transition" or call.is_open else show_duration(call.elapsed_s)
    used = (tokens, show_cost(cost)) if call.usage else ("", "")
    at = show_duration(max(call.time - began, 0))
    return f"{indent}  {one_line(name, 50)}", one_line(status, 30), "", at, took, "", *used, result
