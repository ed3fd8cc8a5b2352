"""What tests share. Nodes import this too, so it imports only the standard library."""

import asyncio
import os
import subprocess
import sys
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
