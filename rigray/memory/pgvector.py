"""A memory in a PostgreSQL schema of its own, whose embeddings pgvector indexes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rigray.errors import BadInput, StoreError
from rigray.journal.database import Database, is_url, open_database
from rigray.memory import tables
from rigray.memory.keywords import Ids
from rigray.memory.sql_store import SqlStore
from rigray.memory.store import Store, Vectors
from rigray.spec.values import encode

MAX_DIMENSION = 16_000
_MAX_INDEXED_DIMENSION = 2000
_MAX_INDEXED_RESULTS = 1000
_CREATION_LOCK = 0x7269677261790001


def open_store(name: str, settings: dict[str, Any]) -> Store:
    """Open the store of a memory with `type: pgvector`."""
    if not is_url(settings["url"]):
        raise BadInput(f'memory "{name}" needs a url such as postgresql://user@host/database')
    return PgvectorStore(name, settings["url"], settings["collection"] or name)


class PgvectorStore(SqlStore):
    """Its search by embedding uses an HNSW index, and is exact where a filter turns down what that finds."""

    snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, name: str, url: str, collection: str) -> None:
        super().__init__(name)
        self._url = url
        self._collection = collection

    def connect(self, *, create: bool) -> Database | None:
        database = open_database(self._url, f"memory:{self._collection}", create=True)  # which no deployment is called
        try:
            if create and not tables.check_format(database):
                database.query("SELECT 1 FROM pg_advisory_lock(?)", [_CREATION_LOCK])
                database.prepare()
                if not tables.check_format(database):
                    tables.create(database)
                database.query("SELECT pg_advisory_unlock(?)", [_CREATION_LOCK])
            if tables.check_format(database):
                database.prepare()
                _find_extension(database)
                return database
        except BaseException:
            database.close()
            raise
        database.close()
        return None

    def reset_vectors(self, database: Database, dimension: int | None) -> None:
        if database.has_table("vectors"):  # asked first, since DROP would look in other schemas too
            database.execute("DROP TABLE vectors")
        if dimension is None:
            return
        if dimension > MAX_DIMENSION:
            raise BadInput(
                f"these embeddings have {dimension:,} dimensions, and pgvector takes {MAX_DIMENSION:,}. "
                "Use a smaller model, or a memory with type: sqlite."
            )
        database.query("SELECT 1 FROM pg_advisory_xact_lock(?)", [_CREATION_LOCK])
        if not database.query("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
            raise StoreError(f"{database.name} lacks the pgvector extension, which embeddings need. Install it.")
        database.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        _find_extension(database)
        database.execute(f"CREATE TABLE vectors (id BIGINT PRIMARY KEY, vector vector({dimension}) NOT NULL)")
        database.execute("ALTER TABLE vectors ALTER vector SET STORAGE MAIN")
        if dimension <= _MAX_INDEXED_DIMENSION:
            database.execute("CREATE INDEX ON vectors USING hnsw (vector vector_ip_ops)")

    def add_vectors(self, database: Database, rows: Iterable[tuple[int, Vectors]]) -> None:
        database.execute_many("INSERT INTO vectors VALUES (?, ?::text::vector)", ((id, _text(v)) for id, v in rows))

    def nearest(self, database: Database, vector: Vectors, limit: int, among: Ids | None) -> tuple[Ids, Vectors]:
        select = "SELECT id, vector <#> (SELECT ?::text::vector) AS distance FROM vectors"
        if among is None:
            database.execute(f"SET LOCAL hnsw.ef_search = {min(limit, _MAX_INDEXED_RESULTS)}")
            rows = database.query(f"{select} ORDER BY distance LIMIT ?", [_text(vector), limit])
        else:  # materialised, to keep the approximate index out of it
            rows = database.query(
                f"WITH near AS MATERIALIZED ({select} WHERE id = ANY (?::text::bigint[])) "
                "SELECT * FROM near ORDER BY distance, id LIMIT ?",
                [_text(vector), f"{{{_text(among)[1:-1]}}}", limit],
            )
        return np.array([row[0] for row in rows], np.int64), -np.array([row[1] for row in rows], np.float32)


def _find_extension(database: Database) -> None:
    """Put pgvector's schema on the search path, wherever it has been installed."""
    database.query(
        "SELECT set_config('search_path', current_setting('search_path') || ', ' || extnamespace::regnamespace, false) "
        "FROM pg_extension WHERE extname = 'vector'"
    )


def _text(numbers: Vectors | Ids) -> str:
    return encode(numbers.tolist()).decode()
