"""Aids for testing topologies: an OpenAI-compatible server that answers from a script, and replay."""

from rigray.testing.replays import assert_replays
from rigray.testing.script import Call, Endless, Fault, Raw, Request, Say
from rigray.testing.server import ScriptedServer

__all__ = ["Call", "Endless", "Fault", "Raw", "Request", "Say", "ScriptedServer", "assert_replays"]
