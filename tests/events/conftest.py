"""Fixtures for the tests of events. Each broker is started once for them all."""

from tests.events.broker_servers import broker_server, kafka_server, rabbitmq_server, redis_server  # noqa: F401
from tests.events.served import receiver, serve, serve_on_both  # noqa: F401
