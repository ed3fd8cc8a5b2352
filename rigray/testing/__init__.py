"""Aids for testing topologies: an OpenAI-compatible server that answers from a script."""

from rigray.testing.script import Call, Endless, Fault, Raw, Request, Say
from rigray.testing.server import ScriptedServer

__all__ = ["Call", "Endless", "Fault", "Raw", "Request", "Say", "ScriptedServer"]
