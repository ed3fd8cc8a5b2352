"""Fixtures for the tests of tools."""

import pytest

from tests.tools.servers import Web


@pytest.fixture
def web():
    with Web() as server:
        yield server


@pytest.fixture
def other_web():
    with Web() as server:
        yield server
