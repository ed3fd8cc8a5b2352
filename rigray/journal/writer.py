"""The journal as its one owner holds it: under a lease, whose epoch every commit checks."""

import itertools
import os
import socket
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from rigray.core.board import Commands
from rigray.core.engine import FINISHED
from rigray.core.records import Question
from rigray.core.state import Run
from rigray.errors import AlreadyOwned, BadInput, StoreError
from rigray.journal import schema
from rigray.journal.blobs import BlobReader, BlobWriter, Turns
from rigray.journal.database import Batch, Database, Rejected
from rigray.journal.reader import JournalReader
from rigray.journal.sqlite import TemporaryDatabase
from rigray.spec.revision import Bundle, Change, Revision
from rigray.spec.values import Value

_pack = msgspec.msgpack.Encoder().encode
_LOCK_PATIENCE_S = 2.0
"""An owner that has just been killed may take a moment to let go."""
_BAD_VALUE = (Rejected, OverflowError, UnicodeError)
_Statement = tuple[str, Sequence[Any]]
_CHECK_EPOCH = "UPDATE deployment SET epoch = NULL WHERE epoch != ?"
"""Is refused if the lease has gone, and else changes nothing. Unlike a query, it need not be waited for."""
_ACCEPT = """INSERT INTO runs (number, id, status, revision, key, session, root, created, header)
    VALUES (?, ?, 'running', ?, ?, ?, ?, ?, ?)"""
_LOG = "INSERT INTO records (run, records) VALUES (?, ?)"
_LOG_ALONE = "INSERT INTO records (run, records) VALUES (CASE (SELECT epoch FROM deployment) WHEN ? THEN ? END, ?)"
"""Checks the lease as it writes, and so is a whole transaction."""
_SET_STATUS = """UPDATE runs SET status = ?, revision = ?, ended = ?, wake = ?, output = ?, failure = ?, failed_node = ?
    WHERE number = ?"""
SET_NOTE = "INSERT INTO notes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET note = excluded.note"


class UnstorableRuns(StoreError):
    """A commit failed because of what it holds.

    `reasons` has the id of each root run that is to blame or, for a row that names no run, the first text in that row.
    """

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(f'the data of "{id}" cannot be stored: {why}' for id, why in reasons.items()))
        self.reasons = reasons


class _TrialPassed(Exception):
    """Rolls a trial back."""


class Superseded(AlreadyOwned):
    """Another scheduler has taken the lease, so this one must stop."""


class Journal(JournalReader):
    def __init__(self, database: Database, name: str) -> None:
        """Take the lease, creating the tables if there are none."""
        super().__init__(database)
        self._deferred: list[_Statement] = []
        self._references: dict[tuple[int, Value], Value] = {}
        try:
            self._check_name(name)
            self._lock(name)
            database.prepare()
            if schema.check_format(database) is None:
                schema.create(database, name)
            with database.transaction():
                owner = f"process {os.getpid()} on {socket.gethostname()}"
                database.execute("UPDATE deployment SET epoch = epoch + 1, owner = ?", [owner])
                [(self.epoch,)] = database.query("SELECT epoch FROM deployment")
        except BaseException:
            database.close()
            raise

    def _check_name(self, name: str) -> None:
        stored = schema.check_format(self.database)
        if stored not in (None, name):
            raise BadInput(f'the store {self.database.name} belongs to "{stored}". Give "{name}" a store of its own.')

    def _lock(self, name: str) -> None:
        give_up = time.monotonic() + _LOCK_PATIENCE_S
        while not self.database.try_lock():
            if time.monotonic() > give_up:
                owner = self.database.query("SELECT owner FROM deployment")[0][0]
                raise AlreadyOwned(
                    f'"{name}" is already deployed from {self.database.name}, by {owner}. '
                    f'Use rigray.connect("{name}"), or shut that one down.'
                )
            time.sleep(0.05)

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        """Write as the owner. Whatever takes the lease also takes the owner's lock, so the check cannot go stale."""
        try:
            with self.database.transaction():
                self.database.execute(_CHECK_EPOCH, [self.epoch])
                yield self.database
        except Rejected:
            self._check_lease()
            raise

    def _check_lease(self) -> None:
        [(epoch, owner)] = self.database.query("SELECT epoch, owner FROM deployment")
        if epoch != self.epoch:
            raise Superseded(f"the store {self.database.name} has been taken over by {owner}") from None

    def commit(self, commands: Commands, now: float) -> None:
        """Write all that has happened since the last commit, in one transaction."""
        deferred, self._deferred = self._deferred, []
        try:
            if batches := _batches(commands, deferred, now, BlobWriter(self._references)):
                self._write(batches)
        except _BAD_VALUE as error:
            self._check_lease()
            if reasons := self._blame(commands, deferred, now):
                raise UnstorableRuns(reasons) from error
            raise
        for run in commands.touched:
            run.log = []
        self._references.clear()

    def history_for(self, run: Run, turns: Turns) -> Value:
        """Return the `history` with which a run begins: these turns, oldest first, as `{input, output}`."""
        history = BlobReader(self.database).fetch(reference := turns.reference())
        self._references[run.header.number, history] = reference
        return history

    def _write(self, batches: list[Batch]) -> None:
        sql, rows = batches[-1]
        if isinstance(self.database, TemporaryDatabase) and sql in (
            _LOG,
            _SET_STATUS,
        ):  # so nothing large is among them
            self.database.write_later(batches)
        elif sql is _LOG and len(batches) == len(rows) == 1:  # as between the steps of a lone run
            self.database.execute(_LOG_ALONE, (self.epoch, *rows[0]))
        else:
            with self.transaction() as database:
                for sql, rows in batches:
                    database.execute_many(sql, rows)

    def _try(self, batches: list[Batch]) -> None:
        with suppress(_TrialPassed), self.transaction() as database:
            for sql, rows in batches:
                database.execute_many(sql, rows)
            database.query("SELECT 1")  # which waits for the statements before it
            raise _TrialPassed

    def _blame(self, commands: Commands, deferred: list[_Statement], now: float) -> dict[str, str]:
        """Try ever smaller shares of a commit, each on top of those that have passed, and keep none of it."""
        roots = dict.fromkeys(map(_root, [*commands.accepted, *commands.touched, *commands.statuses]))
        texts = [[part for part in parameters if type(part) is str] or [sql] for sql, parameters in deferred]
        subjects = [next((text for text in own if text in roots), own[0]) for own in texts]
        passed, reasons = set[str](), {}
        untried = [list(dict.fromkeys([*(subject for subject in subjects if subject not in roots), *roots]))]
        while untried:
            tried = passed.union(share := untried.pop())
            statements = [statement for statement, subject in zip(deferred, subjects, strict=True) if subject in tried]
            try:
                self._try(_batches(_share(commands, tried), statements, now, BlobWriter(self._references)))
                passed = tried
            except _BAD_VALUE as error:
                if half := len(share) // 2:
                    untried += [share[half:], share[:half]]
                else:
                    reasons.update(dict.fromkeys(share, str(error)))
        return reasons

    def defer(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Have a statement be part of the next commit. Statements keep their order."""
        self._deferred.append((sql, parameters))

    def defer_note(self, name: str, note: Any) -> None:
        self.defer(SET_NOTE, [name, msgspec.json.encode(note)])

    def add_revision(self, change: Change, revision: Revision, bundles: Mapping[str, Bundle]) -> None:
        with self.transaction() as database:
            database.execute_many(
                "INSERT INTO bundles VALUES (?, ?) ON CONFLICT (digest) DO UPDATE SET bundle = excluded.bundle",
                [(digest, _pack(bundle)) for digest, bundle in bundles.items()],
            )
            row = [change.number, msgspec.json.encode(change), msgspec.json.encode(revision)]
            database.execute("INSERT INTO revisions VALUES (?, ?, ?)", row)


def _batches(commands: Commands, deferred: list[_Statement], now: float, blobs: BlobWriter) -> list[Batch]:
    """Return the statements of a commit, those about events and large values last."""
    batches: list[Batch] = []
    if commands.accepted:
        accepted = [
            (h.number, h.id, h.revision, h.key, h.session, h.root, h.created, _pack(blobs.stow_in(h, h.number)))
            for h in (run.header for run in commands.accepted)
        ]
        batches.append((_ACCEPT, accepted))
    if logs := [
        (run.header.number, blobs.pack(run.log, run.header.number))
        for run in commands.touched
        if run.log and not run.rehearsal
    ]:
        batches.append((_LOG, logs))
    if commands.statuses:
        statuses = [
            (
                run.status,
                run.revision,
                now if run.status in FINISHED else None,
                wake,
                blobs.stow(run.output, run.header.number) if run.status == "succeeded" else None,
                run.ending and msgspec.json.encode(run.ending),
                run.ending and run.ending.node,
                run.header.number,
            )
            for run, wake in commands.statuses.items()
        ]
        batches.append((_SET_STATUS, statuses))
    if commands.questions:
        latest = {(q.run_id, q.step, q.call) if isinstance(q, Question) else q: q for q in commands.questions}
        batches.append(("DELETE FROM questions WHERE run = ? AND step = ? AND call = ?", list(latest)))
        asked = (q for q in latest.values() if isinstance(q, Question))
        rows = [(q.id, q.run_id, q.root, q.step, q.call, q.kind, q.asked, _pack(q)) for q in asked]
        batches.append(("INSERT INTO questions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows))
    for sql, alike in itertools.groupby(deferred, key=lambda statement: statement[0]) if deferred else ():
        batches.append((sql, [parameters for _, parameters in alike]))
    return batches + blobs.batches()


def _root(run: Run) -> str:
    return run.header.root or run.id


def _share(commands: Commands, roots: Container[str]) -> Commands:
    return Commands(
        accepted=[run for run in commands.accepted if _root(run) in roots],
        touched={run: None for run in commands.touched if _root(run) in roots},
        statuses={run: wake for run, wake in commands.statuses.items() if _root(run) in roots},
        questions=[q for q in commands.questions if not isinstance(q, Question) or q.root in roots],
    )
