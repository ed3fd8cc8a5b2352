"""A PostgreSQL server of the tests' own, on loopback.

Its programs come from `RIGRAY_TEST_POSTGRES_BIN`, or else from Debian's package. A test module imports the
`postgres` fixture; `postgres.new_database()` gives the URL of an empty database. With `store` imported too, a test
that takes it runs on SQLite and on PostgreSQL.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import free_port, need_service

PASSWORD = "tiger-lily-4711"


def programs():
    """Return the folder that holds `initdb` and `pg_ctl`, or None."""
    if named := os.environ.get("RIGRAY_TEST_POSTGRES_BIN"):
        return Path(named)
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return Path(found[0]).parent if found[0] else None


class PostgresServer:
    def __init__(self, folder):
        self.port = free_port()
        self.url = self._url("postgres")
        self._folder = Path(folder)
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        (self._folder / "password").write_text(PASSWORD)
        (self._folder / "password").chmod(0o644)
        self._run(
            "initdb", "-U", "rigray", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"
        )
        with open(self._folder / "data" / "postgresql.conf", "a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")

    def _url(self, database):
        return f"postgresql://rigray:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments, check=True):
        command = [programs() / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stdout + done.stderr

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self):
        """Stop as a crash would: without a checkpoint, and without a word to clients."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate", check=False)

    def restart(self):
        self.stop()
        self.start()

    def new_database(self):
        import psycopg

        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)


@contextlib.contextmanager
def running_postgres():
    need_service(programs(), "PostgreSQL")
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = PostgresServer(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """Runs a test with an empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "journal.db")
    return request.getfixturevalue("postgres").new_database()
