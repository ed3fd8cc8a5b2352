"""Deletes what has ended and is needed no more, in short transactions with a pause after each.

A run goes in two stages. One transaction removes all by which it can be found, and lists its number in `pruned`.
Its records and large values are swept afterwards, by this pruning or, after a kill, by the next.
"""

from collections.abc import Container, Sequence
from typing import Any

from msgspec.structs import replace

from rigray.journal.database import marks
from rigray.journal.events import pack, unpack_arrival
from rigray.journal.needs import OVER, Needs, Root
from rigray.journal.reader import LAST_RUN_NOTE, JournalReader
from rigray.journal.turns import Query
from rigray.journal.writer import SET_NOTE, Journal
from rigray.spec.retention import Pruned

_STRETCH = 200
"""How many runs or events are looked at in a turn."""
_ROWS, _BYTES = 500, 4 * 2**20
"""About how much a turn deletes."""
_REMOVALS = (
    "INSERT INTO pruned SELECT number FROM runs WHERE id IN ({})",
    "INSERT INTO pruned SELECT number FROM runs WHERE root IN ({})",
    "DELETE FROM traces WHERE run IN (SELECT number FROM runs WHERE id IN ({}))",
    "DELETE FROM runs WHERE id IN ({})",
    "DELETE FROM runs WHERE root IN ({})",
    "DELETE FROM audit WHERE run IN ({})",
    "DELETE FROM questions WHERE root IN ({})",
    "DELETE FROM forks WHERE run IN ({})",
)


class Pruner:
    """One pass over a store. Given a reader and not the owner's journal, it is a dry run."""

    def __init__(
        self, journal: JournalReader, before: float, keys_before: float | None, active: Container[str] = ()
    ) -> None:
        self._reader = journal
        self._owner = journal if isinstance(journal, Journal) else None
        self._query = journal.database.query
        self._before = before
        self._keys_before = 0.0 if keys_before is None else keys_before
        self._needs = Needs(journal, before, self._keys_before, active)
        self._report = Pruned(dry_run=self._owner is None)

    def prune(self) -> Query[Pruned]:
        """Go from the newest run back, so that a fork has gone by the time that its source is looked at."""
        yield from self._sweep()
        yield from self._needs.gather()
        [(low,)] = self._query("SELECT coalesce(min(number), 1) FROM runs")
        top = self._reader.last_run_number()
        while top >= low:
            top = self._remove_from(top)
            yield
            yield from self._sweep()
        yield from self._prune_inbox()
        return self._report

    def _remove_from(self, top: int) -> int:
        """Remove some runs from this number down, and return the number at which to go on."""
        going: list[Root] = []
        rows, bottom, report = 0, top - _STRETCH, self._report
        for first in self._needs.old_roots(bottom, top):
            roots = self._needs.inseparable(first)
            if need := self._needs.of(roots):
                if old := sum(1 for root in roots if root.is_old):
                    report.spared[need] = report.spared.get(need, 0) + old
            else:
                going += roots
                self._needs.release(roots, remember_all=report.dry_run)
            if (rows := rows + sum(1 + root.children + root.audit_entries for root in roots)) >= _ROWS:
                bottom = first.number - 1
                break
        report.runs += len(going)
        report.child_runs += sum(root.children for root in going)
        report.audit_entries += sum(root.audit_entries for root in going)
        if going and self._owner:
            self._remove(self._owner, going)
        return bottom

    def _remove(self, journal: Journal, roots: list[Root]) -> None:
        with journal.transaction() as database:
            database.execute(SET_NOTE, [LAST_RUN_NOTE, str(journal.last_run_number()).encode()])
            for start in range(0, len(roots), _STRETCH):
                ids = [root.id for root in roots[start : start + _STRETCH]]
                for sql in _REMOVALS:
                    database.execute(sql.format(marks(ids)), ids)

    def _sweep(self) -> Query[None]:
        while self._owner and (numbers := [n for (n,) in self._query(f"SELECT run FROM pruned LIMIT {_STRETCH}")]):
            theirs = f"run IN ({marks(numbers)})"
            records = self._some(f"SELECT run, position, length(records) FROM records WHERE {theirs}", numbers)
            size = "(SELECT length(value) FROM blobs WHERE blobs.digest = blob_uses.digest)"
            uses = self._some(f"SELECT run, digest, {size} FROM blob_uses WHERE {theirs}", numbers)
            with self._owner.transaction() as database:
                database.execute_many("DELETE FROM records WHERE run = ? AND position = ?", records)
                database.execute_many("DELETE FROM blob_uses WHERE run = ? AND digest = ?", uses)
                database.execute_many(
                    "DELETE FROM blobs WHERE digest = ? AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = ?)",
                    [[digest, digest] for _, digest in uses],
                )
                database.execute(
                    f"DELETE FROM pruned WHERE {theirs} AND NOT EXISTS (SELECT 1 FROM records WHERE run = pruned.run) "
                    "AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE run = pruned.run)",
                    numbers,
                )
            yield

    def _some(self, sql: str, parameters: Sequence[Any]) -> list[list[Any]]:
        """Return a turn's worth of rows, without their last column, which is their size."""
        found, total = [], 0
        for *row, size in self._query(f"{sql} LIMIT {_ROWS}", parameters):
            found.append(row)
            if (total := total + (size or 0)) >= _BYTES:
                break
        return found

    def _prune_inbox(self) -> Query[None]:
        """An event goes after its run. If its key has to stay, it loses only its payload."""
        [(after, last)] = self._query(
            "SELECT coalesce((SELECT min(position) FROM inbox), 1) - 1, coalesce((SELECT max(position) FROM inbox), 0)"
        )
        while after < last:
            old = f"position > ? AND position <= ? AND {OVER} AND coalesce(confirmed, received) < ?"
            stays = "(SELECT id FROM runs WHERE runs.id = inbox.run)"
            rows = self._some(
                f"SELECT position, {stays}, length(arrival) FROM inbox WHERE {old} ORDER BY position",
                [after, after + _STRETCH, self._before],
            )
            after = rows[-1][0] if rows else after + _STRETCH
            self._remove_events([position for position, run in rows if run is None or run in self._needs.released])
            yield

    def _remove_events(self, positions: list[int]) -> None:
        gone, emptied = [], []
        sql = "SELECT position, key, coalesce(confirmed, received), arrival FROM inbox WHERE position IN"
        for position, key, ended, packed in self._query(f"{sql} ({marks(positions)})", positions):
            if key is None or ended < self._keys_before:
                gone.append([position])
            elif (arrival := unpack_arrival(packed)).payload:
                emptied.append([pack(replace(arrival, payload=b"", input=None, headers=None, refusal=None)), position])
        self._report.events += len(gone) + len(emptied)
        if self._owner and (gone or emptied):
            with self._owner.transaction() as database:
                database.execute_many("DELETE FROM inbox WHERE position = ?", gone)
                database.execute_many("UPDATE inbox SET arrival = ? WHERE position = ?", emptied)
