"""`rigray export` and `rigray replay`: recorded runs as a case file, and that file run on a changed topology."""

import argparse
import re

import rigray
from rigray.cli.live import server_url
from rigray.cli.options import (
    Commands,
    add_command,
    add_store_options,
    open_store,
    parse_settings,
    print_json,
    printable,
    prints_to_stderr,
)
from rigray.errors import BadInput


def register(commands: Commands) -> None:
    parser = add_command(commands, "export", export)
    parser.add_argument("cases", metavar="CASES.jsonl", help="the file to write")
    parser.add_argument("runs", nargs="*", metavar="RUN", help="by default, the latest runs")
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--status", choices=["succeeded", "failed"], default="succeeded")
    parser.add_argument("--revision", type=int, metavar="N", help="by default, that of the latest run")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    add_store_options(parser)
    parser = add_command(commands, "replay", replay)
    parser.add_argument("cases", metavar="CASES.jsonl", help="a file that rigray export wrote")
    parser.add_argument("file", metavar="FILE", help="the topology")
    parser.add_argument("--node", help="a node to change first, with --code or --set")
    parser.add_argument("--code", metavar="MODULE:NAME", help="its new function or class")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="text, or JSON")
    parser.add_argument(
        "--margin",
        action="append",
        default=[],
        metavar="MEASURE=SHARE",
        help="how far tokens, cost or seconds may rise, such as tokens=0.2",
    )


def export(arguments: argparse.Namespace) -> None:
    """Write recorded runs to a case file, for rigray replay. Sensitive values are masked."""
    from rigray.replaying import export_cases

    if re.fullmatch("[0-9a-f]{23}", arguments.cases):
        raise BadInput(f"name the file to write before the runs: rigray export cases.jsonl {arguments.cases}")
    options = {name: getattr(arguments, name) for name in ("status", "revision", "limit", "overwrite")}
    url = server_url(arguments)
    with rigray.connect(url) if url else open_store(arguments, next(iter(arguments.runs), None)) as source:
        count = export_cases(source, arguments.cases, arguments.runs, **options)
    if arguments.json:
        print_json({"file": arguments.cases, "cases": count})
    else:
        print(f"wrote {count} case{'s' * (count != 1)} to {arguments.cases}")


def replay(arguments: argparse.Namespace) -> int:
    """Run a case file on a changed topology, and show the differences. Exit 1 on a regression.

    Nothing that has an effect runs: its recorded result stands in. Only changed model calls reach the model.
    """
    from rigray import replaying

    if bool(arguments.node) != bool(arguments.code or arguments.set):
        raise BadInput("--node names the node that --code or --set changes. Give both, or neither.")
    if arguments.file.endswith(".jsonl"):
        raise BadInput(f"name the case file before the topology: rigray replay {arguments.file} {arguments.cases}")
    with prints_to_stderr():  # what nodes print is not the report
        graph = rigray.load(arguments.file)
        if arguments.node:
            graph.swap(arguments.node, arguments.code, patch=parse_settings(arguments.set))
        report = replaying.replay(arguments.cases, graph, margins=parse_settings(arguments.margin))
    if arguments.json:
        print_json(report)
    else:
        print(printable(str(report)))
    return int(not report.ok)
