"""What the journal needs from a database, and opening the one that a store names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Row = tuple[Any, ...]


class Database(Protocol):
    """One connection. Statements use `?` for parameters. A driver's errors are raised as `StoreError`."""

    name: str
    """The store as it is shown to people, with no password."""
    types: dict[str, str]
    """How it spells `{serial}`, `{int}`, `{real}` and `{bytes}` in the schema."""

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> None: ...
    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...
    def has_table(self, table: str) -> bool: ...
    def close(self) -> None: ...

    def transaction(self) -> AbstractContextManager[None]:
        """Write atomically. When the block ends, the writes are on disk."""

    def try_lock(self) -> bool:
        """Take the owner's lock, which is freed when this connection is closed or its process dies."""

    def prepare(self) -> None:
        """Set the database up for writing. Called by the owner, once the stored format is known to be readable."""


def open_database(store: str, deployment: str | None = None, *, create: bool = False) -> Database:
    """Open a store: the path of a SQLite file, or a PostgreSQL URL with the deployment's name."""
    from rigray.journal.sqlite import SqliteDatabase

    return SqliteDatabase(store, create=create)
