"""`rigray serve`: deploy a topology with its HTTP server and event sources, in the foreground."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
from typing import TYPE_CHECKING

import rigray
from rigray.cli.options import Commands, add_command

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", serve, json=False)
    parser.add_argument("file", help="a YAML or JSON topology")
    add_server_options(parser)
    parser.add_argument("--store", help="a SQLite file or a postgresql:// URL; by default under .rigray/")
    parser.add_argument("--host", choices=["ray", "local"], default="ray", help="where nodes run; see --bind")
    parser.add_argument("--address", help="a Ray cluster to join")
    parser.add_argument("--force", action="store_true", help="deploy the file even if that undoes a live edit")
    parser.add_argument("--drain", type=float, default=10.0, metavar="SECONDS", help="time for steps when it stops")


def add_server_options(parser: argparse.ArgumentParser) -> None:
    """Declare where the HTTP server listens."""
    parser.add_argument("--port", type=int, help="the HTTP server's port: 3030 by default, and 0 for any free one")
    parser.add_argument("--bind", metavar="ADDRESS", help="by default 127.0.0.1; beyond it, everything needs the token")


def check_server_options(arguments: argparse.Namespace) -> None:
    """Refuse a wrong port, address or token before anything starts."""
    from rigray.client.serving import check_address

    check_address(arguments.port, arguments.bind, None)


def start_server_if_wanted(app: Deployment, arguments: argparse.Namespace) -> str | None:
    """Start the server if the options or the topology ask for one, and return its URL."""
    from rigray.client.editing import revision_of

    settings = revision_of(app.connection)[1].settings
    is_wanted = arguments.port is not None or arguments.bind or any(map(settings.get, ("api", "events", "exports")))
    return _start_server(app, arguments) if is_wanted else None


def _start_server(app: Deployment, arguments: argparse.Namespace) -> str:
    from rigray.client.editing import revision_of
    from rigray.server.passes import workbench_link

    server = app.serve(arguments.port, arguments.bind)
    token = f"in {os.path.relpath(server.token_file)}" if server.token_file else "RIGRAY_TOKEN"
    api = revision_of(app.connection)[1].settings.get("api")
    endpoint = f"\n  {api['method']} {server.url}{api['path']}" if api else ""
    link = f"\n  workbench: {workbench_link(server.url, server.token)}"
    print(
        f'"{app.name}" is served at {server.url} and its token is {token}{endpoint}{link}', file=sys.stderr, flush=True
    )
    return server.url


def serve(arguments: argparse.Namespace) -> int:
    """Deploy a topology with its HTTP API, event sources and workbench, until it is stopped.

    SIGTERM or Ctrl-C stops intake, lets running steps finish, and leaves the rest to resume at the next start.
    """
    from rigray.app import DEFAULT_STORE
    from rigray.runtime.ingress_places import Wanted, listening_socket

    check_server_options(arguments)
    if not arguments.address and not os.environ.get("RAY_ADDRESS"):  # in a cluster, another machine may listen
        listening_socket(Wanted(arguments.bind, arguments.port, "").given(None)).close()
    _stop_on_signals()
    options = {name: getattr(arguments, name) for name in ("host", "address", "force")}
    app = rigray.deploy(arguments.file, store=arguments.store or DEFAULT_STORE, **options)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            _start_server(app, arguments)
            app.connection.closed.wait()
            print(app.connection.gone, file=sys.stderr)
            return 0 if "shut down" in str(app.connection.gone) else 1
        print(f"stopping: running steps get {arguments.drain:g} s to finish", file=sys.stderr, flush=True)
        return 0
    finally:
        app.shutdown(drain=arguments.drain)


def _stop_on_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
