"""A scripted server, and a way to deploy one node against it."""

import pytest

import rigray
from rigray.testing import ScriptedServer


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def llm(server, local):
    """Deploys one llm node, or a function. `settings` are those of its model, and `graph` those of the topology."""

    def deploy(function=None, *, settings=None, graph=None, **keys):
        topology = rigray.TopologyGraph("t", **{"models": {"default": server.model(**settings or {})}, **(graph or {})})
        keys = {"retry_delay": 0, **keys}
        return local(
            topology.add_node("ask", function, **keys)
            if function
            else topology.add_node("ask", **{"type": "llm", **keys})
        )

    return deploy
