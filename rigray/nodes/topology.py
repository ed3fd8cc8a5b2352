"""The `topology` node: a child run."""

import pkgutil
from typing import Any

from rigray.nodes.context import Context
from rigray.nodes.setup import NodeSetup

_FEDERATED = "rigray.events.federation_calls:FederatedNode"
"""Found by name, as a plugin's runner is: it is a client of the other deployment, and clients are built on nodes."""


def build(setup: NodeSetup) -> Any:
    """Return the runner for an included topology, or for another deployment."""
    return pkgutil.resolve_name(_FEDERATED)(setup) if setup.config.get("deployment") else _run_included


async def _run_included(value: Any, ctx: Context) -> Any:
    return await ctx.call_child(value)
