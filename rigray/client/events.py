"""The part of a `Deployment` that shows events, and handles dead letters."""

from rigray.client.connection import Connection
from rigray.journal.events import DeadLetter, EventInfo


class EventOperations:
    _connection: Connection

    def events(self, status: str | None = None, *, limit: int = 20, before: str | None = None) -> list[EventInfo]:
        """List the inbox, newest first. For the next page, pass the last id as `before`."""
        return self._connection.request("events", list[EventInfo], status=status, limit=limit, before=before)

    def event(self, id: str) -> EventInfo:
        """Return an event's status, and when it was received, acted on and confirmed. Raises `NotFound`."""
        return self._connection.request("event", EventInfo, event_id=id)

    def dead_letters(self, *, limit: int = 50, before: str | None = None) -> list[DeadLetter]:
        """List dead letters, newest first. For the next page, pass the last id as `before`."""
        return self._connection.request("dead_letters", list[DeadLetter], limit=limit, before=before)

    def dead_letter(self, id: str) -> DeadLetter:
        """Return a dead letter with its payload or its bytes. Raises `NotFound`."""
        return self._connection.request("dead_letter", DeadLetter, letter_id=id)

    def redrive(self, id: str, *, fresh: bool = False) -> str | None:
        """Try a dead letter again, and return the id of the run that does so, if there is one.

        A failed run goes on from its unfinished steps, with the same keys, under the current revision if what it has
        done still fits that. With `fresh`, or after compensation, the event gets a new run.
        """
        run_id: str | None = self._connection.request("redrive", str | None, letter_id=id, fresh=fresh)
        return run_id

    def drop(self, id: str) -> None:
        """Delete a dead letter. Its event's idempotency key stays taken."""
        self._connection.request("drop", None, letter_id=id)
