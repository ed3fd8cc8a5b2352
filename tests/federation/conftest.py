"""The brokers that carry federated calls."""

from tests.events.broker_servers import broker_server, kafka_server, rabbitmq_server, redis_server  # noqa: F401
