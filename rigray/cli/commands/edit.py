"""The commands that change a running deployment."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

import rigray
from rigray.cli.live import add_target_options, connect
from rigray.cli.options import (
    Command,
    Commands,
    add_command,
    add_optional,
    parse_settings,
    print_json,
    prints_to_stderr,
)
from rigray.errors import BadInput

if TYPE_CHECKING:
    from rigray.client.rollouts import Rollout
    from rigray.spec.reports import Applied


def register(commands: Commands) -> None:
    def edit(command: Command, *, node: bool = True, code: bool = False) -> argparse.ArgumentParser:
        parser = add_command(commands, command.__name__, command)
        if node:
            parser.add_argument("node")
        if code:
            add_optional(parser, "code", "MODULE:NAME", help="the node's new function or class")
            parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="text, or JSON")
        parser.add_argument("--reason", default="", help="why, for the history")
        add_target_options(parser)
        return parser

    parser = edit(apply, node=False)
    parser.add_argument("file")
    parser.add_argument("--dry-run", action="store_true", help="show the diff and the actors that it would replace")
    parser.add_argument("--force", action="store_true", help="even if it undoes a live edit or ends a canary")
    parser.add_argument("--expect-revision", type=int, metavar="N")
    parser = edit(swap, code=True)
    parser.add_argument("--withdraw", action="store_true", help="runs under way use the new version too")
    parser = edit(canary, code=True)
    parser.add_argument("--weight", type=float, help="a fixed share of runs; by default 0.1")
    parser.add_argument("--steps", metavar="0.05,0.25,0.5", help="rising shares, judged automatically")
    parser.add_argument("--score", metavar="MODULE:NAME", help="a function that gives an output a score from 0 to 1")
    parser.add_argument("--margin", action="append", default=[], metavar="MEASURE=VALUE", help="such as latency=1.0")
    parser.add_argument("--wait", action="store_true", help="wait for the verdict; exit 1 if it is aborted")
    parser = edit(shadow, code=True)
    parser.add_argument("--weight", type=float, default=1.0, help="the share of runs that it gets copies of")
    parser.add_argument("--score", metavar="MODULE:NAME")
    parser = edit(resize)
    parser.add_argument("--pool", type=int)
    parser.add_argument("--replicas", metavar="N|MIN-MAX")
    for command in (remove, promote, abort):
        edit(command)
    edit(rollback, node=False).add_argument("--to", type=int, metavar="N", help="by default, the revision before")


def _report(applied: Applied, arguments: argparse.Namespace) -> None:
    if arguments.json:
        print_json(applied)
        return
    dry_run = getattr(arguments, "dry_run", False)
    if applied.diff:
        print(applied.diff)
    for verb, nodes in (("start", applied.started), ("stop", applied.stopped)):
        if nodes:
            print(f"{f'would {verb}' if dry_run else f'{verb}s'} actors of: {', '.join(nodes)}")
    if dry_run or not applied.changed:
        print(f"nothing was changed; the revision is {applied.revision}")
    else:
        print(f"revision {applied.revision} is live")


def apply(arguments: argparse.Namespace) -> None:
    """Make a topology file the next revision of its running deployment."""
    with prints_to_stderr():
        graph = rigray.load(arguments.file)
        with connect(arguments, graph.id) as app:
            options = {name: getattr(arguments, name) for name in ("dry_run", "force", "expect_revision", "reason")}
            applied = app.apply(graph, **options)
    _report(applied, arguments)


def swap(arguments: argparse.Namespace) -> None:
    """Replace a node's code, or change its keys."""
    patch = parse_settings(arguments.set)
    with prints_to_stderr(), connect(arguments) as app:
        applied = app.swap(
            arguments.node, arguments.code, patch=patch, withdraw=arguments.withdraw, reason=arguments.reason
        )
    _report(applied, arguments)


def resize(arguments: argparse.Namespace) -> None:
    """Change a node's pool or replicas."""
    least, dash, most = (arguments.replicas or "").partition("-")
    limits = {"pool": arguments.pool, "replicas": {"min": least, "max": most} if dash else arguments.replicas}
    with connect(arguments) as app:
        given = {key: limit for key, limit in limits.items() if limit is not None}
        _report(app.resize(arguments.node, reason=arguments.reason, **given), arguments)


def remove(arguments: argparse.Namespace) -> None:
    """Take a node out, and join its neighbours."""
    with connect(arguments) as app:
        _report(app.remove(arguments.node, reason=arguments.reason), arguments)


def canary(arguments: argparse.Namespace) -> int:
    """Send a share of runs to a new version of a node."""
    try:
        steps = [float(step) for step in arguments.steps.split(",")] if arguments.steps else None
    except ValueError:
        raise BadInput(f'--steps takes shares such as 0.05,0.25,0.5, not "{arguments.steps}"') from None
    options = {"weight": arguments.weight, "steps": steps, "margins": parse_settings(arguments.margin)}
    with connect(arguments) as app:
        with prints_to_stderr():
            rollout = app.canary(arguments.node, arguments.code, **_candidate(arguments), **options)
        outcome = rollout.wait() if arguments.wait else None
        _show(rollout, arguments)
    return int(outcome == "aborted")


def shadow(arguments: argparse.Namespace) -> None:
    """Give a new version of a node copies of real inputs. `rigray rollout NODE` shows how it does."""
    with connect(arguments) as app:
        with prints_to_stderr():
            rollout = app.shadow(arguments.node, arguments.code, weight=arguments.weight, **_candidate(arguments))
        _show(rollout, arguments)


def _candidate(arguments: argparse.Namespace) -> dict[str, Any]:
    score = {"score": arguments.score} if arguments.score else {}
    return {"patch": parse_settings(arguments.set), "reason": arguments.reason, **score}


def _show(rollout: Rollout, arguments: argparse.Namespace) -> None:
    (print_json if arguments.json else print)(rollout.report())


def promote(arguments: argparse.Namespace) -> None:
    """Make a node's canary or shadow its only version."""
    with connect(arguments) as app:
        _report(app.promote(arguments.node, reason=arguments.reason), arguments)


def abort(arguments: argparse.Namespace) -> None:
    """End a node's canary or shadow."""
    with connect(arguments) as app:
        _report(app.abort(arguments.node, reason=arguments.reason), arguments)


def rollback(arguments: argparse.Namespace) -> None:
    """Append a revision like an earlier one. Repeating it goes further back."""
    with connect(arguments) as app:
        _report(app.rollback(arguments.to, reason=arguments.reason), arguments)
