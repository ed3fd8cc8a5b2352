"""Fixtures for all tests. Each test has its own working folder, and no model settings from the machine."""

import contextlib
import os
import signal

import pytest

import rigray
from tests.postgres_server import postgres, store  # noqa: F401
from tests.support import Tally

# A suite that was started in the background ignores Ctrl-C, and so would the commands that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("RIGRAY_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY", "RAY_ADDRESS", "RIGRAY_TOKEN", "RIGRAY_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def embedded_ray(tmp_path_factory):
    """One embedded Ray for the whole suite, started from a folder that outlasts each test's own."""
    from rigray.runtime.ray_launch import ensure_ray

    with contextlib.chdir(tmp_path_factory.mktemp("ray")):
        os.environ.pop("RAY_ADDRESS", None)
        ensure_ray(None)


def _deployer(host):
    with contextlib.ExitStack() as stack:

        def deploy(graph, **options):
            app = rigray.deploy(graph, host=host, **options)
            stack.callback(app.shutdown, drain=0)
            return app

        deploy.host = host
        yield deploy


@pytest.fixture
def local():
    """Deploys on the local host, and shuts down after the test."""
    yield from _deployer("local")


@pytest.fixture
def on_ray(embedded_ray):
    """Deploys on Ray, and shuts down after the test."""
    yield from _deployer("ray")


@pytest.fixture(params=["local", "on_ray"])
def deploy(request):
    """Runs a test on both hosts."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def tally(tmp_path):
    return Tally(str(tmp_path / "tally"))
