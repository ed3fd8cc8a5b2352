"""The scheduler's callers: admitting the runs that they submit, and telling them how those go and end."""

from __future__ import annotations

import asyncio
import functools
import sys
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rigray.core.board import Commands
from rigray.core.engine import FINISHED, Crowding
from rigray.core.records import Attempted, Header, Opened, Question, Requeued
from rigray.core.state import Run
from rigray.errors import BadInput, Failure, KeyReused, NotFound, Overloaded, RigrayError, Unavailable
from rigray.observe import traceparent
from rigray.runtime.links import Link
from rigray.runtime.masks import Masks
from rigray.runtime.recent_text import RecentText
from rigray.spec.messages import (
    Abandon,
    Closing,
    Followed,
    Message,
    Outcome,
    Printed,
    Progress,
    Reply,
    Request,
    Submit,
    Wait,
)
from rigray.spec.values import NULL, are_equal

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

MAX_HELD = 100_000
_SLOW_READER_BYTES = 4 * 2**20


@dataclass(eq=False)
class Caller:
    link: Link
    outbox: list[Message] = field(default_factory=list)
    waits: dict[int, str] = field(default_factory=dict)
    """The run that each of its tickets waits for."""
    lagging: set[int] = field(default_factory=set)
    """The tickets whose progress is being dropped, and that have been told so."""
    wants_prints: bool = False


Ticket = tuple[Caller, int]


class Callers:
    def __init__(self, scheduler: Scheduler) -> None:
        self.all: set[Caller] = set()
        self.held: OrderedDict[Ticket, tuple[Submit, float]] = OrderedDict()
        """Submissions that wait for room. They are not stored, and their callers have had no answer."""
        self.one_has_left = asyncio.Event()
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._waiting: dict[str, list[Ticket]] = {}
        self._following: dict[str, list[Ticket]] = {}
        self._uncommitted_keys: dict[str, str] = {}
        self._with_mail: set[Caller] = set()
        self._held_check = 0.0
        self._recent = RecentText()
        self._printed: list[Printed] = []

    @functools.cached_property
    def _masks(self) -> Masks:
        return Masks.of(self._scheduler)

    def join(self, link: Link) -> Caller:
        caller = Caller(link)
        self.all.add(caller)
        link.on_messages = lambda messages: self.receive(caller, messages)
        link.on_close = lambda: self._left(caller)
        return caller

    def _left(self, caller: Caller) -> None:
        self.all.discard(caller)
        self.one_has_left.set()
        for ticket in [*caller.waits, *(ticket for owner, ticket in self.held if owner is caller)]:
            self._forget((caller, ticket))

    def post(self, caller: Caller, message: Message) -> None:
        """Have a message sent after the next commit."""
        caller.outbox.append(message)
        self._with_mail.add(caller)

    def receive(self, caller: Caller, messages: Sequence[Any]) -> None:
        self._scheduler.stir()
        for message in messages:
            if isinstance(message, Submit):
                self._submit((caller, message.ticket), message)
            elif isinstance(message, Wait):
                if message.follow:
                    self._follow((caller, message.ticket), message.run)
                self._wait((caller, message.ticket), message.run, is_new=False)
            elif isinstance(message, Abandon):
                run_id = self._forget((caller, message.ticket))
                if message.cancel and run_id:
                    self._scheduler.after_commit(self._scheduler.cancel, run_id, again=True)
            elif isinstance(message, Request):
                self._scheduler.spawn(self._scheduler.control.serve(caller, message))

    # Admission.

    def _submit(self, ticket: Ticket, submit: Submit) -> None:
        engine = self._engine
        if engine.draining or not engine.catalog.number:
            self._refuse(
                ticket, Unavailable(f'"{self._scheduler.name}" is not taking runs: it is starting or stopping')
            )
        elif (submit.key is not None or submit.resent) and self._join_existing(ticket, submit):
            pass
        elif reason := self._scheduler.unstorable.get(submit.run):
            self._refuse(ticket, BadInput(f"the run was not accepted: {reason}"))
        elif (crowding := engine.crowding()) is None and not self.held:
            self._accept(ticket, submit)
        elif crowding and (crowding.reject or len(self.held) >= MAX_HELD):
            self._overloaded(ticket, crowding)
        else:
            self.held[ticket] = (submit, engine.now)

    def admit_held(self) -> bool:
        """Admit held submissions while there is room, and refuse those that have waited too long."""
        engine, admitted = self._engine, False
        while self.held and not engine.draining:
            ticket, (submit, since) = next(iter(self.held.items()))
            crowding = engine.crowding()
            give_up = since + crowding.timeout_s if crowding and crowding.timeout_s is not None else None
            if crowding and (give_up is None or give_up > engine.now):
                check = min(filter(None, (give_up, crowding.until)), default=None)
                if check is not None and check != self._held_check:
                    self._held_check = check
                    engine.at(check, lambda: None)
                break
            del self.held[ticket]
            if crowding:
                self._overloaded(ticket, crowding)
            elif submit.key is None or not self._join_existing(ticket, submit):
                self._accept(ticket, submit)
            admitted = True
        return admitted

    def _overloaded(self, ticket: Ticket, crowding: Crowding) -> None:
        self._refuse(ticket, Overloaded(f"the run was not accepted: {crowding.reason}. Try again later."))

    def _refuse(self, ticket: Ticket, error: RigrayError) -> None:
        self.post(ticket[0], Reply(ticket[1], None, error.to_failure()))

    def _accept(self, ticket: Ticket, submit: Submit) -> None:
        engine, scrubber = self._engine, self._scheduler.scrubber
        header = Header(
            submit.run,
            scrubber.value(submit.value),
            engine.now,
            0,
            0,
            submit.key,
            submit.routing_key,
            submit.session,
            submit.trace and traceparent.checked(submit.trace),
            budget=submit.budget,
        )
        if submit.key is not None:
            self._uncommitted_keys[submit.key] = submit.run
        if submit.wait:
            self._wait(ticket, submit.run, is_new=True)
        run = engine.accept(header, begin=submit.session is None)
        if not submit.wait:
            self.post(ticket[0], Outcome(ticket[1], run.id, run.revision, run.status))

    def _join_existing(self, ticket: Ticket, submit: Submit) -> bool:
        """If this submission has been made before, answer it with that run."""
        journal = self._scheduler.journal
        if submit.key in self._uncommitted_keys:
            self._scheduler.after_commit(self._submit, ticket, submit, again=True)
            return True
        stored = journal.run(submit.run) if submit.key is None else journal.run_with_key(submit.key)
        if stored is None:
            return False
        run_id, status = stored.header.id, stored.status
        if run_id != submit.run and not are_equal(stored.header.input, self._scheduler.scrubber.value(submit.value)):
            self._refuse(ticket, KeyReused("this idempotency key was used with another input. Use a new key."))
            return True
        if submit.reopen and status in ("failed", "cancelled") and run_id != submit.run:
            assert submit.key is not None
            self._uncommitted_keys[submit.key] = run_id
            status = self._scheduler.store.wake(stored, reopen=True, latest=True).status
        if submit.wait:
            self._wait(ticket, run_id, is_new=False)
        else:
            self.post(ticket[0], Outcome(ticket[1], run_id, stored.header.revision, status))
        return True

    # Outcomes.

    def _wait(self, ticket: Ticket, run_id: str, *, is_new: bool) -> None:
        ticket[0].waits[ticket[1]] = run_id
        self._waiting.setdefault(run_id, []).append(ticket)
        if not is_new and ((run := self._engine.runs.get(run_id)) is None or run.may_park):
            self._scheduler.after_commit(self._look_up, run_id)

    def _look_up(self, run_id: str) -> None:
        if run_id not in self._waiting:
            return
        journal = self._scheduler.journal
        stored = journal.run(run_id)
        if stored is None:
            for ticket in self._take_waiting(run_id):
                self._refuse(ticket, NotFound(f'there is no run "{run_id}"'))
        elif stored.status in FINISHED and run_id not in self._engine.runs:
            self._tell(run_id, stored.header.revision, stored.status, stored.output, stored.failure)
        elif unclear := journal.questions("root = ? AND kind = 'outcome'", [run_id]):
            self._tell_unclear(unclear[0], stored.header.revision)
        elif asked := journal.questions("root = ?", [run_id], limit=1):
            self._remind(asked[0])

    def _remind(self, question: Question) -> None:
        """Those who only wait for a run's outcome hear of its questions too, or they would wait in silence."""
        following = self._following.get(question.root, ())
        for caller, ticket in self._waiting.get(question.root, ()):
            if (caller, ticket) not in following:
                self.post(caller, Followed(ticket, _as_progress(question)))

    def _take_waiting(self, run_id: str) -> list[Ticket]:
        tickets = self._waiting.pop(run_id, [])
        self._following.pop(run_id, None)
        for caller, ticket in tickets:
            del caller.waits[ticket]
            caller.lagging.discard(ticket)
        return tickets

    def _forget(self, ticket: Ticket) -> str | None:
        self.held.pop(ticket, None)
        ticket[0].lagging.discard(ticket[1])
        run_id = ticket[0].waits.pop(ticket[1], None)
        for registry in (self._waiting, self._following):
            if run_id in registry and ticket in registry[run_id]:
                registry[run_id].remove(ticket)
                if not registry[run_id]:
                    del registry[run_id]
        return run_id

    def _tell(self, run_id: str, revision: int, status: str, value: bytes, failure: Failure | None) -> None:
        failure = failure and self._masks.masker(run_id).failure(failure)
        for caller, ticket in self._take_waiting(run_id):
            self.post(caller, Outcome(ticket, run_id, revision, status, value, failure))

    def _tell_unclear(self, question: Question, revision: int) -> None:
        remedy = f'Find out, then app.answer("{question.id}", RESULT) if it did, or app.retry("{question.id}") if not'
        failure = Failure("outcome_unknown", f"{question.prompt}. {remedy}", question.node, question.step)
        self._tell(question.root, revision, "parked", NULL, failure)

    def committed(self, commands: Commands) -> None:
        self._uncommitted_keys.clear()
        for run in commands.statuses:
            if run.id in self._waiting and run.status in FINISHED:
                self._tell(run.id, run.revision, run.status, run.output, run.ending)
        for question in commands.questions:
            if isinstance(question, Question):
                self._show(question.root, _as_progress(question))
                if question.kind == "outcome":
                    self._look_up(question.root)
                else:
                    self._remind(question)

    def send_mail(self) -> None:
        while self._with_mail:
            caller = self._with_mail.pop()
            messages, caller.outbox = caller.outbox, []
            caller.link.send(messages)

    def close(self, *, for_good: bool) -> None:
        for caller in list(self.all):
            if for_good:
                caller.link.send([Closing()])
            caller.link.close()

    # Progress, which is dropped for a reader that has fallen behind.

    def _follow(self, ticket: Ticket, run_id: str) -> None:
        """Begin with what a late reader has missed: the text so far, and the questions that are open."""
        self._following.setdefault(run_id, []).append(ticket)
        questions = self._scheduler.journal.questions("root = ?", [run_id])
        for progress in (*self._recent.of(run_id), *map(_as_progress, questions)):
            self.post(ticket[0], Followed(ticket[1], progress))

    def show_records(self, runs: dict[Run, None]) -> None:
        """Tell followers about the steps in the records that are about to be committed."""
        self._masks.observe(runs)
        if self._printed:
            self._print()
        for run in runs if self._following else ():
            root = run.header.root or run.id
            for record in run.log if root in self._following else ():
                if isinstance(record, Opened):
                    self._show(root, Progress(run.id, record.node, record.node, "started"))
                elif isinstance(record, Requeued):
                    self._show(root, Progress(run.id, record.node, record.step, "reset"))
                elif isinstance(record, Attempted):
                    node = self._engine.catalog.lanes[record.version].version.node
                    kind, text = ("failed", record.failure.message) if record.failure else ("finished", "")
                    self._show(root, Progress(run.id, node, record.step, kind, text and self._masks.text(root, text)))

    def pass_on(self, message: Progress | Printed) -> None:
        if isinstance(message, Progress):
            run = self._engine.runs.get(message.run)
            root, step = (run.header.root or run.id, run.steps.get(message.step)) if run else (message.run, None)
            self._recent.add(root, message, step.attempt if step else 0)
            self._show(root, message)
        else:
            self._printed.append(message)  # until the values that came with it are known

    def warn(self, line: str) -> None:
        """Show a line of the scheduler's log to whoever is shown what nodes print."""
        for caller in self._listeners():
            self.post(caller, Printed("", f"{line}\n", True))

    def _listeners(self) -> list[Caller]:
        return [caller for caller in self.all if caller.wants_prints and caller.link.backlog() < _SLOW_READER_BYTES]

    def _print(self) -> None:
        listeners = self._listeners()
        printed, self._printed = self._printed, []
        for message in printed:
            for run_id in message.runs:
                message.text = self._masks.masker(run_id).text(message.text)
            for caller in listeners:
                self.post(caller, message)
            if not listeners:
                print(f"[{message.node}] {message.text}", end="", file=sys.stderr, flush=True)

    def _show(self, run_id: str, progress: Progress) -> None:
        for caller, ticket in self._following.get(run_id, ()):
            if caller.link.backlog() < _SLOW_READER_BYTES:
                caller.lagging.discard(ticket)
                self.post(caller, Followed(ticket, progress))
            elif ticket not in caller.lagging:
                caller.lagging.add(ticket)
                self.post(caller, Followed(ticket, Progress(run_id, "", "", "lagged")))


def _as_progress(question: Question) -> Progress:
    return Progress(question.root, question.node, question.step, question.kind, question.id)
