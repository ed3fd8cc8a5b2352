"""A journal's database in one SQLite file, readable by its owner only."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from rigray.errors import BadInput, NotFound, StoreError
from rigray.journal.database import Rejected, Row

IN_MEMORY = ":memory:"
_WRONG_PLACE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)


class SqliteDatabase:
    def __init__(self, path: str, *, create: bool) -> None:
        self.name = path
        self.types = {"serial": "INTEGER PRIMARY KEY", "int": "INTEGER", "real": "REAL", "bytes": "BLOB"}
        self._lock: filelock.BaseFileLock | None = None
        try:
            if path != IN_MEMORY and not os.path.exists(path):
                if not create:
                    raise NotFound(f"there is no store at {path}")
                Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                Path(path).touch(mode=0o600)
            self._connection = sqlite3.connect(path, isolation_level=None, timeout=10, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self._wrong_place(error) from None
        try:
            self._connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            self.close()
            raise (self._wrong_place if error.sqlite_errorcode in _WRONG_PLACE else self._error)(error) from None

    def _wrong_place(self, reason: object) -> BadInput:
        return BadInput(f"the store {self.name} cannot be used: {reason}. Give the path of a store, or of a new file.")

    def _error(self, error: Exception) -> StoreError:
        if isinstance(error, sqlite3.DataError | sqlite3.IntegrityError):
            return Rejected(f"the store {self.name} refuses a value: {error}")
        return StoreError(f"the store {self.name} cannot be used: {error}")

    def try_lock(self) -> bool:
        if self.name == IN_MEMORY:
            return True
        lock = filelock.FileLock(f"{os.path.realpath(self.name)}.lock", mode=0o600, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise self._wrong_place(error) from None
        self._lock = lock
        return True

    def check_usable(self) -> None:
        if self.name != IN_MEMORY and not os.access(self.name, os.W_OK):
            raise self._wrong_place("it is read-only")
        if not self.has_table("deployment") and self.query("SELECT 1 FROM sqlite_master LIMIT 1"):
            raise BadInput(f"{self.name} holds another program's tables. Give the store a file of its own.")

    def prepare(self) -> None:
        self.check_usable()
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "journal_size_limit=67108864"):
            self.query(f"PRAGMA {pragma}")

    def has_table(self, table: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", [table]))

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from None

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self.query(sql, parameters)

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        try:
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._error(error) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.query("BEGIN IMMEDIATE")
        try:
            yield
            self.query("COMMIT")
        finally:
            if self._connection.in_transaction:
                self._connection.rollback()

    def close(self) -> None:
        self._connection.close()
        if self._lock:
            self._lock.release()
