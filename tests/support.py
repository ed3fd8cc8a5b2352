"""What tests share. Nodes import this too, so it imports only the standard library."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import itertools
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def wait_until(condition, timeout=60):
    """Return the condition's first true value."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.01)
    return value


class Tally:
    """Counts side effects, and holds nodes at gates, across processes. A node may capture one."""

    def __init__(self, path):
        self.path = path

    def add(self, mark):
        with open(self.path, "a") as file:
            file.write(f"{mark}\n")

    def marks(self):
        return Path(self.path).read_text().splitlines() if os.path.exists(self.path) else []

    def count(self, mark):
        return self.marks().count(mark)

    def wait_for(self, mark, times=1):
        wait_until(lambda: self.count(mark) >= times)

    def open(self, gate="gate"):
        Path(f"{self.path}.{gate}").touch()

    async def gate(self, gate="gate"):
        while not os.path.exists(f"{self.path}.{gate}"):
            await asyncio.sleep(0.005)


def cli(*arguments, **options):
    """Run the rigray command."""
    command = [sys.executable, "-m", "rigray", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=150, **options)


def need_service(is_there, what):
    """Skip a test whose service is missing. With RIGRAY_REQUIRE_SERVICES set, as in CI, fail instead."""
    import pytest

    if not is_there:
        (pytest.fail if os.environ.get("RIGRAY_REQUIRE_SERVICES") else pytest.skip)(f"needs {what}")


def free_port():
    """On Linux the port stays reserved, so that no other worker is given it before its server starts, or restarts."""
    probe = socket.socket()
    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    probe.bind(("127.0.0.1", 0))
    port = probe.getsockname()[1]
    atexit.register(probe.close) if sys.platform == "linux" else probe.close()
    return port


def make_certificate(file):
    """Write a self-signed certificate for 127.0.0.1, and its key, to one file."""
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", file, "-out", file]
    subprocess.run(["openssl", "req", "-x509", *key, *subject], check=True, capture_output=True)
    return file


def peak(marks):
    """Return how many steps ran at once, from a "+" as each began and a "-" as it ended."""
    return max(itertools.accumulate({"+": 1, "-": -1}.get(mark, 0) for mark in marks))


@contextlib.contextmanager
def traffic(app, callers=8):
    """Keep runs flowing, with the numbers as inputs. Yields the (input, output) pairs so far; a failure is raised."""
    results, numbers, stop = [], itertools.count(), threading.Event()

    def call():
        while not stop.is_set():
            number = next(numbers)
            results.append((number, app.run(number)))

    with concurrent.futures.ThreadPoolExecutor(callers) as threads:
        futures = [threads.submit(call) for _ in range(callers)]
        try:
            yield results
        finally:
            stop.set()
            for future in futures:
                future.result()


def more(results, count=50):
    """Wait for so many further results."""
    wanted = len(results) + count
    wait_until(lambda: len(results) >= wanted)
