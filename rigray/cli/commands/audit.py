"""`rigray audit`: filtering the audit trail and ranking costs, whether or not the deployment is running."""

from __future__ import annotations

import argparse
import contextlib
from typing import TYPE_CHECKING, Any

import rigray
from rigray.cli.live import server_url
from rigray.cli.options import (
    Commands,
    add_command,
    add_store_options,
    one_line,
    print_json,
    print_table,
    show_time,
    stores,
)
from rigray.cli.timeline import open_store_of, show_cost
from rigray.errors import BadInput
from rigray.spec.units import show_duration

if TYPE_CHECKING:
    from rigray.journal.audit import AuditEntry, Spending

_FILTERS = {
    "kind": "model, tool, once, memory, deployment, refusal, answer or edit",
    "run": "a run's id, or its trace's",
    "node": "the node that called or asked",
    "target": "the name of a model or a tool",
    "who": "a node, or a person such as kim@laptop",
    "outcome": "ok, failed, or an error's code",
    "since": "an age such as 2h, or a time such as 2030-01-31T09:30",
    "until": "the same",
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "audit", audit)
    parser.add_argument("--by", choices=["node", "tool", "model", "topology"], help="rank costs instead")
    for name, meaning in _FILTERS.items():
        parser.add_argument(f"--{name}", help=meaning)
    parser.add_argument("--limit", type=int, default=50)
    parser.add_argument("--before", metavar="ID", type=int, help="the last entry of the page before")
    add_store_options(parser)


def audit(arguments: argparse.Namespace) -> None:
    """List model calls, tool calls, refusals, answers and edits, or rank what they cost."""
    wanted = {name: getattr(arguments, name) for name in _FILTERS}
    if arguments.by:
        if arguments.limit < 1:
            raise BadInput(f"the limit must be 1 or more, not {arguments.limit}")
        ranking = _costs(arguments, wanted)[: arguments.limit]
        print_json(ranking) if arguments.json else _print_costs(arguments.by, ranking)
    else:
        found = _entries(arguments, wanted)
        print_json(found) if arguments.json else _print_entries(found)


def _entries(arguments: argparse.Namespace, wanted: dict[str, Any]) -> list[AuditEntry]:
    from rigray.journal.audit import AuditFilter, entries
    from rigray.journal.turns import at_once

    if url := server_url(arguments):
        with rigray.connect(url) as app:
            return app.audit(limit=arguments.limit, before=arguments.before, **wanted)
    with open_store_of(arguments, arguments.run) as journal:
        return at_once(entries(journal, AuditFilter(**wanted), arguments.limit, arguments.before))


def _costs(arguments: argparse.Namespace, wanted: dict[str, Any]) -> list[Spending]:
    """Topologies are ranked over all the folder's stores."""
    from rigray.journal.audit import AuditFilter, costs, ranked
    from rigray.journal.reader import JournalReader
    from rigray.journal.turns import at_once

    if url := server_url(arguments):
        with rigray.connect(url) as app:
            return app.costs(arguments.by, **wanted)
    if arguments.by != "topology" or arguments.run:
        with open_store_of(arguments, arguments.run) as journal:
            return at_once(costs(journal, arguments.by, AuditFilter(**wanted)))
    parts = []
    for store in stores(arguments):
        with contextlib.closing(JournalReader.open(store, arguments.name)) as journal:
            parts += at_once(costs(journal, arguments.by, AuditFilter(**wanted)))
    return ranked(parts)


def _print_entries(found: list[AuditEntry]) -> None:
    rows = [
        (
            entry.id,
            show_time(entry.time),
            entry.kind,
            one_line(entry.who, 50),
            one_line(entry.target, 40),
            one_line(entry.outcome, 30),
            show_duration(entry.elapsed_s or None),
            entry.tokens or "-",
            show_cost(entry.cost),
            entry.run or "-",
            one_line(entry.detail, 60),
        )
        for entry in found
    ]
    print_table(["ID", "TIME", "KIND", "WHO", "TARGET", "OUTCOME", "TOOK", "TOKENS", "COST", "RUN", "DETAIL"], rows)


def _print_costs(by: str, ranking: list[Spending]) -> None:
    total = sum(each.cost for each in ranking)
    rows = [
        (
            each.name,
            each.calls,
            each.errors,
            f"{each.tokens:,}",
            show_cost(each.cost),
            f"{each.cost / total:.0%}" if total else "-",
            show_duration(each.elapsed_s),
        )
        for each in ranking
    ]
    print_table([by.upper(), "CALLS", "ERRORS", "TOKENS", "COST", "SHARE", "TOOK"], rows)
