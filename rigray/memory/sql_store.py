"""A memory in SQL tables: all that the SQLite and the PostgreSQL store have in common."""

import abc
import contextlib
import functools
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from rigray.errors import Conflict, NotFound, StoreError
from rigray.journal.database import Database, select_among
from rigray.memory import keywords, ranking, tables
from rigray.memory.chunks import Chunk
from rigray.memory.keywords import Ids
from rigray.memory.store import Document, EmbeddingChanged, Entry, Filter, Passage, Vectors
from rigray.memory.terms import passage_terms
from rigray.spec.values import decode, digest, encode

_SAME = "source = ? AND version = ? AND pending = ?"


class SqlStore(abc.ABC):
    """A `Store`. A subclass connects, and keeps the embeddings. Reading never creates a memory."""

    snapshot: ClassVar[str]
    """The statement that begins a transaction which reads one state of the database."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._database: Database | None = None

    @abc.abstractmethod
    def connect(self, *, create: bool) -> Database | None:
        """Open the database. Return None if it holds no memory, unless that is to be created."""

    @abc.abstractmethod
    def reset_vectors(self, database: Database, dimension: int | None) -> None:
        """Drop the `vectors` table, and make it anew if there is a dimension."""

    @abc.abstractmethod
    def add_vectors(self, database: Database, rows: Iterable[tuple[int, Vectors]]) -> None:
        """Store embeddings, by passage id."""

    @abc.abstractmethod
    def nearest(self, database: Database, vector: Vectors, limit: int, among: Ids | None) -> tuple[Ids, Vectors]:
        """Return the nearest passages, of all or of the given ones, with their cosines."""

    def is_stale(self) -> bool:
        """Say whether the open connection no longer leads to the memory."""
        return False

    def writing(self) -> contextlib.AbstractContextManager[None]:
        """Hold whatever a write needs besides its transaction."""
        return contextlib.nullcontext()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _use[T](self, action: Callable[[Database], T], *, create: bool) -> T | None:
        with self._lock:
            try:
                if self._database and (self.is_stale() or not tables.check_format(self._database)):
                    self._disconnect()
            except StoreError:  # the connection may have been lost while it was idle
                self._disconnect()
            self._database = self._database or self.connect(create=create)
            try:
                return action(self._database) if self._database else None
            except StoreError:
                self._disconnect()
                raise

    def _read[T](self, action: Callable[[Database], list[T]]) -> list[T]:
        def read(database: Database) -> list[T]:
            database.execute(self.snapshot)
            try:
                return action(database)
            finally:
                database.execute("ROLLBACK")

        return self._use(read, create=False) or []

    def _write[T](self, action: Callable[[Database, int], T], *, create: bool = True) -> T | None:
        def write(database: Database) -> T:
            with self.writing(), database.transaction():
                database.execute("UPDATE rigray_memory SET clock = clock + 1")  # whose lock makes writers take turns
                return action(database, database.query("SELECT clock FROM rigray_memory")[0][0])

        return self._use(write, create=create)

    def _check_model(self, database: Database, model: str | None, vectors: Vectors | None) -> bool:
        """Refuse embeddings that cannot be compared with the stored ones. Say whether there are any passages."""
        if not database.query("SELECT 1 FROM blocks LIMIT 1"):
            return False
        [(stored, dimension)] = database.query("SELECT model, dimension FROM rigray_memory")
        given = None if vectors is None else vectors.shape[-1]
        if stored != model or given not in (None, dimension):
            raise EmbeddingChanged(
                f'memory "{self._name}" was built with {_describe(stored, dimension)}, and is now used with '
                f"{_describe(model, given)}. Go back to the first, or run: rigray memory reindex FILE"
            )
        return True

    def _set_model(self, database: Database, model: str | None, vectors: Vectors | None) -> None:
        dimension = None if vectors is None else vectors.shape[-1]
        database.execute("UPDATE rigray_memory SET model = ?, dimension = ?", [model, dimension])
        self.reset_vectors(database, dimension)

    # Reading.

    def search(self, query: str, vector: Vectors | None, model: str | None, top_k: int, only: Filter) -> list[Passage]:
        def search(database: Database) -> list[Passage]:
            if not self._check_model(database, model, vector):
                return []
            nearest = None if vector is None else functools.partial(self.nearest, database, vector)
            return ranking.search(database, query, nearest, top_k, only)

        return self._read(search)

    def is_empty(self) -> bool:
        return not self._read(lambda database: database.query("SELECT 1 FROM blocks LIMIT 1"))

    def entries(self, *, pending: bool = False) -> list[Entry]:
        sql = (
            "SELECT id, source, version, pending, latest, size, added, expires, author, metadata FROM documents "
            f"WHERE {'pending = 1' if pending else '1 = 1'} ORDER BY id"
        )
        return [_entry(*row) for row in self._read(lambda database: database.query(sql))]

    def chunks(self, document: int) -> list[Chunk]:
        return self._read(lambda database: list(_passages(database, document).values()))

    # Writing.

    def refresh(self, documents: Sequence[Document], model: str | None) -> list[Document]:
        def refresh(database: Database, clock: int) -> list[Document]:
            self._check_model(database, model, None)
            others, sources = [], []
            for document in documents:
                rows = database.query(f"SELECT id, digest FROM documents WHERE {_SAME}", _identity(document))
                if rows and rows[0][1] == digest(document.chunks, 32):
                    database.execute(
                        "UPDATE documents SET clock = ?, expires = ?, metadata = ? WHERE id = ?",
                        [clock, document.expires, encode(document.metadata), rows[0][0]],
                    )
                    database.execute("DELETE FROM labels WHERE document = ?", [rows[0][0]])
                    _add_labels(database, {rows[0][0]: document})
                    sources.append(document.source)
                else:
                    others.append(document)
            _mark_latest(database, sources)
            return others

        return self._write(refresh) or []

    def put(self, documents: Sequence[Document], model: str | None) -> None:
        unique = list({_identity(document): document for document in documents}.values())
        filled = [document for document in unique if document.chunks]
        terms = [passage_terms(chunk.searched) for document in filled for chunk in document.chunks]

        def put(database: Database, clock: int) -> None:
            for document in filled if model else filled[:1]:
                if not self._check_model(database, model, document.vectors):
                    self._set_model(database, model, document.vectors)
                    break
            same = f"SELECT id FROM documents WHERE {_SAME}"
            removed = _delete(database, [id for d in unique for (id,) in database.query(same, _identity(d))])
            [(first,)] = database.query("SELECT next_id FROM rigray_memory")
            numbered, next_id = {}, first
            for document in filled:
                numbered[next_id] = document
                next_id += len(document.chunks)
            database.execute("UPDATE rigray_memory SET next_id = ?", [next_id])
            _insert(database, numbered, clock)
            if model and numbered:
                self.add_vectors(database, _by_passage({id: document.vectors for id, document in numbered.items()}))
            keywords.update(database, dict(enumerate(terms, first)), removed)
            _mark_latest(database, [document.source for document in unique])

        self._write(put)

    def review(self, documents: Sequence[int], *, approve: bool) -> None:
        def review(database: Database, clock: int) -> None:
            sql = "SELECT id, source, version FROM documents WHERE pending = 1 AND id IN"
            found = {id: rest for id, *rest in select_among(database, sql, documents)}
            for id in documents:
                if id not in found:
                    raise NotFound(f'nothing with the id {id} waits for review in memory "{self._name}"')
            unwanted = list(found)
            if approve:
                same = f"SELECT id FROM documents WHERE {_SAME}"
                unwanted = [id for rest in found.values() for (id,) in database.query(same, [*rest, 0])]
            keywords.update(database, {}, _delete(database, unwanted))
            database.execute_many(
                "UPDATE documents SET pending = 0, clock = ? WHERE id = ?", [(clock, i) for i in found]
            )
            _mark_latest(database, [source for source, _ in found.values()])

        self._write(review)

    def remove(self, documents: Sequence[int]) -> None:
        def remove(database: Database, clock: int) -> None:
            found: dict[int, str] = dict(
                select_among(database, "SELECT id, source FROM documents WHERE id IN", documents)
            )
            keywords.update(database, {}, _delete(database, list(found)))
            _mark_latest(database, found.values())

        self._write(remove, create=False)

    def replace_vectors(self, vectors: dict[int, Vectors | None], model: str | None) -> None:
        def replace(database: Database, clock: int) -> None:
            ids = [id for (id,) in database.query("SELECT id FROM documents")]
            if not vectors.keys() >= set(ids):
                raise Conflict(f'memory "{self._name}" was added to meanwhile, and is as it was. Repeat the command.')
            self._set_model(database, model, vectors[ids[0]] if ids else None)
            if model and ids:
                self.add_vectors(database, _by_passage({id: vectors[id] for id in ids}))
            database.execute("UPDATE blocks SET stamp = ?", [secrets.randbits(62)])

        self._write(replace, create=False)


def _describe(model: str | None, dimension: int | None) -> str:
    return (
        f'the embedding model "{model}"{f" ({dimension} dimensions)" * bool(dimension)}' if model else "no embeddings"
    )


def _identity(document: Document) -> tuple[str, str, int]:
    return document.source, document.version or "", int(document.pending)


def _by_passage(vectors: dict[int, Vectors | None]) -> Iterable[tuple[int, Vectors]]:
    return (row for first, matrix in vectors.items() if matrix is not None for row in enumerate(matrix, first))


def _entry(*row: Any) -> Entry:
    id, source, version, pending, latest, size, added, expires, author, metadata = row
    has_expired = expires is not None and expires <= time.time()
    status = "pending" if pending else "expired" if has_expired else "current" if latest else "superseded"
    return Entry(
        id=id,
        source=source,
        version=version or None,
        status=status,
        passages=size,
        added=ranking.iso_time(added) or "",
        expires=ranking.iso_time(expires),
        author=author,
        metadata=decode(metadata),
    )


def _passages(database: Database, document: int) -> dict[int, Chunk]:
    rows = database.query(
        "SELECT p.id, heading, text FROM documents d JOIN passages p ON p.id >= d.id AND p.id < d.id + d.size "
        "WHERE d.id = ? ORDER BY p.id",
        [document],
    )
    return {id: Chunk(heading, text) for id, heading, text in rows}


def _insert(database: Database, documents: dict[int, Document], clock: int) -> None:
    database.execute_many(
        "INSERT INTO documents VALUES (?, ?, ?, ?, 0, ?, ?, ?, ?, ?, ?, ?)",
        [
            (
                id,
                *_identity(d),
                clock,
                len(d.chunks),
                digest(d.chunks, 32),
                time.time(),
                d.expires,
                d.author,
                encode(d.metadata),
            )
            for id, d in documents.items()
        ],
    )
    database.execute_many(
        "INSERT INTO passages VALUES (?, ?, ?, ?)",
        [(id, first, *chunk) for first, d in documents.items() for id, chunk in enumerate(d.chunks, first)],
    )
    _add_labels(database, documents)


def _add_labels(database: Database, documents: dict[int, Document]) -> None:
    rows = [(id, label) for id, document in documents.items() for label in ranking.labels(document.metadata)]
    database.execute_many("INSERT INTO labels VALUES (?, ?)", rows)


def _delete(database: Database, documents: list[int]) -> dict[int, Counter[str]]:
    """Delete documents, and return the terms of their passages, which the keyword index still has to forget."""
    chunks = {id: chunk for document in documents for id, chunk in _passages(database, document).items()}
    for table in ("passages", "vectors") if chunks and database.has_table("vectors") else ("passages",):
        database.execute_many(f"DELETE FROM {table} WHERE id = ?", [(id,) for id in chunks])
    database.execute_many("DELETE FROM labels WHERE document = ?", [(id,) for id in documents])
    database.execute_many("DELETE FROM documents WHERE id = ?", [(id,) for id in documents])
    return {id: passage_terms(chunk.searched) for id, chunk in chunks.items()}


def _mark_latest(database: Database, sources: Iterable[str]) -> None:
    newest = "SELECT id FROM documents WHERE source = ? AND pending = 0 ORDER BY clock DESC, id DESC LIMIT 1"
    database.execute_many(
        f"UPDATE documents SET latest = CASE WHEN id = ({newest}) THEN 1 ELSE 0 END WHERE source = ?",
        [(source, source) for source in set(sources)],
    )
