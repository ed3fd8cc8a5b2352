"""The scheduler's callers: admitting the runs that they submit, and telling them how those end."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rigray.core.board import Commands
from rigray.core.engine import FINISHED, Crowding
from rigray.core.records import Header, Question
from rigray.errors import BadInput, Failure, KeyReused, NotFound, Overloaded, RigrayError, Unavailable
from rigray.observe import traceparent
from rigray.runtime.links import Link
from rigray.runtime.masks import Masks
from rigray.spec.messages import (
    Abandon,
    Closing,
    Message,
    Outcome,
    Reply,
    Request,
    Submit,
    Wait,
)
from rigray.spec.values import NULL, are_equal

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

MAX_HELD = 100_000


@dataclass(eq=False)
class Caller:
    link: Link
    outbox: list[Message] = field(default_factory=list)
    waits: dict[int, str] = field(default_factory=dict)
    """The run that each of its tickets waits for."""
    process: str | None = None
    """Set if it is to be shown what nodes print. Of the callers in one process, one is sent each line."""


Ticket = tuple[Caller, int]


class Callers:
    def __init__(self, scheduler: Scheduler) -> None:
        self.all: dict[Caller, None] = {}
        self.held: OrderedDict[Ticket, tuple[Submit, float]] = OrderedDict()
        """Submissions that wait for room. They are not stored, and their callers have had no answer."""
        self.one_has_left = asyncio.Event()
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._followers = scheduler.followers
        self._waiting: dict[str, list[Ticket]] = {}
        self._uncommitted_keys: dict[str, str] = {}
        self._cancelling: set[str] = set()
        """Runs that their callers have given up, until their end is committed."""
        self._reopening: dict[Ticket, tuple[str, Submit]] = {}
        """Submissions that reopen a run which is on its way to failing, and so wait for that."""
        self._with_mail: set[Caller] = set()
        self._held_check = 0.0

    def join(self, link: Link) -> Caller:
        caller = Caller(link)
        self.all[caller] = None
        link.on_messages = lambda messages: self.receive(caller, messages)
        link.on_close = lambda: self._left(caller)
        return caller

    def _left(self, caller: Caller) -> None:
        self.all.pop(caller, None)
        self.one_has_left.set()
        for ticket in [*caller.waits, *(ticket for owner, ticket in (*self.held, *self._reopening) if owner is caller)]:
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
                    self._followers.follow((caller, message.ticket), message.run)
                self._wait((caller, message.ticket), message.run, is_new=False)
            elif isinstance(message, Abandon):
                run_id = self._forget((caller, message.ticket))
                if message.cancel and run_id:
                    self._cancelling.add(run_id)
                    self._scheduler.after_commit(self._cancel, run_id, again=True)
            elif isinstance(message, Request):
                self._scheduler.spawn(self._scheduler.control.serve(caller, message))

    def _cancel(self, run_id: str) -> None:
        if not self._scheduler.cancel(run_id):
            self._cancelling.discard(run_id)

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
        value = self._scheduler.scrubber.value(submit.value)
        if run_id != submit.run and not (
            stored.header.session == submit.session and are_equal(stored.header.input, value)
        ):
            self._refuse(
                ticket, KeyReused("this idempotency key was used with another input or session. Use a new key.")
            )
            return True
        if submit.reopen and status not in FINISHED:
            if self._engine.has_just_left(run_id):
                self._scheduler.after_commit(self._submit, ticket, submit, again=True)
                return True
            if run_id in self._cancelling or ((run := self._engine.runs.get(run_id)) and run.ending):
                self._reopening[ticket] = (run_id, submit)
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
            self._followers.remind(asked[0], self._waiting[run_id])

    def waiting_for(self, run_ids: Iterable[str]) -> list[Caller]:
        return [caller for run_id in run_ids for caller, _ in self._waiting.get(run_id, ())]

    def _take_waiting(self, run_id: str) -> list[Ticket]:
        tickets = self._waiting.pop(run_id, [])
        self._followers.forget(run_id, tickets)
        for caller, ticket in tickets:
            del caller.waits[ticket]
        return tickets

    def _forget(self, ticket: Ticket) -> str | None:
        self.held.pop(ticket, None)
        self._reopening.pop(ticket, None)
        if (run_id := ticket[0].waits.pop(ticket[1], None)) is not None:
            self._followers.forget(run_id, [ticket])
            self._waiting[run_id].remove(ticket)
            if not self._waiting[run_id]:
                del self._waiting[run_id]
        return run_id

    def _tell(self, run_id: str, revision: int, status: str, value: bytes, failure: Failure | None) -> None:
        failure = failure and Masks.of(self._scheduler).masker(run_id).failure(failure)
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
        if self._cancelling or self._reopening:
            self._reopen({run.id for run in commands.statuses if run.status in FINISHED})
        for question in commands.questions:
            if isinstance(question, Question):
                self._followers.show_question(question)
                if question.kind == "outcome":
                    self._look_up(question.root)
                else:
                    self._followers.remind(question, self._waiting.get(question.root, ()))

    def _reopen(self, ended: set[str]) -> None:
        self._cancelling -= ended
        for ticket, (run_id, submit) in list(self._reopening.items()) if ended else ():
            if run_id in ended:
                del self._reopening[ticket]
                self._scheduler.after_commit(self._submit, ticket, submit, again=True)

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
