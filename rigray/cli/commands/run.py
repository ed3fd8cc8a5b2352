"""`rigray run`: one input or a batch, through a topology file."""

import argparse
import contextlib
import sys

import rigray
from rigray.cli.inputs import InputCheck, InputLines, open_text, read_input
from rigray.cli.options import Commands, add_command, print_json, prints_to_stderr
from rigray.errors import BadInput


def register(commands: Commands) -> None:
    parser = add_command(commands, "run", run, json=False)
    parser.add_argument("file", help="a YAML or JSON topology")
    given = parser.add_mutually_exclusive_group()
    given.add_argument("--input", metavar="JSON", help="the run's input; @FILE reads a file, and - standard input")
    given.add_argument("--inputs", metavar="FILE.jsonl", help="a batch, one input a line; - reads standard input")
    again = parser.add_mutually_exclusive_group()
    again.add_argument("--key", help="an idempotency key: an input that has succeeded under it is not run again")
    again.add_argument("--fresh", action="store_true", help="run every line, even if the last batch is unfinished")
    parser.add_argument("--session", help="the session that the run is a turn of")
    parser.add_argument("--store", help="where runs are kept; by default under .rigray/")
    parser.add_argument("--host", choices=["ray", "local"], default="ray")
    parser.add_argument("--address", help="a Ray cluster to join")
    parser.add_argument(
        "--no-wait", action="store_true", help="at a question to a person, leave the run parked and exit"
    )
    parser.add_argument("--force", action="store_true", help="deploy the file even if that undoes a live edit")


def run(arguments: argparse.Namespace) -> int:
    """Run a topology, and print its output as JSON.

    A batch prints one line for each input, in order: its output, or {"error": …} if it failed.
    Until all its lines have succeeded, repeating the command resumes it.
    Questions to a person are asked on the terminal. Without one, the run waits for `rigray answer`.
    """
    if arguments.inputs and arguments.session:
        raise BadInput("--session is for a single --input: the runs of a batch do not take turns")
    return _run_many(arguments) if arguments.inputs else _run_one(arguments)


def _run_one(arguments: argparse.Namespace) -> int:
    from rigray.cli.hosting import attendant_for, hosted
    from rigray.client.batches import start_keyed

    output = sys.stdout
    value = read_input(arguments.input) if arguments.input is not None else None
    with prints_to_stderr():
        graph = rigray.load(arguments.file)
        InputCheck(graph.settings.get("api"))(value, "--input")
        with hosted(graph, arguments) as (app, owns):
            attendant = attendant_for(app, arguments, owns=owns, has_stdin=arguments.input not in ("-", "@-"))
            result = attendant.start_and_see_through(
                lambda: start_keyed(app.connection, value, key=arguments.key, session=arguments.session)
            )
            with contextlib.redirect_stdout(output):
                print_json(result)
            output.flush()
    return 0


def _run_many(arguments: argparse.Namespace) -> int:
    from rigray.cli.batch import run_batch
    from rigray.cli.batch_keys import BatchKey
    from rigray.cli.hosting import attendant_for, hosted
    from rigray.topology.freeze import freeze

    output = sys.stdout
    with open_text(arguments.inputs) as file, prints_to_stderr():
        graph = rigray.load(arguments.file)
        lines = InputLines(file, arguments.inputs, InputCheck(graph.settings.get("api")))
        key = BatchKey(arguments, freeze(graph).revision)
        with hosted(graph, arguments) as (app, owns):
            attendant = attendant_for(app, arguments, owns=owns, has_stdin=arguments.inputs != "-")
            return run_batch(app, attendant, lines, key, output)
