"""Fixtures for the tests of stored data."""

from tests.events.served import receiver, serve, serve_on_both  # noqa: F401
