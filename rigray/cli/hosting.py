"""Gives a command the deployment of a topology file: the one that is running, or one that lasts as long as it does."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator

import rigray
from rigray.app import DEFAULT_STORE, join_live
from rigray.cli.attendant import Attendant, answer_command, has_terminal
from rigray.client.deployment import Deployment
from rigray.errors import AlreadyOwned, Unavailable
from rigray.topology.graph import TopologyGraph


@contextlib.contextmanager
def hosted(graph: TopologyGraph, arguments: argparse.Namespace) -> Iterator[tuple[Deployment, bool]]:
    """Yield a handle, and whether this command has made the deployment. If so, it stays for others that have joined."""
    app, owns = _join_or_deploy(graph, arguments)
    with app:
        try:
            yield app, owns
        finally:
            if owns and not isinstance(sys.exception(), KeyboardInterrupt):
                with contextlib.suppress(Unavailable):
                    app.connection.request("last_out", None)


def _join_or_deploy(graph: TopologyGraph, arguments: argparse.Namespace) -> tuple[Deployment, bool]:
    def once() -> tuple[Deployment, bool]:
        place = {"store": arguments.store or DEFAULT_STORE, "address": arguments.address}
        live = join_live(graph, **place)
        return live or rigray.deploy(graph, host=arguments.host, force=arguments.force, **place), live is None

    for _ in range(2):
        with contextlib.suppress(AlreadyOwned, Unavailable):  # another command may be starting or stopping it
            return once()
        time.sleep(0.5)
    return once()


def attendant_for(app: Deployment, arguments: argparse.Namespace, *, owns: bool, has_stdin: bool = True) -> Attendant:
    """It asks on a terminal. Without one it waits, if another process can reach the deployment to answer."""
    asks = has_stdin and has_terminal() and not arguments.no_wait
    waits = asks or (not arguments.no_wait and (not owns or arguments.host == "ray"))
    command = answer_command(app.name, arguments.store, arguments.address)
    return Attendant(app, command, asks=asks, waits=waits, owns=owns)
