"""The journal as its one owner holds it: under a lease, whose epoch every commit checks."""

from __future__ import annotations

import itertools
import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from rigray.core.board import Commands
from rigray.core.engine import FINISHED
from rigray.core.records import Question
from rigray.core.state import Run
from rigray.errors import AlreadyOwned, BadInput, StoreError
from rigray.journal import schema
from rigray.journal.blobs import INLINE_BYTES, BlobWriter
from rigray.journal.database import Database, Rejected
from rigray.journal.reader import JournalReader
from rigray.spec.revision import Bundle, Change, Revision

_pack = msgspec.msgpack.Encoder().encode
_LOCK_PATIENCE_S = 2.0
"""An owner that has just been killed may take a moment to let go."""
_BAD_VALUE = (Rejected, OverflowError, UnicodeError)
_Statement = tuple[str, Sequence[Any]]


class UnstorableRuns(StoreError):
    """A commit failed because of what some runs hold. `reasons` has the id of each one's root."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(f"run {id} cannot be stored: {reason}" for id, reason in reasons.items()))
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
        with self.database.transaction():
            [(epoch, owner)] = self.database.query("SELECT epoch, owner FROM deployment")
            if epoch != self.epoch:
                raise Superseded(f"the store {self.database.name} has been taken over by {owner}")
            yield self.database

    def commit(self, commands: Commands, now: float) -> None:
        """Write all that has happened since the last commit, in one transaction."""
        deferred, self._deferred = self._deferred, []
        try:
            self._write(commands, deferred, now)
        except _BAD_VALUE as error:
            if reasons := self._blame(commands, deferred, now):
                raise UnstorableRuns(reasons) from error
            raise
        for run in commands.touched:
            run.log = []

    def _blame(self, commands: Commands, deferred: list[_Statement], now: float) -> dict[str, str]:
        """Try each run's share of a commit by itself, with its children's, and keep none of it."""

        def root(run: Run) -> str:
            return run.header.root or run.id

        shares = defaultdict[str, Commands](Commands)
        for run in commands.accepted:
            shares[root(run)].accepted.append(run)
        for run in commands.touched:
            shares[root(run)].touched[run] = None
        for run, wake in commands.statuses.items():
            shares[root(run)].statuses[run] = wake
        for question in commands.questions:
            if isinstance(question, Question):
                shares[question.root].questions.append(question)
        statements = defaultdict[str, list[_Statement]](list)
        for statement in deferred:  # one is about the run that it names, as in the audit trail
            if named := next((part for part in statement[1] if type(part) is str and part in shares), None):
                statements[named].append(statement)
        reasons = {}
        for id, share in shares.items():
            try:
                self._write(share, statements[id], now, is_trial=True)
            except _BAD_VALUE as error:
                reasons[id] = str(error)
            except _TrialPassed:
                pass
        return reasons

    def _write(self, commands: Commands, deferred: list[_Statement], now: float, *, is_trial: bool = False) -> None:
        blobs = BlobWriter()
        logs = []
        for run in commands.touched:
            if run.log and not run.rehearsal:
                number, data = run.header.number, _pack(run.log)
                if len(data) > INLINE_BYTES:
                    data = _pack([blobs.stow_in(record, number) for record in run.log])
                logs.append((number, data))
        if not (logs or commands.accepted or commands.statuses or commands.questions or deferred):
            return
        accepted = [
            (h.number, h.id, h.revision, h.key, h.session, h.root, h.created, _pack(blobs.stow_in(h, h.number)))
            for h in (run.header for run in commands.accepted)
        ]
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
        with self.transaction() as database:
            if accepted:
                database.execute_many(_ACCEPT, accepted)
            if logs:
                database.execute_many("INSERT INTO records (run, records) VALUES (?, ?)", logs)
            if statuses:
                database.execute_many(_SET_STATUS, statuses)
            for question in commands.questions:
                self._write_question(question)
            for sql, rows in itertools.groupby(deferred, key=lambda entry: entry[0]):
                database.execute_many(sql, [parameters for _, parameters in rows])
            blobs.write(database)
            if is_trial:
                database.query("SELECT 1")  # which waits for the statements before it
                raise _TrialPassed

    def _write_question(self, question: Question | tuple[str, str, str]) -> None:
        q = question
        place = (q.run_id, q.step, q.call) if isinstance(q, Question) else q
        self.database.execute("DELETE FROM questions WHERE run = ? AND step = ? AND call = ?", place)
        if isinstance(q, Question):
            row = [q.id, q.run_id, q.root, q.step, q.call, q.kind, q.asked, _pack(q)]
            self.database.execute("INSERT INTO questions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def defer(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Have a statement be part of the next commit. Statements keep their order."""
        self._deferred.append((sql, parameters))

    def defer_note(self, name: str, note: Any) -> None:
        self.defer(
            "INSERT INTO notes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET note = excluded.note",
            [name, msgspec.json.encode(note)],
        )

    def add_revision(self, change: Change, revision: Revision, bundles: Mapping[str, Bundle]) -> None:
        with self.transaction() as database:
            database.execute_many(
                "INSERT INTO bundles VALUES (?, ?) ON CONFLICT (digest) DO UPDATE SET bundle = excluded.bundle",
                [(digest, _pack(bundle)) for digest, bundle in bundles.items()],
            )
            row = [change.number, msgspec.json.encode(change), msgspec.json.encode(revision)]
            database.execute("INSERT INTO revisions VALUES (?, ?, ?)", row)


_ACCEPT = """INSERT INTO runs (number, id, status, revision, key, session, root, created, header)
    VALUES (?, ?, 'running', ?, ?, ?, ?, ?, ?)"""
_SET_STATUS = """UPDATE runs SET status = ?, revision = ?, ended = ?, wake = ?, output = ?, failure = ?, failed_node = ?
    WHERE number = ?"""
