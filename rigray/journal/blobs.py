"""Large values are stored once, by hash. In their place a row holds a zero byte, which no JSON has, and the hash."""

from __future__ import annotations

import hashlib
from typing import Any, TypeVar

from msgspec.structs import replace

from rigray.core import records
from rigray.errors import StoreError
from rigray.journal.database import Database
from rigray.spec.values import Value

INLINE_BYTES = 400
_MARK = b"\0"
_Holder = TypeVar("_Holder", bound=records.Record | records.Header)

VALUE_FIELDS: dict[type[Any], tuple[str, ...]] = {
    records.Header: ("input",),
    records.Opened: ("value",),
    records.Attempted: ("value", "input"),
    records.Substituted: ("value",),
    records.Called: ("value",),
    records.Returned: ("value", "input"),
    records.Undo: ("value",),
    records.Begun: ("history",),
}


class BlobWriter:
    """Gathers the large values of one commit."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Value, bytes]] = {}
        self._values: dict[bytes, Value] = {}
        self._uses: set[tuple[int, bytes]] = set()

    def stow(self, value: Value, run: int) -> Value:
        if len(value) <= INLINE_BYTES:
            return value
        if id(value) not in self._seen:  # one node's output is the next one's input
            self._seen[id(value)] = (value, hashlib.sha256(value).digest())
        digest = self._seen[id(value)][1]
        self._values[digest] = value
        self._uses.add((run, digest))
        return _MARK + digest

    def stow_in(self, holder: _Holder, run: int) -> _Holder:
        values = {name: getattr(holder, name) for name in VALUE_FIELDS.get(type(holder), ())}
        large = {name: self.stow(value, run) for name, value in values.items() if value and len(value) > INLINE_BYTES}
        return replace(holder, **large) if large else holder

    def write(self, database: Database) -> None:
        if self._values:
            database.execute_many("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", self._values.items())
            database.execute_many("INSERT INTO blob_uses VALUES (?, ?) ON CONFLICT DO NOTHING", self._uses)


class BlobReader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._values: dict[bytes, Value] = {}

    def fetch(self, value: Value) -> Value:
        if not value.startswith(_MARK):
            return value
        if value not in self._values:
            rows = self._database.query("SELECT value FROM blobs WHERE digest = ?", [value[1:]])
            if not rows:
                raise StoreError(f"the store {self._database.name} has lost the value {value[1:].hex()}")
            self._values[value] = rows[0][0]
        return self._values[value]

    def fetch_in(self, holder: _Holder) -> _Holder:
        for name in VALUE_FIELDS.get(type(holder), ()):
            if value := getattr(holder, name):
                setattr(holder, name, self.fetch(value))
        return holder
