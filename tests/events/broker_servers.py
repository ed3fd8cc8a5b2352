"""Real brokers on loopback. `broker_server` runs a test with each. They are shared: take a `new_topic()` per test."""

import contextlib
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import uuid

import pytest

from tests.support import free_port, need_service, wait_until

_RABBITMQ = pytest.StashKey()
_DEBIAN_RABBITMQ = "/usr/lib/rabbitmq/bin"
"""The script on Debian's PATH switches to the system's own user and folders; the one here does not."""


def new_topic():
    return f"topic-{uuid.uuid4().hex[:8]}"


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class _Program:
    """A server whose data and port outlast `stop` and `start`."""

    stop_signal = signal.SIGKILL
    environment = None

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.process = None

    def start(self):
        log = self.folder / "output.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, env=self.environment, stdout=output, stderr=output, process_group=0
            )
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), timeout=150)
        assert self.process.poll() is None, log.read_text()

    def is_ready(self):
        return _listens(self.port)

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, self.stop_signal)
        self.process.wait()
        wait_until(lambda: not _listens(self.port))

    def restart(self):
        self.stop()
        self.start()


class RedisServer(_Program):
    """Syncs every write, so `stop` is a kill."""

    type = "redis"

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def command(self):
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), *durable]

    def is_ready(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as client:
            client.sendall(b"PING\r\n")
            return client.recv(16).startswith(b"+PONG")


class RabbitServer(_Program):
    """`stop` is a kill: confirmed messages are on disk."""

    type = "rabbitmq"

    def __init__(self, folder, program, epmd_port):
        super().__init__(folder)
        self.program = program
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        (folder / "plugins").write_text("[].\n")
        self.environment = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "log"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}"
            ),
        }

    @property
    def url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.port}/"

    def command(self):
        return [self.program]


class KafkaServer:
    """librdkafka's mock cluster, in this process. It keeps messages in memory, so it cannot be restarted."""

    type = "kafka"

    def __init__(self):
        import confluent_kafka

        self._owner = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._owner.list_topics(timeout=60).brokers.values()
        self.url = f"kafka://{broker.host}:{broker.port}"


@contextlib.contextmanager
def _running(server):
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    need_service(shutil.which("redis-server"), "redis-server")
    with _running(RedisServer(tmp_path_factory.mktemp("redis"))) as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq_server(request, tmp_path_factory):
    """It is slow to start, and each folder that imports a fixture has its own, so they share one server."""
    if _RABBITMQ not in request.config.stash:
        request.config.add_cleanup((stack := contextlib.ExitStack()).close)
        request.config.stash[_RABBITMQ] = stack.enter_context(_rabbitmq(tmp_path_factory))
    return request.config.stash[_RABBITMQ]


@contextlib.contextmanager
def _rabbitmq(tmp_path_factory):
    program = shutil.which("rabbitmq-server", path=_DEBIAN_RABBITMQ) or shutil.which("rabbitmq-server")
    need_service(program and shutil.which("epmd"), "rabbitmq-server")
    port = free_port()
    with subprocess.Popen(["epmd", "-address", "127.0.0.1", "-port", str(port)]) as epmd:
        try:
            wait_until(lambda: _listens(port))
            with _running(RabbitServer(tmp_path_factory.mktemp("rabbitmq"), program, port)) as server:
                yield server
        finally:
            epmd.kill()


@pytest.fixture(scope="session")
def kafka_server():
    need_service(importlib.util.find_spec("confluent_kafka"), "the package confluent-kafka")
    return KafkaServer()


@pytest.fixture(params=["redis", "rabbitmq", "kafka"])
def broker_server(request):
    return request.getfixturevalue(f"{request.param}_server")
