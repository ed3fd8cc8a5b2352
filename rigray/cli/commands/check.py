"""`rigray validate` and `rigray schema`: looking at topology files without running them."""

import argparse

import rigray
from rigray.cli.options import Commands, add_command, print_json, prints_to_stderr
from rigray.errors import InvalidTopology


def register(commands: Commands) -> None:
    add_command(commands, "validate", validate).add_argument("files", nargs="+", metavar="FILE")
    add_command(commands, "schema", schema, json=False)


def validate(arguments: argparse.Namespace) -> int:
    """Check topology files, and list every mistake with its line."""
    problems: list[str] = []
    for file in arguments.files:
        try:
            with prints_to_stderr():
                graph = rigray.load(file)
        except InvalidTopology as error:
            problems += error.problems
        else:
            if not arguments.json:
                print(f"{file} is valid: {repr(graph).removeprefix('<TopologyGraph ').removesuffix('>')}")
    if arguments.json:
        print_json({"valid": not problems, "problems": problems})
    elif problems:
        raise InvalidTopology(problems)
    return 2 if problems else 0


def schema(arguments: argparse.Namespace) -> None:
    """Print the JSON Schema of a topology file, for an editor."""
    from rigray.topology.schema import topology_schema

    print_json(topology_schema())
