"""The inbox: an event is committed with its run, and followed until it is confirmed or dead.

    waiting ─▶ running ─▶ confirmed
                ▲  └─▶ failed ─▶ compensating ─▶ compensated ─▶ dead
                └ retrying ◀─┘

A row's `due` says when it next needs a decision. Each decision is committed with what it sets going, so a restart
only has to look for the rows that are due.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from rigray.core.board import Commands
from rigray.core.records import Attempted, Header, Undo, Warned
from rigray.errors import Failure
from rigray.journal.database import select_among
from rigray.journal.events import (
    EVENT_PREFIX,
    PEER,
    REREAD,
    Arrival,
    DeadLetter,
    Receipt,
    pack,
    unpack_arrival,
)
from rigray.journal.reader import StoredRun
from rigray.runtime.delivery_letters import Letters
from rigray.runtime.delivery_outbox import Outbox
from rigray.runtime.delivery_timing import Backoff, wait_for
from rigray.spec.values import digest

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

MAX_WAITING = 10_000
"""Events that may wait for their turn behind others with the same ordering key."""
OPEN_KEY = "open"
"""Begins the key that a message without one has until it is acknowledged. All other keys are hexadecimal."""
_DUE_BATCH = 200
_INSERT = """INSERT INTO inbox (id, key, ordering, status, run, attempts, due, received, arrival)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_ACTED = "UPDATE inbox SET acted = ? WHERE id = ? AND acted IS NULL"
_CONFIRMED = """UPDATE inbox SET status = 'confirmed', due = NULL, ordering = NULL, acted = coalesce(acted, ?),
    confirmed = ? WHERE id = ?"""
_FAILED = """UPDATE inbox SET status = CASE status WHEN 'running' THEN 'failed' ELSE 'compensated' END, due = ?
    WHERE id = ? AND status IN ('running', 'compensating')"""
_EXTENDED = "UPDATE inbox SET due = ? WHERE id = ? AND status = 'running'"
_NEXT_TURN = "UPDATE inbox SET due = ? WHERE position = (SELECT min(position) FROM inbox WHERE ordering = ?)"


def event_of(run_id: str) -> str:
    """Return the id of the event that a run is for."""
    return run_id.partition("-")[0]


class Inbox:
    def __init__(self, scheduler: Scheduler, outbox: Outbox, letters: Letters) -> None:
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._journal = scheduler.journal
        self._outbox = outbox
        self._letters = letters
        self._events: dict[str, Any] = {}
        self._alarm = asyncio.Event()
        self._room = asyncio.Event()
        self._wants_room = self._is_held_up = False
        lines = "SELECT ordering, count(*) FROM inbox WHERE ordering IS NOT NULL GROUP BY ordering"
        self._lines: Counter[str] = Counter(dict(self._journal.database.query(lines)))
        """How many unfinished events have each ordering key."""
        self._waiting = self._lines.total() - len(self._lines)
        self.is_used = bool(self._journal.database.query("SELECT 1 FROM inbox LIMIT 1"))
        """Until an event has come, no run needs to be looked at."""

    def configure(self, events: dict[str, Any]) -> None:
        """Follow a revision's `events` section."""
        self._events = events

    # Taking events in.

    def _has_room(self) -> bool:
        return self._waiting < MAX_WAITING and self._engine.crowding() is None

    async def room(self) -> None:
        """Return once another event would be taken."""
        while not self._has_room():
            self._wants_room = True
            crowding = self._engine.crowding()
            await wait_for(self._room, crowding.until if crowding else None)
            self._scheduler.stir()

    def receive(self, arrivals: list[Arrival]) -> list[Receipt]:
        """Take events in order, until there is no room. The journal must be up to date."""
        self.is_used = True
        known = self._known(arrivals)
        receipts, is_full = [], False
        for arrival in arrivals:
            receipt = known.get(arrival.id) or known.get(arrival.key)
            if receipt is None and (is_full := is_full or not self._has_room()):
                receipt = Receipt("full")
            elif receipt is None:
                receipt = self._take(arrival)
                known[arrival.key or arrival.id] = Receipt("duplicate", receipt.id, receipt.run_id)
            receipts.append(receipt)
        return receipts

    def _known(self, arrivals: list[Arrival]) -> dict[str | None, Receipt]:
        known: dict[str | None, Receipt] = {}
        for column, names in (("id", [a.id for a in arrivals]), ("key", [a.key for a in arrivals if a.key])):
            sql = f"SELECT {column}, id, run FROM inbox WHERE {column} IN"
            for name, id, run_id in select_among(self._journal.database, sql, names):
                known[name] = Receipt("duplicate", id, run_id)
        return known

    def _take(self, arrival: Arrival) -> Receipt:
        scrubber, id = self._scheduler.scrubber, arrival.id
        if reason := self._scheduler.unstorable.get(id):
            arrival.key, arrival.refusal = None, Failure("unstorable", f"its data cannot be stored: {reason}")
        if scrubber:
            arrival.event_id, arrival.type = scrubber.text(arrival.event_id), scrubber.text(arrival.type)
            arrival.headers = arrival.headers and {name: scrubber.text(text) for name, text in arrival.headers.items()}
        if arrival.mark is not None:
            self._journal.defer_note(arrival.mark, arrival.time)
        if arrival.refusal:
            arrival.refusal = scrubber.failure(arrival.refusal)
            text = scrubber.text(arrival.payload.decode(errors="surrogateescape"))
            arrival.payload = text.encode(errors="surrogateescape")
            self._insert(arrival, "dead")
            self._letters.add(self._letter(arrival, "message", arrival.refusal), arrival.payload)
            return Receipt("dead", id)
        arrival.payload = scrubber.value(arrival.payload)
        arrival.input = arrival.input and scrubber.value(arrival.input)
        if arrival.ignored:
            self._insert(arrival, "ignored")
            return Receipt("ignored", id)
        if arrival.deployment is not None:
            self._insert(arrival, "forwarded")
            data = arrival.input or arrival.payload
            body = self._outbox.envelope(
                id, arrival.type, data, node=arrival.node, partitionkey=arrival.ordering, traceparent=arrival.trace
            )
            self._outbox.add(PEER + arrival.deployment, id, body)
            return Receipt("accepted", id)
        if not self._join_line(arrival.ordering):
            self._insert(arrival, "waiting", id)
        else:
            self._insert(arrival, "running", id, 1, self._deadline())
            self._accept(arrival, id)
        return Receipt("accepted", id, id)

    def _insert(
        self, arrival: Arrival, status: str, run_id: str | None = None, attempts: int = 0, due: float | None = None
    ) -> None:
        ordering = arrival.ordering if run_id else None
        row = [arrival.id, arrival.key, ordering, status, run_id, attempts, due, self._engine.now, pack(arrival)]
        self._journal.defer(_INSERT, row)

    def _accept(self, arrival: Arrival, run_id: str) -> None:
        input = arrival.input or arrival.payload
        self._engine.accept(
            Header(
                run_id, input, self._engine.now, routing_key=arrival.ordering, trace=arrival.trace, entry=arrival.node
            )
        )

    def open_keys(self) -> list[str]:
        """Return the keys of the messages that were committed, and are not known to have been acknowledged."""
        sql = "SELECT key FROM inbox WHERE key > ? AND key < ?"
        return [key for (key,) in self._journal.database.query(sql, [OPEN_KEY, f"{OPEN_KEY}z"])]

    def close_keys(self, keys: list[str]) -> None:
        """Their broker has confirmed that it will not deliver these again."""
        for key in keys:
            self._journal.defer("UPDATE inbox SET key = NULL WHERE key = ?", [key])

    def _soon(self) -> float:
        self._alarm.set()
        return self._engine.now

    def _deadline(self) -> float | None:
        within_s: float | None = self._events.get("confirm_within")
        return within_s and self._soon() + within_s

    # Taking turns.

    def _join_line(self, ordering: str | None) -> bool:
        """Say whether it is the event's turn at once."""
        if ordering is None:
            return True
        self._lines[ordering] += 1
        self._waiting += self._lines[ordering] > 1
        return self._lines[ordering] == 1

    def _leave_line(self, ordering: str | None) -> None:
        if ordering is None:
            return
        if (others := self._lines.pop(ordering, 0) - 1) > 0:
            self._lines[ordering] = others
            self._waiting -= 1
            self._journal.defer(_NEXT_TURN, [self._soon(), ordering])

    # Following their runs.

    def before_commit(self, commands: Commands) -> None:
        defer, now = self._journal.defer, self._engine.now
        for run in commands.touched:
            is_ours = run.id.startswith(EVENT_PREFIX) and run.status != "succeeded" and not run.rehearsal
            if is_ours and any(type(record) is Attempted for record in run.log):
                defer(_ACTED, [now, event_of(run.id)])
        for settled in commands.questions if self._events.get("confirm_within") else ():
            # The time that a person took is not the attempt's, so its deadline starts anew.
            if isinstance(settled, tuple) and (asker := self._engine.runs.get(settled[0])):
                defer(_EXTENDED, [self._deadline(), event_of(asker.header.root or asker.id)])
        for run in commands.statuses:
            if not run.id.startswith(EVENT_PREFIX):
                continue
            if run.status == "succeeded":
                defer(_CONFIRMED, [now, now, event_of(run.id)])
                self._leave_line(run.header.routing_key)
            elif run.status in ("failed", "cancelled"):
                defer(_FAILED, [self._soon(), event_of(run.id)])

    def committed(self) -> None:
        if self._wants_room and self._has_room():
            self._wants_room = False
            self._room.set()
        if self._is_held_up and self._engine.crowding() is None:
            self._is_held_up = False
            self._alarm.set()

    async def work(self) -> None:
        """Decide about the events that are due, for as long as the scheduler serves."""
        query = self._journal.database.query
        while not self._engine.draining:
            self._scheduler.tick()
            crowding = self._engine.crowding()
            able = "due IS NOT NULL" + (" AND status NOT IN ('waiting', 'retrying')" if crowding else "")
            rows = query(f"SELECT id, due FROM inbox WHERE {able} ORDER BY due LIMIT ?", [_DUE_BATCH])
            if due := [id for id, at in rows if at <= time.time()]:
                self._scheduler.stir()
                for id in due:
                    self._decide(id)
                await asyncio.sleep(0)
                continue
            self._is_held_up = crowding is not None
            times = [rows[0][1] if rows else None, crowding.until if crowding else None]
            await wait_for(self._alarm, min(filter(None, times), default=None))
            self._scheduler.stir()

    def _decide(self, id: str) -> None:
        sql = "SELECT status, run, attempts, arrival FROM inbox WHERE id = ?"
        [(status, run_id, attempts, packed)] = self._journal.database.query(sql, [id])
        if status == "running":
            self._out_of_time(id, run_id)
            return
        arrival, stored, retry = unpack_arrival(packed), self._journal.run(run_id), self._retry()
        if status in ("waiting", "retrying"):
            self._deliver(arrival, run_id, stored, attempts)
        elif stored is None or stored.failure is None:
            self._bury(arrival, run_id, attempts, Failure("not_found", "the event's run is no longer in the store"))
        elif status == "compensated":
            records = self._journal.records(stored.header)
            compensated = any(isinstance(record, Undo) for record in records)
            warnings = [record.message for record in records if isinstance(record, Warned)]
            self._bury(arrival, run_id, attempts, stored.failure, compensated=compensated, warnings=warnings)
        elif stored.status == "cancelled":
            self._bury(arrival, run_id, attempts, stored.failure)
        elif attempts < retry.max_attempts:
            self._move(id, "retrying", attempts, (stored.ended or 0) + retry.wait_s(attempts))
        else:
            self._move(id, "compensating", attempts, None)
            self._scheduler.store.wake(stored, compensate=True)

    def _retry(self) -> Backoff:
        if retry := self._events.get("retry"):
            return Backoff(**retry)
        from rigray.spec.events import Retry

        return Backoff(**Retry().model_dump())

    def _move(self, id: str, status: str, attempts: int, due: float | None) -> None:
        sql = "UPDATE inbox SET status = ?, attempts = ?, due = ? WHERE id = ?"
        self._journal.defer(sql, [status, attempts, due, id])

    def _deliver(self, arrival: Arrival, run_id: str, stored: StoredRun | None, attempts: int) -> None:
        if self._engine.crowding():
            return
        self._move(arrival.id, "running", attempts + 1, self._deadline())
        if stored is None:
            self._accept(arrival, run_id)
        else:
            is_redrive = attempts == 0  # which follows a mend, whereas a retry keeps its revision
            self._scheduler.store.wake(stored, reopen=True, latest=is_redrive)

    def _out_of_time(self, id: str, run_id: str) -> None:
        """Stop an attempt that was not confirmed in time, unless it waits for a person."""
        deadline = self._deadline()
        if deadline and not self._journal.questions("root = ?", [run_id]):
            message = f"the event was not confirmed within {self._events['confirm_within']:g} s"
            run = self._scheduler.store.wake(self._journal.require_run(run_id))
            self._engine.steps.fail_run(run, Failure("not_confirmed", message))
            deadline = None
        self._journal.defer("UPDATE inbox SET due = ? WHERE id = ?", [deadline, id])

    # Dead events.

    def _letter(self, arrival: Arrival, kind: str, cause: Failure, **more: Any) -> DeadLetter:
        now = self._engine.now
        return DeadLetter(
            id=arrival.id, kind=kind, time=now, cause=cause, type=arrival.type, source=arrival.source, **more
        )

    def _bury(self, arrival: Arrival, run_id: str, attempts: int, cause: Failure, **more: Any) -> None:
        self._journal.defer("UPDATE inbox SET status = 'dead', due = NULL, ordering = NULL WHERE id = ?", [arrival.id])
        self._leave_line(arrival.ordering)
        self._letters.release(run_id, cause)
        letter = self._letter(arrival, "event", cause, run_id=run_id, attempts=attempts, **more)
        self._letters.add(letter, arrival.payload)

    def _arrival(self, id: str) -> Arrival:
        return unpack_arrival(self._journal.database.query("SELECT arrival FROM inbox WHERE id = ?", [id])[0][0])

    def redrive(self, run_id: str, *, fresh: bool) -> str:
        """Give a dead event its attempts again, and return the id of the run that they go to."""
        arrival = self._arrival(event_of(run_id))
        run_id = f"{arrival.id}-{digest([run_id], 6)}" if fresh else run_id
        due = self._soon() if self._join_line(arrival.ordering) else None
        self._journal.defer(
            "UPDATE inbox SET status = 'waiting', run = ?, attempts = 0, ordering = ?, due = ? WHERE id = ?",
            [run_id, arrival.ordering, due, arrival.id],
        )
        return run_id

    def reread(self, id: str) -> None:
        """Hand a refused message back to the ingress, which reads it by today's keys and rules."""
        self._outbox.add(REREAD, digest([id, self._engine.now], 32), pack(self._arrival(id)))
        self._journal.defer("DELETE FROM inbox WHERE id = ?", [id])

    def drop(self, id: str) -> None:
        """Give a dead event up. Its key stays taken."""
        self._journal.defer("UPDATE inbox SET status = 'dropped' WHERE id = ? AND status = 'dead'", [id])
