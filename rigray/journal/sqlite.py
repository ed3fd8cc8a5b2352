"""A journal's database in one SQLite file, readable by its owner only."""

import itertools
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from rigray.errors import BadInput, NotFound, StoreError
from rigray.journal.database import Batch, Rejected, Row

IN_MEMORY = ":memory:"
_WRONG_PLACE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)
_MAX_WAITING = 200
_TYPES = {
    "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",  # or the numbers of the newest rows would be given out again
    "rowid": "INTEGER PRIMARY KEY",
    "key": "UNIQUE",
    "only_key": "WITHOUT ROWID",
    "int": "INTEGER",
    "real": "REAL",
    "text": "TEXT",
    "bytes": "BLOB",
}
_PRAGMAS = (
    "synchronous=FULL",
    "fullfsync=ON",  # on macOS, a plain fsync stops at the drive's cache
    "journal_size_limit=67108864",  # the log grows for as long as another program reads, and is cut back afterwards
    "secure_delete=ON",
)


class SqliteDatabase:
    def __init__(self, path: str, *, create: bool) -> None:
        self.name = path
        self.types = _TYPES
        self._lock: filelock.BaseFileLock | None = None
        try:
            if path != IN_MEMORY and not os.path.exists(path):
                if not create:
                    raise NotFound(f"there is no store at {path}")
                Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                Path(path).touch(mode=0o600)
            file = "" if path == IN_MEMORY else path  # which overflows from its cache into a file with no name
            self._connection = sqlite3.connect(file, isolation_level=None, timeout=10, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self._wrong_place(error) from None
        try:
            for pragma in ("schema_version", *_PRAGMAS):  # none of which changes the file
                self._connection.execute(f"PRAGMA {pragma}")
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
        self.query(f"PRAGMA journal_mode={'MEMORY' if self.name == IN_MEMORY else 'WAL'}")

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

    async def watch(self) -> None:
        pass

    def close(self) -> None:
        self._connection.close()
        if self._lock:
            self._lock.release()


class TemporaryDatabase(SqliteDatabase):
    """The store of a deployment that has none. Nobody else sees it, so writes can wait until something reads."""

    def __init__(self) -> None:
        super().__init__(IN_MEMORY, create=True)
        self._waiting: list[Batch] = []

    def write_later(self, batches: list[Batch]) -> None:
        self._waiting += batches
        if len(self._waiting) > _MAX_WAITING:
            self._catch_up()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        if self._waiting:
            self._catch_up()
        return super().query(sql, parameters)

    def _catch_up(self) -> None:
        waiting, self._waiting = self._waiting, []
        with self.transaction():
            for sql, alike in itertools.groupby(waiting, key=lambda batch: batch[0]):
                self.execute_many(sql, [row for _, rows in alike for row in rows])
