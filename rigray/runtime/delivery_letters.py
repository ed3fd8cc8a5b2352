"""Writes dead letters. A failed tool call's is held back until its run has ended, since it may yet succeed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rigray.core.board import Commands
from rigray.core.engine import FINISHED
from rigray.core.records import Returned
from rigray.errors import Failure
from rigray.journal.events import EVENT_PREFIX, DeadLetter, pack, unpack_letter
from rigray.runtime.alerts import Alerts
from rigray.runtime.delivery_outbox import Outbox
from rigray.runtime.masks import Masks
from rigray.spec.messages import TOOL
from rigray.spec.values import NULL, digest

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler


class Letters:
    def __init__(self, scheduler: Scheduler, outbox: Outbox) -> None:
        self._scheduler = scheduler
        self._journal = scheduler.journal
        self._outbox = outbox
        self._held: dict[str, dict[str, tuple[DeadLetter, bytes]]] = {}
        """By run, then by the letter's id."""
        held = self._journal.database.query("SELECT run, id, letter, body FROM dead_letters WHERE held = 1")
        for run_id, id, letter, body in held:
            self._held.setdefault(run_id, {})[id] = (unpack_letter(letter), body)

    def add(self, letter: DeadLetter, body: bytes, *, held: bool = False) -> None:
        """Have a letter be part of the next commit, in place of any that has its id."""
        letter, shown = (letter, body) if held else Masks.of(self._scheduler).letter(letter, body)
        run_id, original = (
            (None, body if shown != body else None) if letter.kind == "outgoing" else (letter.run_id, None)
        )
        self.remove(letter.id)
        self._journal.defer(
            "INSERT INTO dead_letters (id, run, held, letter, body, original) VALUES (?, ?, ?, ?, ?, ?)",
            [letter.id, run_id, int(held), pack(letter), shown, original],
        )
        if not held:
            self._outbox.publish_letter(letter, shown)
            Alerts.of(self._scheduler).dead_letter(letter)

    def remove(self, id: str) -> None:
        self._journal.defer("DELETE FROM dead_letters WHERE id = ?", [id])

    def remove_about(self, run_id: str) -> None:
        """Remove the letters of a run's event and tool calls, since it is being tried again."""
        self._journal.defer("DELETE FROM dead_letters WHERE run = ? AND held = 0", [run_id])

    def before_commit(self, commands: Commands) -> None:
        for run in commands.returned:
            for record in run.log:
                if type(record) is Returned and record.kind == TOOL and not run.rehearsal:
                    self._tool_returned(run.header.root or run.id, run.id, record)
        for run in commands.statuses if self._held else ():
            if run.status == "succeeded" or (run.status in FINISHED and not run.id.startswith(EVENT_PREFIX)):
                self.release(run.id)

    def _tool_returned(self, root: str, run_id: str, record: Returned) -> None:
        if record.failure is None and root not in self._held:
            return
        if record.failure and record.failure.code == "tool_not_approved":  # a person's decision, and no fault
            return
        id = digest([run_id, record.step, record.call or record.target], 24)
        earlier = self._held.get(root, {}).pop(id, None)
        if record.failure is None:
            if earlier:
                self.remove(id)
            return
        letter = DeadLetter(
            id=id,
            kind="tool",
            time=record.time,
            cause=record.failure,
            source=record.target,
            run_id=root,
            attempts=earlier[0].attempts + 1 if earlier else 1,
        )
        self._held.setdefault(root, {})[id] = (letter, record.input or NULL)
        self.add(letter, record.input or NULL, held=True)

    def release(self, run_id: str, told: Failure | None = None) -> None:
        """A run has ended for good: show its failed tool calls, apart from one that its event's letter has `told`."""
        for letter, body in self._held.pop(run_id, {}).values():
            if told and letter.cause.message in told.message:
                self.remove(letter.id)
            else:
                self.add(letter, body)
