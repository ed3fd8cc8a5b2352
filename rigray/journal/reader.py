"""Reads runs, revisions and questions from a journal. It never unpickles, and needs no lease."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from rigray.core.records import AnyRecord, Begun, Header, Question
from rigray.errors import Failure, NotFound
from rigray.journal import schema
from rigray.journal.blobs import BlobReader, decode_header
from rigray.journal.database import Database, open_database
from rigray.spec.revision import Bundle, Change, Revision
from rigray.spec.values import NULL, Value

_decode_records = msgspec.msgpack.Decoder(list[AnyRecord]).decode
_RUN_COLUMNS = "header, status, revision, ended, output, failure"
_UNFINISHED = "status != 'succeeded' AND status"  # the first half lets the partial index be used
LAST_RUN_NOTE = "last run number"
"""The note that pruning leaves, so that no run gets the number of one that was deleted."""
_ROWS = 32
"""How many rows are fetched at a time where there may be very many."""


@dataclass(slots=True)
class StoredRun:
    header: Header
    status: str
    ended: float | None
    output: Value
    failure: Failure | None


class JournalReader:
    def __init__(self, database: Database) -> None:
        self.database = database

    @classmethod
    def open(cls, store: str, deployment: str | None = None) -> JournalReader:
        database = open_database(store, deployment)
        if schema.check_format(database) is None:
            database.close()
            raise NotFound(f"{database.name} holds no deployment")
        return cls(database)

    def close(self) -> None:
        self.database.close()

    def deployment_name(self) -> str:
        return str(self.database.query("SELECT name FROM deployment")[0][0])

    # Runs.

    def runs(self, where: str, parameters: Sequence[Any] = (), *, values: bool = True) -> list[StoredRun]:
        """Select runs by the rest of a SQL statement. Without `values`, large ones are left as references."""
        blobs, found = BlobReader(self.database), []
        for header, status, revision, ended, output, failure in self.database.query(
            f"SELECT {_RUN_COLUMNS} FROM runs WHERE {where}", parameters
        ):
            run = StoredRun(
                decode_header(header),
                status,
                ended,
                output or NULL,
                failure and msgspec.json.decode(failure, type=Failure),
            )
            run.header.revision = revision
            if values:
                blobs.fetch_in(run.header)
                run.output = blobs.fetch(run.output)
            found.append(run)
        return found

    def run(self, run_id: str) -> StoredRun | None:
        return next(iter(self.runs("id = ?", [run_id])), None)

    def require_run(self, run_id: str) -> StoredRun:
        if run := self.run(run_id):
            return run
        raise NotFound(f'there is no run "{run_id}" in {self.database.name}')

    def run_with_key(self, key: str) -> StoredRun | None:
        return next(iter(self.runs("key = ?", [key])), None)

    def runs_with_status(self, status: str) -> list[StoredRun]:
        """Return the runs with a status other than `succeeded`, oldest first."""
        return self.runs(f"{_UNFINISHED} = ? ORDER BY number", [status])

    def records(self, header: Header) -> list[AnyRecord]:
        blobs = BlobReader(self.database)
        return [blobs.fetch_in(record) for record in self.bare_records(header.number)]

    def bare_records(self, number: int) -> list[AnyRecord]:
        """Return a run's records, with references in place of their large values."""
        rows = self.database.query("SELECT records FROM records WHERE run = ? ORDER BY position", [number])
        return [record for (data,) in rows for record in _decode_records(data)]

    def each_record(self, header: Header, *, history: bool = True) -> Iterator[AnyRecord]:
        """Yield the records that a run has now, fetching a few at a time. Commits may come in between."""
        blobs, after, query = BlobReader(self.database), 0, self.database.query
        [(last,)] = query("SELECT coalesce(max(position), 0) FROM records WHERE run = ?", [header.number])
        sql = "SELECT position, records FROM records WHERE run = ? AND position > ? AND position <= ? ORDER BY position"
        while after < last:
            if not (rows := query(f"{sql} LIMIT {_ROWS}", [header.number, after, last])):
                raise NotFound(f'the run "{header.id}" was deleted while it was being read')
            after = rows[-1][0]
            records = (record for _, data in rows for record in _decode_records(data))
            yield from (blobs.fetch_in(record) for record in records if history or not isinstance(record, Begun))

    def family(self, root: str) -> Iterator[StoredRun]:
        """Yield a run and then all that descend from it, fetching a few at a time."""
        runs = self.runs("id = ?", [root])
        while runs:
            yield from runs
            runs = self.runs(f"root = ? AND number > ? ORDER BY number LIMIT {_ROWS}", [root, runs[-1].header.number])

    def last_run_number(self) -> int:
        [(stored,)] = self.database.query("SELECT coalesce(max(number), 0) FROM runs")
        return int(max(stored, self.note(LAST_RUN_NOTE) or 0))

    def next_wake(self) -> float | None:
        wake: float | None = self.database.query("SELECT min(wake) FROM runs WHERE wake IS NOT NULL")[0][0]
        return wake

    def due(self, now: float, limit: int) -> list[str]:
        """Return the ids of parked runs that have something to do by now."""
        rows = self.database.query("SELECT id FROM runs WHERE wake IS NOT NULL AND wake <= ? LIMIT ?", [now, limit])
        return [run_id for (run_id,) in rows]

    def questions(self, where: str = "1 = 1", parameters: Sequence[Any] = (), *, limit: int = 2**62) -> list[Question]:
        rows = self.database.query(
            f"SELECT question FROM questions WHERE {where} ORDER BY asked, id LIMIT ?", [*parameters, limit]
        )
        return [msgspec.msgpack.decode(data, type=Question) for (data,) in rows]

    # Revisions.

    def changes(self) -> list[Change]:
        rows = self.database.query("SELECT change FROM revisions ORDER BY number")
        return [msgspec.json.decode(data, type=Change) for (data,) in rows]

    def revision(self, number: int) -> Revision:
        rows = self.database.query("SELECT revision FROM revisions WHERE number = ?", [number])
        if not rows:
            raise NotFound(f"there is no revision {number}")
        return msgspec.json.decode(rows[0][0], type=Revision)

    def bundle(self, digest: str) -> Bundle | None:
        rows = self.database.query("SELECT bundle FROM bundles WHERE digest = ?", [digest])
        return msgspec.msgpack.decode(rows[0][0], type=Bundle) if rows else None

    def note(self, name: str) -> Any:
        rows = self.database.query("SELECT note FROM notes WHERE name = ?", [name])
        return msgspec.json.decode(rows[0][0]) if rows else None
