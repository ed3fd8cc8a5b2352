"""rigray: durable workflows for LLM applications, on Ray actors, that can be changed while they run.

Names are imported when first used, since every actor pays for what this package imports.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rigray.app import connect, deploy
    from rigray.client.deployment import Deployment, Question
    from rigray.client.memory import open_memory
    from rigray.client.rollouts import Rollout
    from rigray.client.runs import Run, Update
    from rigray.errors import (
        AlreadyOwned,
        BadInput,
        CallFailed,
        Conflict,
        DeployFailed,
        Diverged,
        EditRefused,
        InvalidTopology,
        KeyReused,
        NotFound,
        OutcomeUnknown,
        Overloaded,
        RigrayError,
        RunCancelled,
        RunFailed,
        StepError,
        StoreError,
        Unavailable,
    )
    from rigray.events.model import Event
    from rigray.journal.events import DeadLetter
    from rigray.nodes.context import Context
    from rigray.replaying.files import export_cases
    from rigray.replaying.main import replay
    from rigray.spec.callables import node
    from rigray.spec.events import on_event
    from rigray.spec.tools import tool
    from rigray.tools.faults import ToolFailed
    from rigray.topology.documents import load
    from rigray.topology.graph import TopologyGraph

__version__ = "0.1.0"

__all__ = [
    "AlreadyOwned",
    "BadInput",
    "CallFailed",
    "Conflict",
    "Context",
    "DeadLetter",
    "DeployFailed",
    "Deployment",
    "Diverged",
    "EditRefused",
    "Event",
    "InvalidTopology",
    "KeyReused",
    "NotFound",
    "OutcomeUnknown",
    "Overloaded",
    "Question",
    "RigrayError",
    "Rollout",
    "Run",
    "RunCancelled",
    "RunFailed",
    "StepError",
    "StoreError",
    "ToolFailed",
    "TopologyGraph",
    "Unavailable",
    "Update",
    "connect",
    "deploy",
    "export_cases",
    "load",
    "node",
    "on_event",
    "open_memory",
    "replay",
    "tool",
]

_HOMES = {
    "connect": "app",
    "deploy": "app",
    "Deployment": "client.deployment",
    "Question": "client.deployment",
    "Rollout": "client.rollouts",
    "Run": "client.runs",
    "Update": "client.runs",
    "Context": "nodes.context",
    "node": "spec.callables",
    "on_event": "spec.events",
    "tool": "spec.tools",
    "Event": "events.model",
    "DeadLetter": "journal.events",
    "open_memory": "client.memory",
    "ToolFailed": "tools.faults",
    "replay": "replaying.main",
    "export_cases": "replaying.files",
    "load": "topology.documents",
    "TopologyGraph": "topology.graph",
}
"""Where each public name lives, if not in `errors`."""


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rigray' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"rigray.{_HOMES.get(name, 'errors')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
