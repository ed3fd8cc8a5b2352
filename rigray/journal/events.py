"""Events and dead letters as the journal holds them, and the queries that read them."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from rigray.errors import BadInput, Failure, NotFound, suggest
from rigray.journal.database import Database
from rigray.spec.values import Value, decode

EVENT_PREFIX = "ev"
"""Begins the id of each event in the inbox, and so of its run. No other run's id begins like this."""
REREAD = ":reread"
"""The outbox of refused messages that are to be decoded and routed again."""
PEER = "@"
"""Begins the name of the outbox of events for another deployment."""
STATUSES = (
    "waiting", "running", "failed", "retrying", "compensating", "compensated",
    "confirmed", "dead", "dropped", "ignored", "forwarded",
)  # fmt: skip
MAX_PAGE = 1000


class Arrival(msgspec.Struct, array_like=True, gc=False):
    """An event that has been read and routed. A stored format: add new fields at the end, with a default."""

    id: str
    event_id: str
    type: str
    source: str
    """The name of the source that took it in."""
    time: float
    payload: Value
    """With a `refusal`, the message's bytes instead."""
    key: str | None = None
    ordering: str | None = None
    input: Value | None = None
    """The run's input, where that is not the payload."""
    node: str | None = None
    deployment: str | None = None
    ignored: bool = False
    refusal: Failure | None = None
    headers: dict[str, str] | None = None
    """With a `refusal`, the headers that say how to read the bytes."""
    mark: str | None = None
    """The timer whose last firing this is."""
    trace: str | None = None


class Receipt(msgspec.Struct, array_like=True, gc=False):
    """What became of an arrival: `accepted`, `duplicate`, `ignored`, `dead`, or `full` if it was not taken."""

    status: str
    id: str | None = None
    run_id: str | None = None


class Outgoing(msgspec.Struct, array_like=True, gc=False):
    """An event in the outbox. `body` is a structured CloudEvent, and `id` is the same in every delivery."""

    id: str
    attempts: int
    body: bytes


class EventInfo(msgspec.Struct, frozen=True):
    """An event in the inbox, with the times of its three signals."""

    id: str
    event_id: str
    type: str
    source: str
    status: str
    run_id: str | None
    attempts: int
    received: float
    acted: float | None
    confirmed: float | None
    due: float | None
    """When it is next tried, or runs out of time."""


class DeadLetter(msgspec.Struct, kw_only=True):
    """Something that could not be delivered, and why. Lists leave out `payload` and `body`."""

    id: str
    kind: str
    """`event` whose run failed, `message` that was refused, `tool` call that failed, or `outgoing` event."""
    time: float
    cause: Failure
    type: str = ""
    source: str = ""
    """The name of the source, the tool or the sink."""
    run_id: str | None = None
    attempts: int = 0
    compensated: bool = False
    warnings: list[str] = []
    """Those of the run, which name each compensation that failed."""
    payload: Any = None
    body: bytes | None = None
    """The bytes of a refused message."""

    def filled(self, body: bytes) -> DeadLetter:
        """Return a copy that has its content."""
        if self.kind != "message":
            return msgspec.structs.replace(self, payload=decode(body))
        letter = msgspec.structs.replace(self, body=body)
        with contextlib.suppress(UnicodeDecodeError):
            letter.payload = body.decode()
        return letter


pack = msgspec.msgpack.Encoder().encode
unpack_arrival = msgspec.msgpack.Decoder(Arrival).decode
unpack_letter = msgspec.msgpack.Decoder(DeadLetter).decode
_EVENT_COLUMNS = "arrival, status, run, attempts, received, acted, confirmed, due"


def _event_info(row: tuple[Any, ...]) -> EventInfo:
    arrival = unpack_arrival(row[0])
    return EventInfo(arrival.id, arrival.event_id, arrival.type, arrival.source, *row[1:])


class StoredEvents:
    """Reads a store's inbox and dead letters. It needs no lease."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def event(self, id: str) -> EventInfo:
        """Return the event that has this id in the inbox, or raise `NotFound`."""
        return _event_info(self._one(f"SELECT {_EVENT_COLUMNS} FROM inbox WHERE id = ?", id, "event"))

    def events(self, status: str | None, *, limit: int, before: str | None) -> list[EventInfo]:
        """List events, newest first."""
        if status not in (None, *STATUSES):
            raise BadInput(f"there is no status {status!r:.60}.{suggest(status, STATUSES)}")
        where, given = ("1 = 1", []) if status is None else ("status = ?", [status])
        return [_event_info(row) for row in self._page(_EVENT_COLUMNS, "inbox", where, given, limit, before)]

    def stored_letter(self, id: str, content: str = "coalesce(original, body)") -> tuple[DeadLetter, bytes]:
        """Return a dead letter and the content that a redrive needs, or raise `NotFound`."""
        sql = f"SELECT letter, {content} FROM dead_letters WHERE id = ? AND held = 0"
        letter, body = self._one(sql, id, "dead letter")
        return unpack_letter(letter), body

    def dead_letter(self, id: str) -> DeadLetter:
        """Return a dead letter with its content, or raise `NotFound`."""
        letter, body = self.stored_letter(id, "body")
        return letter.filled(body)

    def dead_letters(self, *, limit: int, before: str | None) -> list[DeadLetter]:
        """List dead letters, newest first."""
        return [unpack_letter(data) for (data,) in self._page("letter", "dead_letters", "held = 0", [], limit, before)]

    def _one(self, sql: str, id: str, what: str) -> tuple[Any, ...]:
        for row in self._database.query(sql, [id]) if re.fullmatch(r"[\w-]{1,100}", id, re.ASCII) else ():
            return row
        raise NotFound(f"there is no {what} {id!r:.110}")

    def _page(
        self, columns: str, table: str, where: str, given: Sequence[Any], limit: int, before: str | None
    ) -> list[tuple[Any, ...]]:
        if not 1 <= limit <= MAX_PAGE:
            raise BadInput(f"the limit must be from 1 to {MAX_PAGE}, not {limit}")
        if before is not None:
            where += " AND position < ?"
            given = [*given, *self._one(f"SELECT position FROM {table} WHERE id = ?", before, "entry")]
        sql = f"SELECT {columns} FROM {table} WHERE {where} ORDER BY position DESC LIMIT ?"
        return self._database.query(sql, [*given, limit])
