"""A memory in one SQLite file. Each process keeps the embeddings in arrays, and reads again the blocks that change."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

import filelock
import numpy as np

from rigray.errors import BadInput, StoreError
from rigray.journal.database import Database
from rigray.journal.sqlite import SqliteDatabase
from rigray.memory import tables
from rigray.memory.keywords import Ids, highest
from rigray.memory.sql_store import SqlStore
from rigray.memory.store import Store, Vectors
from rigray.memory.tables import BLOCK

_PATIENCE_S = 120
_PRAGMAS = (f"busy_timeout={_PATIENCE_S * 1000}", "cache_size=-32768")


class _Block(NamedTuple):
    stamp: int
    ids: Ids
    vectors: Vectors


def open_store(name: str, settings: dict[str, Any]) -> Store:
    """Open the store of a memory with `type: sqlite`."""
    path = settings["path"]
    if path.endswith("/") or os.path.isdir(path):
        path = os.path.join(path, f"{quote(name, safe='')}.sqlite")
    return SqliteStore(name, path)


class SqliteStore(SqlStore):
    """Its search by embedding is exact."""

    snapshot = "BEGIN"

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name)
        self._path = path
        self._opened: int | None = None
        self._blocks: dict[int, _Block] = {}

    def _inode(self) -> int | None:
        try:
            return os.stat(self._path).st_ino
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> StoreError:
        return StoreError(f"the memory in {self._path} cannot be used: {error.strerror or error}")

    def is_stale(self) -> bool:
        return self._inode() != self._opened

    def connect(self, *, create: bool) -> Database | None:
        if not create and self._inode() is None:
            return None
        database = SqliteDatabase(self._path, create=create)
        try:
            for pragma in _PRAGMAS:
                database.query(f"PRAGMA {pragma}")
            self._opened = self._inode()
            if self._holds_a_memory(database) or (create and self._create(database)):
                return database
        except BaseException:
            database.close()
            raise
        database.close()
        return None

    def _holds_a_memory(self, database: Database) -> bool:
        is_empty = not database.query("SELECT 1 FROM sqlite_master")
        if not (is_empty or tables.check_format(database)):
            raise BadInput(f"{self._path} is a database, but not a memory. Give the memory another path.")
        return not is_empty

    def _create(self, database: Database) -> bool:
        with self.writing():
            if not self._holds_a_memory(database):
                database.prepare()
                tables.create(database)
        return True

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Before SQLite 3.51.3, a commit can be lost if it meets the checkpoint that follows another's commit."""
        try:
            with filelock.FileLock(f"{os.path.realpath(self._path)}.lock", _PATIENCE_S, mode=0o600):
                yield
        except OSError as error:
            raise self._unusable(error) from None

    def reset_vectors(self, database: Database, dimension: int | None) -> None:
        database.execute("DROP TABLE IF EXISTS vectors")
        if dimension:
            database.execute("CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB NOT NULL)")

    def add_vectors(self, database: Database, rows: Iterable[tuple[int, Vectors]]) -> None:
        database.execute_many("INSERT INTO vectors VALUES (?, ?)", ((id, v.astype("<f4").tobytes()) for id, v in rows))

    def nearest(self, database: Database, vector: Vectors, limit: int, among: Ids | None) -> tuple[Ids, Vectors]:
        self._blocks = {
            number: held
            if (held := self._blocks.get(number)) and held.stamp == stamp
            else _load(database, number, stamp)
            for number, stamp in database.query("SELECT block, stamp FROM blocks ORDER BY block")
        }
        ids, cosines = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        for number, block in self._blocks.items():
            if among is None:
                ids.append(block.ids)
                cosines.append(block.vectors @ vector)
            elif len(wanted := among[slice(*np.searchsorted(among, [number * BLOCK, (number + 1) * BLOCK]))]):
                rows = np.searchsorted(block.ids, wanted)
                ids.append(wanted)
                cosines.append(
                    block.vectors[rows] @ vector if len(rows) < BLOCK // 4 else (block.vectors @ vector)[rows]
                )
        places = highest(all_cosines := np.concatenate(cosines), limit)
        return np.concatenate(ids)[places], all_cosines[places]


def _load(database: Database, number: int, stamp: int) -> _Block:
    rows = database.query(
        "SELECT id, vector FROM vectors WHERE id >= ? AND id < ? ORDER BY id", [number * BLOCK, (number + 1) * BLOCK]
    )
    vectors = np.frombuffer(b"".join(vector for _, vector in rows), "<f4").reshape(len(rows), -1)
    return _Block(stamp, np.array([id for id, _ in rows], np.int64), vectors)
