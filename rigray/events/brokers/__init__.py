"""Redis Streams, RabbitMQ and Kafka behind one small interface."""

from rigray.events.brokers.base import Broker, Message, open_broker

__all__ = ["Broker", "Message", "open_broker"]
