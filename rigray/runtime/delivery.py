"""The scheduler's part in events: the requests of the ingress and of operators, over inbox, outbox and dead letters."""

import msgspec

from rigray.core.board import Commands
from rigray.errors import BadInput, Failure, NotFound, Unavailable
from rigray.journal.events import EVENT_PREFIX, Arrival, DeadLetter, EventInfo, Outgoing, Receipt, StoredEvents
from rigray.runtime.alerts import Alerts
from rigray.runtime.delivery_courier import Courier
from rigray.runtime.delivery_inbox import Inbox, event_of
from rigray.runtime.delivery_letters import Letters
from rigray.runtime.delivery_outbox import Outbox
from rigray.runtime.extension import Extension
from rigray.runtime.scheduler import Scheduler
from rigray.spec.revision import Revision
from rigray.spec.values import decode

_unpack_arrivals = msgspec.msgpack.Decoder(list[Arrival]).decode


class Delivery(Extension):
    """Commits events together with the runs and steps that they cause, or that cause them."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._stored = StoredEvents(scheduler.journal.database)
        self._outbox = Outbox(scheduler)
        self._letters = Letters(scheduler, self._outbox)
        self._outbox.bury = self._letters.add
        self._inbox = Inbox(scheduler, self._outbox, self._letters)
        self._courier = Courier(scheduler, self._outbox)
        self._is_serving = False
        if changes := scheduler.store.changes:  # steps that outlived a restart may emit before it serves again
            self._configure(self._journal.revision(changes[-1].number))

    def _configure(self, revision: Revision) -> None:
        section = revision.settings.get("events") or {}
        self._inbox.configure(section)
        self._outbox.configure(section)

    def serving(self, revision: Revision) -> None:
        self._configure(revision)
        self._scheduler.after_commit(self._outbox.bury_orphans, again=True)
        self._courier.follow()
        if not self._is_serving:
            self._is_serving = True
            Alerts.of(self._scheduler).publish = self._outbox.publish_alert
            self._scheduler.spawn(self._inbox.work())

    def before_commit(self, commands: Commands) -> None:
        if self._inbox.is_used:
            self._inbox.before_commit(commands)
        self._letters.before_commit(commands)
        self._outbox.before_commit(commands)

    def committed(self, commands: Commands) -> None:
        self._inbox.committed()
        self._outbox.committed()

    async def drained(self) -> None:
        if self._is_serving:
            await self._courier.finish()

    def _begin_change(self) -> None:
        if self._engine.draining or not self._is_serving:
            raise Unavailable(f'"{self._scheduler.name}" is not taking events: it is starting or stopping')
        self._scheduler.stir()

    # The ingress.

    def on_receive_events(self, arrivals: bytes) -> list[Receipt]:
        """Commit a packed list of arrivals. Sending it again changes nothing."""
        self._begin_change()
        return self._inbox.receive(_unpack_arrivals(arrivals))

    def on_open_keys(self) -> list[str]:
        return self._inbox.open_keys()

    def on_close_keys(self, keys: list[str]) -> None:
        self._inbox.close_keys(keys)

    async def on_event_room(self) -> None:
        """Answer once there is room for another event."""
        await self._inbox.room()

    def on_timer_mark(self, mark: str) -> float:
        """Say when a timer last fired. One that never has counts from the first time that this is asked."""
        self._begin_change()
        if (last := self._journal.note(mark)) is None:
            self._journal.defer_note(mark, last := self._engine.now)
        return float(last)

    async def on_outbox(self, sink: str) -> list[Outgoing]:
        """Answer once events are due for a sink."""
        await self._courier.hand_over(sink)
        return await self._outbox.take(sink)

    def on_outbox_done(self, sink: str, delivered: list[str], failed: dict[str, Failure]) -> None:
        self._outbox.settle(sink, delivered, failed)

    # Operators.

    def on_events(self, status: str | None, limit: int, before: str | None) -> list[EventInfo]:
        return self._stored.events(status, limit=limit, before=before)

    def on_event(self, event_id: str) -> EventInfo:
        return self._stored.event(event_id)

    def on_dead_letters(self, limit: int, before: str | None) -> list[DeadLetter]:
        return self._stored.dead_letters(limit=limit, before=before)

    def on_dead_letter(self, letter_id: str) -> DeadLetter:
        return self._stored.dead_letter(letter_id)

    def on_drop(self, letter_id: str) -> None:
        letter, _ = self._stored.stored_letter(letter_id)
        self._begin_change()
        self._letters.remove(letter.id)
        self._inbox.drop(letter.id)

    def on_redrive(self, letter_id: str, fresh: bool) -> str | None:
        letter, body = self._stored.stored_letter(letter_id)
        self._begin_change()
        if letter.kind in ("event", "tool"):
            assert letter.run_id is not None
            run_id = self._redrive_run(letter, letter.run_id, fresh)
            self._letters.remove_about(letter.run_id)
            return run_id
        if letter.kind == "message":
            self._inbox.reread(letter.id)
        elif failure := self._outbox.publish(decode(body)["id"], letter.type, body, letter.source or None):
            raise BadInput(failure.message)
        self._letters.remove(letter.id)
        return None

    def _redrive_run(self, letter: DeadLetter, run_id: str, fresh: bool) -> str:
        stored = self._journal.run(run_id)
        if letter.kind == "tool" and (stored is None or stored.status not in ("failed", "cancelled")):
            raise BadInput(f"run {run_id} went on without this tool call, so there is nothing to redrive. Drop it.")
        if run_id.startswith(EVENT_PREFIX):
            try:
                letter, _ = self._stored.stored_letter(event_of(run_id))
            except NotFound:
                raise BadInput(f"the event of run {run_id} has been dropped. Drop this tool call too.") from None
            return self._inbox.redrive(run_id, fresh=fresh or letter.compensated)
        if fresh:
            raise BadInput(f"run {run_id} was not started by an event. For a fresh run, submit its input again.")
        assert stored is not None
        return self._scheduler.store.wake(stored, reopen=True, latest=True).id
