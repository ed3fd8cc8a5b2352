"""`rigray tool`: listing a topology's tools, trying one alone, and comparing contracts."""

import argparse
import contextlib
import sys
from typing import Any

from rigray.cli.inputs import read_input
from rigray.cli.options import Commands, add_command, print_json, print_table, show_value


def register(commands: Commands) -> None:
    """Declare `rigray tool` and its commands."""
    parent = commands.add_parser("tool", help="List a topology's tools, call one alone, or compare their contracts.")
    actions = parent.add_subparsers(title="commands", metavar="COMMAND", required=True)
    add_command(actions, "list", list_tools).add_argument("file", help="a YAML or JSON topology")
    parser = add_command(actions, "call", call, json=False)
    parser.add_argument("file", help="a YAML or JSON topology")
    parser.add_argument("tool", help="the tool's name")
    parser.add_argument("--input", metavar="JSON", default="{}", help="its arguments; @FILE reads a file")
    parser.add_argument("--approve", action="store_true", help="approve the call, if its contract asks for that")
    parser = add_command(actions, "diff", diff)
    parser.add_argument("old", help="a topology, or what `rigray tool list --json` printed for one")
    parser.add_argument("new", help="the topology as it is now")


def list_tools(arguments: argparse.Namespace) -> None:
    """Show a topology's tools, and the nodes that may call each.

    What --json prints can be kept, and given to `rigray tool diff` later.
    """
    from rigray.cli.toolbench import read_contracts

    with contextlib.redirect_stdout(sys.stderr):
        contracts, users = read_contracts(arguments.file)
    users = users or {}
    if arguments.json:
        print_json({"contracts": contracts, "used_by": {name: list(nodes) for name, nodes in users.items()}})
        return
    rows = [
        (
            name,
            contract["type"],
            contract["version"] or "-",
            contract["effect"],
            ", ".join((contract["input_schema"] or {}).get("properties", ())) or "-",
            ", ".join(users.get(name, ())) or "-",
            show_value((contract["description"] or "").partition("\n")[0]).strip('"'),
        )
        for name, contract in contracts.items()
    ]
    print_table(("TOOL", "TYPE", "VERSION", "EFFECT", "ARGUMENTS", "USED BY", "DESCRIPTION"), rows)


def call(arguments: argparse.Namespace) -> None:
    """Call one tool under its contract, with no deployment, and print its result as JSON.

    The call is real, and is not journaled. Tools that it requires are not run first.
    """
    from rigray.cli.toolbench import call_alone

    given = read_input(arguments.input)
    with contextlib.redirect_stdout(sys.stderr):
        result = call_alone(arguments.file, arguments.tool, given, approved=arguments.approve)
    print_json(result)


def diff(arguments: argparse.Namespace) -> int:
    """Compare the contracts of tools, and fail if a change can break a node that uses one."""
    from rigray.cli.toolbench import read_contracts
    from rigray.tools.changes import compare

    with contextlib.redirect_stdout(sys.stderr):
        old, old_users = read_contracts(arguments.old)
        new, users = read_contracts(arguments.new, old)
    found: list[dict[str, Any]] = []
    for name in old | new:
        nodes = ((old_users if users is None else users) or {}).get(name, {})
        for change in compare(name, old.get(name), new.get(name)):
            broken = [node for node, given in nodes.items() if change.breaks(given)]
            found.append({"tool": name, "change": change.text, "breaking": change.breaking, "breaks": broken})
    failed = any(entry["breaks"] for entry in found)
    if arguments.json:
        print_json({"compatible": not failed, "changes": found})
        return int(failed)
    for entry in found:
        verdict = f"BREAKS {', '.join(entry['breaks'])}" if entry["breaks"] else "breaks no node"
        print(f"{entry['tool']}: {entry['change']} ({verdict})")
    if not found:
        print("No contract has changed.")
    return int(failed)
