"""Large values are stored once, by hash. In their place a row holds a zero byte, which no JSON has, and a name."""

from __future__ import annotations

import hashlib
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from rigray.core import records
from rigray.errors import StoreError
from rigray.journal.database import Batch, Database
from rigray.spec.values import Value

INLINE_BYTES = 400
_SHARED_BYTES = 8192
"""A smaller value is stored once for each run, under a name that begins with the run's number. New names then lie side
by side in their indexes, whereas each bare hash has two pages written: more than sharing it could save."""
_pack = msgspec.msgpack.Encoder().encode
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
        if len(value) < _SHARED_BYTES:
            digest = run.to_bytes(6) + digest[:16]
        self._values[digest] = value
        self._uses.add((run, digest))
        return _MARK + digest

    def stow_in(self, holder: _Holder, run: int) -> _Holder:
        for name in VALUE_FIELDS.get(type(holder), ()):
            if (value := getattr(holder, name)) and len(value) > INLINE_BYTES:
                holder = replace(holder, **{name: self.stow(value, run)})
        return holder

    def pack(self, log: list[Any], run: int) -> bytes:
        """Encode records, with names in place of their large values."""
        for record in log:
            for name in VALUE_FIELDS.get(type(record), ()):
                if (value := getattr(record, name)) and len(value) > INLINE_BYTES:
                    return _pack([self.stow_in(record, run) for record in log])
        return _pack(log)

    def batches(self) -> list[Batch]:
        if not self._values:
            return []
        return [
            ("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", list(self._values.items())),
            ("INSERT INTO blob_uses VALUES (?, ?) ON CONFLICT DO NOTHING", list(self._uses)),
        ]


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
