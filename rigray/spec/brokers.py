"""The types of broker, and how their urls begin."""

SCHEMES = {"redis": ("redis", "rediss", "unix"), "rabbitmq": ("amqp", "amqps"), "kafka": ("kafka", "kafkas")}
TYPE_OF_SCHEME = {scheme: type for type, schemes in SCHEMES.items() for scheme in schemes}
