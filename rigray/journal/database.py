"""What the journal needs from a database, and opening the one that a store names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from rigray.errors import BadInput, StoreError

Row = tuple[Any, ...]


class Rejected(StoreError):
    """The store works, and refuses these values. Trying them again would change nothing."""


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

    def check_usable(self) -> None:
        """Raise the error that would keep a journal from being kept here. This changes nothing."""

    def prepare(self) -> None:
        """Set the database up for writing. Called by the owner, once the stored format is known to be readable."""


def is_url(store: str) -> bool:
    return "://" in store


def shown(store: str) -> str:
    """Return a store without its password and options. Raises `BadInput` for a URL that rigray cannot use."""
    if not is_url(store):
        return store
    scheme, _, rest = store.partition("://")
    if scheme not in ("postgresql", "postgres"):
        raise BadInput(
            f"a store is the path of a SQLite file or a postgresql:// URL, and this one starts with {scheme[:30]}://"
        )
    login, at, place = rest.rpartition("@")
    if re.search("[/@]", login):  # the driver would take part of the password for the host, and show it
        raise BadInput('in a store\'s URL, write "@" as %40 and "/" as %2F within the user, password and options')
    return f"postgresql://{login.partition(':')[0]}{at}{place.partition('?')[0]}"


def open_database(store: str, deployment: str | None = None, *, create: bool = False) -> Database:
    """Open a store: the path of a SQLite file, or a PostgreSQL URL with the deployment's name.

    For reading, the name may be left out if the database holds only one.
    """
    if not is_url(store):
        from rigray.journal.sqlite import SqliteDatabase

        return SqliteDatabase(store, create=create)
    name = shown(store)
    try:
        from rigray.journal.postgres import PostgresDatabase
    except ImportError:
        raise BadInput(f"the store {name} needs a driver: pip install 'rigray[postgres]'") from None
    return PostgresDatabase(store, deployment, create=create)
