"""Memories for tests. `memories` runs a test on both stores; `memory` also with and without embeddings."""

import contextlib
import secrets

import pytest

import rigray
from rigray.testing import ScriptedServer
from tests.support import need_service


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture(scope="session")
def database(postgres):
    import psycopg

    with psycopg.connect(postgres.url) as connection:
        found = connection.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchall()
    need_service(found, "PostgreSQL's pgvector extension")
    return postgres.new_database()


class Memories:
    """Makes graphs, and opens memories, that all share one store."""

    def __init__(self, store, server, stack):
        self.store, self._server, self._stack = store, server, stack

    def graph(self, model=None, **settings):
        graph = rigray.TopologyGraph("library")
        graph.settings["memory"] = {"notes": {**self.store, **settings, **({"embedding": "embedder"} if model else {})}}
        if model:
            graph.settings["models"] = {"embedder": self._server.model(model) if isinstance(model, str) else model}
        return graph

    def open(self, model=None, **settings):
        return self._stack.enter_context(rigray.open_memory(self.graph(model, **settings)))


@pytest.fixture(params=["sqlite", "pgvector"])
def memories(request, server):
    store = {"type": request.param}
    if request.param == "pgvector":
        store |= {"url": request.getfixturevalue("database"), "collection": f"test_{secrets.token_hex(4)}"}
    with contextlib.ExitStack() as stack:
        yield Memories(store, server, stack)


@pytest.fixture(params=[None, "small"], ids=["keyword", "hybrid"])
def model(request):
    return request.param


@pytest.fixture
def memory(memories, model):
    return memories.open(model)
