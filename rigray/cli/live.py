"""Finds the running deployment that a command is about."""

from __future__ import annotations

import argparse
import contextlib
import os
from typing import TYPE_CHECKING

import rigray
from rigray.errors import BadInput, NotFound

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment

URL_VARIABLE = "RIGRAY_URL"


def add_target_options(parser: argparse.ArgumentParser) -> None:
    default = f"by default {URL_VARIABLE}, or else the one that runs from this folder"
    parser.add_argument("-n", "--name", "--url", help=f"the deployment, or its server's URL; {default}")
    parser.add_argument("--address", help="the Ray cluster that it runs in")


def server_url(arguments: argparse.Namespace) -> str | None:
    """Return the URL that the options give or, if they name no deployment at all, the one in the environment."""
    if arguments.name or getattr(arguments, "address", None) or getattr(arguments, "store", None):
        url = arguments.name if ":" in (arguments.name or "") else None
    else:
        url = os.environ.get(URL_VARIABLE) or None
    if url and "://" not in url:
        raise BadInput("a server's URL begins with http:// or https://")
    return url


def is_elsewhere(arguments: argparse.Namespace) -> bool:
    """Say whether the options name a server or a cluster, so that nothing in this folder is meant."""
    return bool(server_url(arguments) or arguments.address)


def _connect_here(name: str) -> Deployment:
    """A deployment on the local host of another process can be reached only through its server."""
    from rigray.client.serving import kept_servers

    try:
        return rigray.connect(name)
    except NotFound:
        if server := kept_servers().get(name):
            with contextlib.suppress(NotFound, BadInput):  # it has ended, and another may have its port
                return rigray.connect(server[0], token=server[1])
        raise


def connect(arguments: argparse.Namespace, default: str | None = None) -> Deployment:
    """Connect to the deployment that the options name, or else to the only one of this folder or cluster."""
    from rigray.app import running
    from rigray.client.serving import kept_servers
    from rigray.runtime import endpoints

    address = arguments.address

    def reach(name: str) -> Deployment:
        return rigray.connect(name, address=address) if address else _connect_here(name)

    if name := server_url(arguments) or arguments.name or default:
        return reach(name)
    found: list[Deployment] = []
    for name in running(address) if address else sorted({*endpoints.names(), *kept_servers()}):
        with contextlib.suppress(NotFound):  # it was killed, and has left its file
            found.append(reach(name))
    if len(found) == 1:
        return found[0]
    for app in found:
        app.close()
    where = f"in the cluster at {address}" if address else "from this folder"
    if found:
        raise BadInput(f"several deployments run {where}. Give --name: {', '.join(app.name for app in found)}")
    others = "" if address else " Give its server's --url, or its cluster's --address."
    raise NotFound(f"no deployment is running {where}.{others}")


def connect_if_running(arguments: argparse.Namespace) -> Deployment | None:
    """Return None where a store is to be used instead: one was given, or nothing runs from this folder."""
    try:
        return None if arguments.store else connect(arguments)
    except NotFound:
        if is_elsewhere(arguments):
            raise
        return None
