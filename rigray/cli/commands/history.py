"""`rigray runs` and `rigray show`: reading a store, whether or not its deployment is running."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import rigray
from rigray.cli.live import server_url
from rigray.cli.options import (
    Commands,
    add_command,
    add_store_options,
    open_store,
    print_json,
    print_table,
    show_duration,
    show_time,
    show_value,
)

if TYPE_CHECKING:
    from rigray.journal.history import StepInfo


def register(commands: Commands) -> None:
    parser = add_command(commands, "runs", runs)
    parser.add_argument("--status", help="queued, running, parked, succeeded, failed or cancelled")
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("--before", metavar="RUN", help="the last run of the page before")
    add_store_options(parser)
    parser = add_command(commands, "show", show)
    parser.add_argument("run", metavar="RUN")
    add_store_options(parser)


def runs(arguments: argparse.Namespace) -> None:
    """List runs, newest first."""
    from rigray.journal.history import list_runs

    if url := server_url(arguments):
        with rigray.connect(url) as app:
            found = app.runs(arguments.status, limit=arguments.limit, before=arguments.before)
    else:
        with open_store(arguments, arguments.before) as journal:
            found = list_runs(journal, arguments.status, arguments.limit, arguments.before)
    if arguments.json:
        print_json(found)
        return
    rows = [
        (
            run.id,
            run.status,
            run.revision,
            show_time(run.created),
            show_duration(run.ended and run.ended - run.created),
            show_value(str(run.error), 80)[1:].removesuffix('"').replace('\\"', '"') if run.error else "",
        )
        for run in found
    ]
    print_table(["RUN", "STATUS", "REVISION", "STARTED", "TOOK", "ERROR"], rows)


def show(arguments: argparse.Namespace) -> None:
    """Print one run: its steps in order, and its output, its error or what it waits for."""
    from rigray.journal.history import run_detail

    questions: Sequence[Any]
    if url := server_url(arguments):
        with rigray.connect(url) as app:
            detail, questions = app.get_run(arguments.run).detail(), app.pending(arguments.run)
    else:
        with open_store(arguments, arguments.run) as journal:
            detail, questions = run_detail(journal, arguments.run), journal.questions("root = ?", [arguments.run])
    if arguments.json:
        print_json(detail)
        return
    run = detail.run
    print(f"run {run.id}: {run.status}, revision {run.revision}, started {show_time(run.created)}")
    print(f"input: {show_value(detail.input, 200)}\n")
    print_table(
        ["STEP", "STATUS", "VERSION", "AT", "TOOK", "TRIES", "RESULT"],
        [_row(step, run.created) for step in detail.steps],
    )
    print()
    for warning in detail.warnings:
        print(f"warning: {warning}")
    for question in questions:
        print(f'waiting: {question.kind} {question.id} from node "{question.node}": {show_value(question.prompt, 200)}')
    if run.error:
        print(f"{run.error}\n\n{run.error.traceback or ''}".rstrip())
    elif run.status == "succeeded":
        print(f"output: {show_value(detail.output, 200)}")


def _row(step: StepInfo, created: float) -> tuple[object, ...]:
    attempts = step.attempts
    at = show_duration(attempts[0].started - created if attempts else None)
    took = show_duration(sum(attempt.elapsed_s for attempt in attempts) if attempts else None)
    if step.status in ("succeeded", "substituted"):
        result = show_value(step.output)
    else:
        result = show_value(step.error.message) if step.error else ""
    return step.key, step.status, step.version or "-", at, took, len(attempts), result
