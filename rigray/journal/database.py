"""What the journal needs from a database, and opening the one that a store names."""

import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager
from typing import Any, Protocol

from rigray.errors import BadInput, StoreError
from rigray.spec.extras import require

Row = tuple[Any, ...]
Batch = tuple[str, Sequence[Sequence[Any]]]
"""A statement, and the parameters of each time that it is run."""
_MAX_PARAMETERS = 999
"""What SQLite takes in one statement, before version 3.32."""


class Rejected(StoreError):
    """The store works, and refuses these values. Trying them again would change nothing."""


class Database(Protocol):
    """One connection. Statements use `?` for parameters. A driver's errors are raised as `StoreError`."""

    name: str
    """The store as it is shown to people, with no password."""
    types: dict[str, str]
    """How it spells what a schema has in braces.

    `serial` is a primary key that counts up and never repeats. `rowid` only orders the rows that exist, which is
    cheaper; its table names its `key`. `only_key` ends a table whose columns are all in its primary key.
    """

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

    async def watch(self) -> None:
        """Raise `StoreError` once the connection, and with it the owner's lock, is lost. Return if it cannot be."""


def marks(values: Sized) -> str:
    """Write the parameters of an `IN (…)` that is given these values. With none, nothing matches."""
    return ", ".join("?" * len(values)) or "NULL"


def select_among(database: Database, sql: str, values: Iterable[Any], before: Sequence[Any] = ()) -> Iterator[Row]:
    """Run a query that ends with `IN` for any number of values."""
    listed = list(values)
    size = _MAX_PARAMETERS - len(before)
    for start in range(0, len(listed), size):
        part = listed[start : start + size]
        yield from database.query(f"{sql} ({marks(part)})", [*before, *part])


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
        from rigray.journal.sqlite import IN_MEMORY, SqliteDatabase, TemporaryDatabase

        return TemporaryDatabase() if store == IN_MEMORY else SqliteDatabase(store, create=create)
    postgres = require("rigray.journal.postgres", "postgres", f"the store {shown(store)}")
    database: Database = postgres.PostgresDatabase(store, deployment, create=create)
    return database
