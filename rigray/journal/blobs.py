"""Large values are stored once. In their place a row holds a byte that no JSON has, and then a reference.

After a zero byte comes the name of a blob, made of its hash. After a one come the turns of a session's `history`,
which would else be stored again with each later turn.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from rigray.core import records
from rigray.errors import NotFound, StoreError
from rigray.journal.database import Batch, Database, select_among
from rigray.spec.sessions import SUMMARY
from rigray.spec.values import NULL, Value, join_dict, join_list

INLINE_BYTES = 400
_SHARED_BYTES = 8192
"""A smaller value is stored once for each run, under a name that begins with the run's number. New names then lie side
by side in their indexes, whereas each bare hash has two pages written: more than sharing it could save."""
decode_header = msgspec.msgpack.Decoder(records.Header).decode
_pack = msgspec.msgpack.Encoder().encode
_MARK, _TURNS_MARK = b"\0", b"\1"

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


class Turns(msgspec.Struct, array_like=True):
    """A `history`, by reference. A turn that has succeeded never changes, and a session is pruned whole."""

    runs: list[int]
    """Their numbers, newest first."""
    max_bytes: int
    """Older turns are left out once the history would take more."""
    summaries: dict[int, Value]

    def reference(self) -> Value:
        return _TURNS_MARK + _pack(self)


class BlobWriter:
    """Gathers the large values of one commit."""

    def __init__(self, references: Mapping[tuple[int, Value], Value]) -> None:
        self._references = references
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

    def stow_in[T: records.Record | records.Header](self, holder: T, run: int) -> T:
        if isinstance(holder, records.Begun) and (reference := self._references.get((run, holder.history))):
            return replace(holder, history=reference)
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
        if value.startswith(_TURNS_MARK):
            return self._history(msgspec.msgpack.decode(value[1:], type=Turns))
        if not value.startswith(_MARK):
            return value
        if value not in self._values:
            rows = self._database.query("SELECT value FROM blobs WHERE digest = ?", [value[1:]])
            if not rows:
                raise StoreError(f"the store {self._database.name} has lost the value {value[1:].hex()}")
            self._values[value] = rows[0][0]
        return self._values[value]

    def _history(self, turns: Turns) -> Value:
        sql = "SELECT number, header, output FROM runs WHERE number IN"
        rows = {
            number: (decode_header(header).input, output or NULL)
            for number, header, output in select_among(self._database, sql, turns.runs)
        }
        if len(rows) < len(turns.runs):
            raise NotFound("the session was deleted while it was being read")
        names = {part[1:] for pair in rows.values() for part in pair if part.startswith(_MARK)}
        sql = f"SELECT digest, value FROM blobs WHERE length(value) < {_SHARED_BYTES} AND digest IN"
        self._values.update((_MARK + name, value) for name, value in select_among(self._database, sql, names))
        found, size = [], 1
        for number in turns.runs:
            turn = dict(zip(("input", "output"), map(self.fetch, rows[number]), strict=True))
            if number in turns.summaries:
                turn[SUMMARY] = turns.summaries[number]
            if (size := size + len(joined := join_dict(turn)) + 1) > turns.max_bytes:
                break
            found.append(joined)
        return join_list(reversed(found))

    def fetch_in[T: records.Record | records.Header](self, holder: T) -> T:
        for name in VALUE_FIELDS.get(type(holder), ()):
            if value := getattr(holder, name):
                setattr(holder, name, self.fetch(value))
        return holder
