"""The outbox: events are committed with what caused them, and stay until they have been delivered."""

from __future__ import annotations

import asyncio
import datetime
import time
from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import msgspec

from rigray.core.board import Commands
from rigray.errors import Failure, suggest
from rigray.journal.events import PEER, REREAD, DeadLetter, Outgoing
from rigray.runtime.alerts import ALERT_TYPE
from rigray.runtime.delivery_timing import Backoff, wait_for
from rigray.runtime.tracing import header_of
from rigray.spec.values import Value, decode, digest, encode

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

OUTPUT_TYPE = "rigray.run.succeeded"
LETTER_TYPE = "rigray.dead_letter"
_BATCH, _BATCH_BYTES = 200, 8 * 2**20
_REMOVE = "DELETE FROM outbox WHERE sink = ? AND id = ?"


class Outbox:
    bury: Callable[[DeadLetter, bytes], None]
    """Writes a dead letter."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._journal = scheduler.journal
        self.sinks: dict[str, dict[str, Any]] = {}
        """The current revision's, by name."""
        self._names: set[str] = set()
        """Of all outboxes that the ingress empties."""
        self._takes_outputs: list[str] = []
        self._added: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._uncommitted: set[str] = set()

    def configure(self, events: dict[str, Any]) -> None:
        """Follow a revision's `events` section."""
        self.sinks = {sink["name"]: sink for sink in events.get("sinks", ())}
        self._takes_outputs = [name for name, sink in self.sinks.items() if sink["outputs"]]
        peers = [PEER + rule["deployment"] for rule in events.get("rules", ()) if rule["deployment"]]
        self._names = {*self.sinks, *peers}

    def bury_orphans(self) -> None:
        """What waits for a sink that the revision no longer has goes to the dead letters."""
        query = self._journal.database.query
        for (sink,) in query("SELECT DISTINCT sink FROM outbox"):
            if sink != REREAD and sink not in self._names:
                for row in query("SELECT id, attempts, body FROM outbox WHERE sink = ?", [sink]):
                    self._give_up(sink, Outgoing(*row), Failure("no_sink", f'the sink "{sink}" has been removed'))

    def envelope(self, id: str, type: str, data: Value, **extensions: str | None) -> bytes:
        """Write an event of this deployment as a structured CloudEvent."""
        return encode(
            {
                "specversion": "1.0",
                "id": id,
                "source": f"/rigray/{self._scheduler.name}",
                "type": type,
                "time": datetime.datetime.fromtimestamp(self._scheduler.engine.now, datetime.UTC),
                "datacontenttype": "application/json",
                **{name: text for name, text in extensions.items() if text is not None},
                "data": msgspec.Raw(data),
            }
        )

    def add(self, sink: str, id: str, body: bytes) -> None:
        """Have an event be part of the next commit."""
        self._journal.defer(
            "INSERT INTO outbox (sink, id, attempts, due, body) VALUES (?, ?, 0, ?, ?) ON CONFLICT DO NOTHING",
            [sink, id, self._scheduler.engine.now, body],
        )
        self._uncommitted.add(sink)

    def committed(self) -> None:
        while self._uncommitted:
            self._added[self._uncommitted.pop()].set()

    def publish(self, id: str, type: str, body: bytes, to: str | None) -> Failure | None:
        """Add an event for the sink that is named, or for those that take its type. Say why, if there is none."""
        if to is not None and to not in self._names:
            return Failure("no_sink", f'there is no sink "{to}".{suggest(to, self.sinks)}')
        sinks = [to] if to is not None else [name for name, sink in self.sinks.items() if _takes(sink, type)]
        for sink in sinks:
            self.add(sink, id, body)
        return None if sinks else Failure("no_sink", f'no sink takes events of type "{type}". Add one to events.sinks')

    def publish_letter(self, letter: DeadLetter, body: bytes) -> None:
        """Copy a dead letter to the sinks that take them, unless it is about such a copy."""
        for name, sink in self.sinks.items():
            if sink["dead_letters"] and letter.type != LETTER_TYPE:
                id = digest([letter.id, letter.time], 32)
                self.add(name, id, self.envelope(id, LETTER_TYPE, encode(letter.filled(body)), runid=letter.run_id))

    def publish_alert(self, id: str, type: str, data: Value, run_id: str | None) -> None:
        """Add an alert for the sinks whose `types` ask for it by name."""
        for name, sink in self.sinks.items():
            if any(pattern.startswith(ALERT_TYPE) and fnmatchcase(type, pattern) for pattern in sink["types"] or ()):
                self.add(name, id, self.envelope(id, type, data, runid=run_id))

    def before_commit(self, commands: Commands) -> None:
        for run, step, emitted in commands.emitted:
            for index, value in enumerate(emitted):
                event, id = decode(self._scheduler.scrubber.value(value)), digest([run.id, step, index], 32)
                type, to = str(event["type"]), None if event["to"] is None else str(event["to"])
                body = self.envelope(
                    id, type, encode(event["payload"]), runid=run.header.root or run.id, traceparent=header_of(run)
                )
                if failure := self.publish(id, type, body, to):
                    self._bury(to or "", Outgoing(id, 0, body), failure)
        for run in commands.statuses if self._takes_outputs else ():
            if run.status == "succeeded" and run.header.parent is None:
                body = self.envelope(run.id, OUTPUT_TYPE, run.output, runid=run.id, traceparent=header_of(run))
                for sink in self._takes_outputs:
                    self.add(sink, run.id, body)

    async def take(self, sink: str) -> list[Outgoing]:
        """Wait until events are due for a sink, and return some. They stay until they are settled."""
        query = self._journal.database.query
        while True:
            self._scheduler.tick()
            where = "FROM outbox WHERE sink = ? AND due <= ? ORDER BY due, position LIMIT ?"
            now, count, total = time.time(), 0, 0
            for (size,) in query(f"SELECT length(body) {where}", [sink, now, _BATCH]):
                count += total < _BATCH_BYTES
                total += size
            if count:
                return [Outgoing(*row) for row in query(f"SELECT id, attempts, body {where}", [sink, now, count])]
            await wait_for(self._added[sink], query("SELECT min(due) FROM outbox WHERE sink = ?", [sink])[0][0])

    def is_due(self, sink: str) -> bool:
        """Say whether a sink has events that are being sent, or could be."""
        self._scheduler.tick()
        sql = "SELECT 1 FROM outbox WHERE sink = ? AND due <= ? LIMIT 1"
        return bool(self._journal.database.query(sql, [sink, time.time()]))

    def settle(self, sink: str, delivered: list[str], failed: dict[str, Failure]) -> None:
        """Forget the events that were delivered. The others are tried again later, or given up."""
        self._scheduler.tick()  # an edit may just have given these up
        self._scheduler.stir()
        journal, now = self._journal, self._scheduler.engine.now
        for id in delivered:
            journal.defer(_REMOVE, [sink, id])
        for id in delivered if sink.startswith(PEER) else ():
            journal.defer("UPDATE inbox SET acted = ?, confirmed = ? WHERE id = ?", [now, now, id])
        for id, failure in failed.items():
            sql = "SELECT attempts + 1, body FROM outbox WHERE sink = ? AND id = ?"
            for attempts, body in journal.database.query(sql, [sink, id]):
                retry = Backoff(**self.sinks[sink]["retry"]) if sink in self.sinks else None
                if retry is None or failure.final or attempts >= retry.max_attempts:
                    self._give_up(sink, Outgoing(id, attempts, body), self._scheduler.scrubber.failure(failure))
                    continue
                due = now + max(retry.wait_s(attempts), min(failure.retry_after_s or 0, 3600))
                sql = "UPDATE outbox SET attempts = ?, due = ? WHERE sink = ? AND id = ?"
                journal.defer(sql, [attempts, due, sink, id])

    def _give_up(self, sink: str, outgoing: Outgoing, cause: Failure) -> None:
        self._journal.defer(_REMOVE, [sink, outgoing.id])
        self._bury(sink, outgoing, cause)

    def _bury(self, sink: str, outgoing: Outgoing, cause: Failure) -> None:
        event = decode(outgoing.body)
        letter = DeadLetter(
            id=digest([sink, outgoing.id], 24),
            kind="outgoing",
            time=self._scheduler.engine.now,
            cause=cause,
            type=event["type"],
            source=sink,
            run_id=event.get("runid"),
            attempts=outgoing.attempts,
        )
        self.bury(letter, outgoing.body)


def _takes(sink: dict[str, Any], type: str) -> bool:
    if sink["types"] is None:
        return not (sink["outputs"] or sink["dead_letters"])
    return any(fnmatchcase(type, pattern) for pattern in sink["types"])
