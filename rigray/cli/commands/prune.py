"""`rigray prune`: deletes old runs and events."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from rigray.cli.live import add_target_options, connect_if_running
from rigray.cli.options import Commands, add_command, open_store, print_json, stores
from rigray.errors import AlreadyOwned, BadInput

if TYPE_CHECKING:
    from rigray.spec.retention import Pruned

_WHY = {
    "key": "for an idempotency key; --keys-older-than forgets keys",
    "session": "for a session that has a later turn",
    "fork": "for a fork",
    "dead_letter": "for a dead letter; see rigray dlq",
    "event": "for an event that is not yet confirmed or delivered",
    "rollout": "for the report of a canary or a shadow",
    "unfinished": "for a child run that has not ended",
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "prune", prune)
    parser.add_argument("--older-than", required=True, metavar="AGE", help="such as 30d or 12h, since a run ended")
    parser.add_argument("--keys-older-than", metavar="AGE", help="forget idempotency keys too; by default they stay")
    parser.add_argument("--dry-run", action="store_true", help="count, and delete nothing")
    add_target_options(parser)
    parser.add_argument("--store", help="the store of a deployment that is not running")


def prune(arguments: argparse.Namespace) -> None:
    """Delete the runs and events that ended long ago, and that nothing needs.

    It asks the deployment or, if that is not running, works on its store.
    """
    report = _pruned(arguments)
    if arguments.json:
        print_json(report)
        return
    print(
        f"{'would delete' if report.dry_run else 'deleted'} runs: {report.runs:,}, child runs: {report.child_runs:,}, "
        f"audit entries: {report.audit_entries:,}, events: {report.events:,}"
    )
    for need, count in sorted(report.spared.items()):
        print(f"spared {count:,} run{'s' * (count > 1)} {_WHY[need]}")


def _pruned(arguments: argparse.Namespace) -> Pruned:
    from rigray.client.pruning import prune_store
    from rigray.spec.retention import parse_ages

    ages = parse_ages(arguments.older_than, arguments.keys_older_than)
    if app := connect_if_running(arguments):
        with app:
            return app.prune(arguments.older_than, keys_older_than=arguments.keys_older_than, dry_run=arguments.dry_run)
    with open_store(arguments) as journal:
        name = journal.deployment_name()
    try:
        return prune_store(stores(arguments)[0], name, *ages, dry_run=arguments.dry_run)
    except AlreadyOwned:
        raise BadInput(
            f'"{name}" is running, so it has to do the pruning: give its --name or --url and no --store, '
            "or call app.prune() in its process"
        ) from None
