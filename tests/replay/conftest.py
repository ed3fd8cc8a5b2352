"""Records runs for the tests of replay."""

import contextlib

import pytest

import rigray
from rigray.replaying import export_cases
from rigray.testing import ScriptedServer


@pytest.fixture
def model():
    """A model that shouts its prompt back."""
    with ScriptedServer(default=lambda request: request.prompt.upper()) as server:
        yield server


@pytest.fixture
def record(local):
    """Runs inputs on a graph, shuts it down, and returns the case file."""

    def record(graph, *inputs, **keys):
        app = local(graph)
        runs = [app.submit(value, **keys) for value in inputs]
        for run in runs:
            with contextlib.suppress(rigray.RunFailed):
                run.result(60)
        export_cases(app, "cases.jsonl", runs, overwrite=True)
        app.shutdown()
        return "cases.jsonl"

    return record
