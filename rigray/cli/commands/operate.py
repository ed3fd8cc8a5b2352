"""The commands that watch a running deployment, act on its runs, and stop it."""

from __future__ import annotations

import argparse
import sys
import textwrap
import time
from typing import TYPE_CHECKING

import msgspec

from rigray.cli.live import add_target_options, connect
from rigray.cli.options import Command, Commands, add_command, print_json, print_table, show_time
from rigray.spec.units import show_duration

if TYPE_CHECKING:
    from rigray.spec.reports import Status

_CLEAR = "\x1b[H\x1b[2J"


def register(commands: Commands) -> None:
    def add(command: Command) -> argparse.ArgumentParser:
        parser = add_command(commands, command.__name__, command)
        add_target_options(parser)
        return parser

    add(status).add_argument("--watch", action="store_true", help="print it again every second")
    add(history).add_argument("--limit", type=int, default=20)
    add(rollout).add_argument("node")
    add(cancel).add_argument("runs", nargs="+", metavar="RUN")
    add(move).add_argument("runs", nargs="*", metavar="RUN", help="by default, all that are paused")
    add(shutdown).add_argument("--drain", type=float, default=10.0, metavar="SECONDS", help="time for running steps")


def status(arguments: argparse.Namespace) -> None:
    """Show each node's and version's load, errors and latency."""
    with connect(arguments) as app:
        while arguments.watch:
            snapshot = app.status()
            if arguments.json:
                print(msgspec.json.encode(snapshot).decode())
            else:
                print(_CLEAR if sys.stdout.isatty() else "\n", end="")
                _print_status(snapshot)
            sys.stdout.flush()
            time.sleep(1)
        (print_json if arguments.json else _print_status)(app.status())


def _print_status(status: Status) -> None:
    print(f"{status.name}: revision {status.revision}, {status.active_runs} runs active, {status.held_runs} held back")
    rows, problems = [], []
    for name, node in status.nodes.items():
        for index, v in enumerate(node.versions):
            shared = (name, node.pool, node.queued) if index == 0 else ("", "", "")
            role = f"{v.role} {v.weight:.0%}" if 0 < v.weight < 1 else v.role
            latency = (show_duration(v.p50_s), show_duration(v.p99_s))
            rows.append(
                (*shared, v.version, role, len(v.actors), v.running, v.steps, f"{v.rate:,.1f}/s", v.errors, *latency)
            )
            problems += [v.problem] if v.problem else []
    print_table(
        ["NODE", "POOL", "QUEUED", "VERSION", "ROLE", "ACTORS", "RUNNING", "STEPS", "RATE", "ERRORS", "P50", "P99"],
        rows,
    )
    for problem in problems:
        print(f"\n{problem}")


def history(arguments: argparse.Namespace) -> None:
    """List revisions, newest first: who, when, why, and the diff."""
    with connect(arguments) as app:
        entries = app.history(arguments.limit)
    if arguments.json:
        print_json(entries)
        return
    for entry in entries:
        print(f"revision {entry.revision}  {show_time(entry.time)}  {entry.author}  {entry.summary or entry.kind}")
        for text in filter(None, (entry.reason, entry.diff)):
            print(textwrap.indent(text, "    "))


def rollout(arguments: argparse.Namespace) -> None:
    """Compare a node's latest canary or shadow with its stable version."""
    with connect(arguments) as app:
        (print_json if arguments.json else print)(app.rollout(arguments.node).report())


def cancel(arguments: argparse.Namespace) -> None:
    """Cancel runs."""
    with connect(arguments) as app:
        runs = [app.get_run(run_id) for run_id in arguments.runs]
        cancelled = {run.id: run.cancel() for run in runs}
    if arguments.json:
        print_json(cancelled)
        return
    for run_id, was_cancelled in cancelled.items():
        print(f"{run_id} {'is cancelled' if was_cancelled else 'had already ended'}")


def move(arguments: argparse.Namespace) -> int:
    """Have paused runs go on under the current revision, where what they have done still fits it."""
    with connect(arguments) as app:
        outcome = app.move(*arguments.runs)
    if arguments.json:
        print_json(outcome)
    else:
        print(f"moved {len(outcome.moved)}")
        for run_id, why in outcome.refused.items():
            print(f"{run_id} stays: {why}")
    return int(bool(outcome.refused))


def shutdown(arguments: argparse.Namespace) -> None:
    """Stop a deployment. Its unfinished runs resume at the next deploy."""
    app = connect(arguments)
    app.shutdown(drain=arguments.drain)
    if arguments.json:
        print_json({"name": app.name, "running": False})
    else:
        print(f"{app.name} is shut down")
