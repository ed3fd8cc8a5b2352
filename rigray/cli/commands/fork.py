"""`rigray fork`: a new run that reuses an earlier one's results up to a node."""

import argparse
import contextlib

import rigray
from rigray.cli.live import add_target_options, connect
from rigray.cli.options import Commands, add_command, print_json, prints_to_stderr
from rigray.errors import BadInput, NotFound


def register(commands: Commands) -> None:
    parser = add_command(commands, "fork", fork)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument(
        "--from",
        "--from-node",
        dest="nodes",
        action="append",
        required=True,
        metavar="NODE",
        help="the node that runs again; it may be repeated",
    )
    parser.add_argument("--latest", action="store_true", help="on the current revision, and not the run's own")
    parser.add_argument("--no-wait", action="store_true", help="print the new run's id, and leave it running")
    parser.add_argument("--file", help="deploy this topology file for the fork, as rigray run does")
    parser.add_argument("--store", help="with --file, where its runs are kept; by default under .rigray/")
    parser.add_argument("--host", choices=["ray", "local"], default="ray", help="with --file")
    parser.set_defaults(force=False)
    add_target_options(parser)


def fork(arguments: argparse.Namespace) -> None:
    """Run a node of an earlier run again, with all that follows from it, and print the new output as JSON.

    The other steps' results are reused. Those that run again do so for real, with their effects.
    """
    from rigray.cli.hosting import attendant_for, hosted

    if arguments.file and (arguments.name or arguments.no_wait):
        raise BadInput(
            "--name, --url and --no-wait are for a deployment that is running, so they do not go with --file"
        )
    if arguments.store and not arguments.file:
        raise BadInput("a store cannot run a fork by itself. Give its topology's --file too.")
    with prints_to_stderr(), contextlib.ExitStack() as stack:
        if arguments.file:
            app, owns = stack.enter_context(hosted(rigray.load(arguments.file), arguments))
        else:
            try:
                app, owns = stack.enter_context(connect(arguments)), False
            except NotFound as error:
                raise NotFound(f"{error} To deploy a topology for the fork, give its --file.") from None

        def start() -> rigray.Run:
            run = app.get_run(arguments.run).fork(arguments.nodes, latest=arguments.latest)
            print(f"run {run.id}, on revision {run.revision}, is a fork of {arguments.run}")
            return run

        if arguments.no_wait:
            run = start()
        else:
            output = attendant_for(app, arguments, owns=owns).start_and_see_through(start)
    if not arguments.no_wait:
        print_json(output)
    elif arguments.json:
        print_json({"id": run.id, "revision": run.revision})
    else:
        print(run.id)
