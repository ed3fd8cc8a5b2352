"""`rigray deploy`: start a topology that stays up after the command has ended."""

import argparse

import rigray
from rigray.cli.commands.serve import add_server_options, check_server_options, start_server_if_wanted
from rigray.cli.options import Commands, add_command, print_json, prints_to_stderr


def register(commands: Commands) -> None:
    parser = add_command(commands, "deploy", deploy)
    parser.add_argument("file", help="a YAML or JSON topology")
    parser.add_argument("--store", help="a SQLite file or a postgresql:// URL; by default under .rigray/")
    parser.add_argument("--address", help='a Ray cluster to join: HOST:PORT, or "auto" on one of its machines')
    parser.add_argument("--force", action="store_true", help="deploy the file even if that undoes a live edit")
    parser.add_argument("--start-timeout", type=float, metavar="SECONDS", help="how long an actor may take to start")
    add_server_options(parser)


def deploy(arguments: argparse.Namespace) -> None:
    """Deploy a topology detached, or apply it to the deployment that is running.

    It stays up until `rigray shutdown`.
    """
    from rigray.app import DEFAULT_STORE

    check_server_options(arguments)
    with (
        prints_to_stderr(),
        rigray.deploy(
            arguments.file,
            store=arguments.store or DEFAULT_STORE,
            address=arguments.address,
            detached=True,
            force=arguments.force,
            start_timeout=arguments.start_timeout,
        ) as app,
    ):
        url = start_server_if_wanted(app, arguments)
        status = app.status()
    if arguments.json:
        print_json({"name": status.name, "revision": status.revision, "store": status.store, "url": url})
    else:
        print(f'"{status.name}" is running at revision {status.revision}, with its journal in {status.store}')
