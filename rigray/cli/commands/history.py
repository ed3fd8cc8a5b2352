"""`rigray runs` and `rigray show`: reading a store, whether or not its deployment is running."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import rigray
from rigray.cli.live import add_target_options, connect, is_elsewhere
from rigray.cli.options import (
    Commands,
    add_command,
    one_line,
    open_store,
    print_json,
    print_table,
    show_time,
)
from rigray.cli.timeline import open_store_of, print_run
from rigray.errors import NotFound, Unavailable
from rigray.spec.units import show_duration

if TYPE_CHECKING:
    from rigray.journal.history import RunDetail
    from rigray.journal.reader import JournalReader
    from rigray.journal.waits import Waiting


def register(commands: Commands) -> None:
    parser = add_command(commands, "runs", runs)
    parser.add_argument("--status", help="queued, running, parked, succeeded, failed or cancelled")
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("--before", metavar="RUN", help="the last run of the page before")
    _add_source_options(parser)
    parser = add_command(commands, "show", show)
    parser.add_argument("run", metavar="RUN", help="a run's id, or its trace's")
    _add_source_options(parser)


def _add_source_options(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    parser.add_argument("--store", help="its store, if that is not the default one under .rigray/")


def runs(arguments: argparse.Namespace) -> None:
    """List runs, newest first."""
    from rigray.journal.history import list_runs

    if is_elsewhere(arguments):
        with connect(arguments) as app:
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
            one_line(str(run.error), 80) if run.error else "",
        )
        for run in found
    ]
    print_table(["RUN", "STATUS", "REVISION", "STARTED", "TOOK", "ERROR"], rows)


def show(arguments: argparse.Namespace) -> None:
    """Print one run: its steps and calls in order, what they cost, and its output, its error or what it waits for."""
    from rigray.journal.history import run_detail, runs_of_trace

    others: list[str] = []
    if is_elsewhere(arguments):
        with connect(arguments) as app:
            detail = app.get_run(arguments.run).detail()
            children = _children(detail, lambda id: app.get_run(id).detail())
            waits = [] if detail.run.ended else app.waiting(detail.run.id)
    else:
        with open_store_of(arguments, arguments.run) as journal:
            detail = run_detail(journal, arguments.run)
            children = _children(detail, lambda id: run_detail(journal, id))
            waits = [] if detail.run.ended else _waits(journal, detail.run.id)
            others = runs_of_trace(journal, arguments.run)[1:]
    if arguments.json:
        print_json({**vars(detail), "waiting": waits})
        return
    print_run(detail, children, waits)
    if others:
        print(f"also in this trace: {', '.join(others)}")


def _children(detail: RunDetail, read: Callable[[str], RunDetail]) -> dict[str, RunDetail]:
    found = {}
    for id in {call.target: None for step in detail.steps for call in step.calls if call.kind == "child"}:
        found[id] = child = read(id)
        found |= _children(child, read)
    return found


def _waits(journal: JournalReader, run_id: str) -> list[Waiting]:
    """Only a scheduler knows about slots, locks and rates, so ask it if it is running."""
    from rigray.journal.waits import Waiting, stored_waits, unfinished

    with contextlib.suppress(NotFound, Unavailable), rigray.connect(journal.deployment_name()) as app:
        return app.waiting(run_id)
    runs = unfinished(journal, run_id)
    waits = [wait for run in runs for wait in stored_waits(journal, run)]
    if any(run.status == "running" for run in runs):
        reason = "its deployment is not running from this folder. Deploy it to resume, or give its server's --url"
        waits.append(Waiting(run_id, "", "deployment", reason))
    return waits
