"""One try of a step, on a worker: starting it, its slot and its timeout, stopping it, and losing its worker."""

import math
from collections.abc import Callable

from rigray.core import flow
from rigray.core.board import Board
from rigray.core.pools import Worker
from rigray.core.records import Called
from rigray.core.state import RESUMING, RUNNING, WAITING, WHOLE_STEP, Step
from rigray.errors import Failure
from rigray.spec.messages import ONCE, Answer, Stop, Work
from rigray.spec.values import NULL, Value

GRACE_S = 1.0
"""How long an attempt may take to stop before its worker is retired."""


def local_values(step: Step, value: Value) -> dict[str, Value]:
    return {"value": value, "item": step.value}


class Attempts:
    def __init__(self, board: Board, on_stuck: Callable[[Step], None]) -> None:
        self.workers: dict[str, Worker] = {}
        self.next_deadline = math.inf
        self.heard_until = math.inf
        """What workers sent before this has been read. A later deadline waits, as its result may be unread."""
        self._board = board
        self._on_stuck = on_stuck

    def attach(self, step: Step, worker: Worker) -> None:
        """Note that a worker has a step, which holds a slot."""
        now = self._board.now
        step.worker = worker
        worker.steps[step] = None
        step.state = RUNNING
        step.started = now
        step.due = due = now + step.lane.version.timeout_s
        if due < self.next_deadline:
            self.next_deadline = due

    def send(self, step: Step, worker: Worker, batch: int) -> None:
        """Render what the attempt needs, and have it sent. A template may raise `StepError`."""
        run, lane, value = step.run, step.lane, step.value
        if lane.input is not None:
            step.given = value = flow.render(run, lane.input, local_values(step, value))
        scope = flow.scope_values(run, lane.reads, local_values(step, value)) if lane.reads else None
        if lane.version.effect == "once":
            intent = Called(step.key, WHOLE_STEP, ONCE, lane.version.node, self._board.now, value)
            step.begin_call(intent)
            run.log.append(intent)
            self._board.out.touched[run] = None
        value = value if lane.takes_value else NULL
        trace, root = run.header.trace, run.header.root
        self._board.out.sends[worker.id].append(
            Work(run.id, step.key, step.attempt, value, scope, step.recorded, batch, trace, run.rehearsal, root)
        )

    def detach(self, step: Step) -> None:
        """Take an attempt off its worker, and free what it held."""
        worker, pools = step.worker, self._board.pools
        assert worker is not None
        step.worker = None
        del worker.steps[step]
        if step.slot is not None:
            pools.release(step.slot)
            step.slot = None
        elif step.state is RESUMING:
            pools.withdraw(step)
        step.state = WAITING
        if step.lock is not None:
            pools.unlock(step.lock)
            step.lock = None
        if step.awaited is not None:
            step.awaited = step.answers = None
        if worker.suspect is not None:
            pools.vacated(worker, step)
        if worker.retiring:
            worker.overdue.discard(step)
            self._kill_if_idle(worker)

    def wait(self, step: Step, call: str) -> None:
        """The attempt waits for a call: it gives up its slot, and its timeout stands still."""
        if step.awaited is None:
            step.awaited = set()
        step.awaited.add(call)
        if step.state is RUNNING:
            self._pause(step)

    def _pause(self, step: Step) -> None:
        assert step.slot is not None
        self._board.pools.release(step.slot)
        step.slot = None
        step.state = WAITING
        step.remaining_s = step.due - self._board.now

    def answer(self, step: Step, answer: Answer) -> None:
        """Hand over a call's answer, as soon as there is a slot for the attempt to go on in."""
        assert step.worker is not None
        assert step.awaited is not None
        step.awaited.discard(answer.call)
        step.answers = [*(step.answers or ()), answer]
        if step.state is not WAITING or step.stopping:
            return
        self._seek_slot(step, step.worker)

    def _seek_slot(self, step: Step, worker: Worker) -> None:
        if worker.is_stuck:  # its pool may be filled by attempts that end only with the worker
            self._board.pools.occupy(step)
            self.resume(step)
        else:
            step.state = RESUMING
            self._board.pools.request(step, first=True)

    def resume(self, step: Step) -> None:
        assert step.worker is not None
        self._board.out.sends[step.worker.id] += step.answers or ()
        step.answers = None
        step.state = RUNNING
        self.set_deadline(step, self._board.now + step.remaining_s)
        if step.awaited:
            self._pause(step)

    def set_deadline(self, step: Step, due: float) -> None:
        step.due = due
        self.next_deadline = min(self.next_deadline, due)

    def stop(self, step: Step, why: Failure, *, patient: bool = False) -> None:
        """Tell an attempt to stop. A `patient` order lets a thread run on until its timeout."""
        assert step.worker is not None
        now = self._board.now
        if step.stopping:
            if not patient:
                self.set_deadline(step, min(step.due, now + GRACE_S))
            return
        if step.state is RESUMING:
            self._board.pools.withdraw(step)
            step.state = WAITING
        step.stopping, step.stopped_at = why, now
        self.set_deadline(step, max(step.due, now + GRACE_S) if patient and step.state is RUNNING else now + GRACE_S)
        self._board.out.sends[step.worker.id].append(Stop(step.run.id, step.key, step.dropped))

    def suspend(self, step: Step) -> None:
        """End a waiting attempt without waiting for its worker to say so."""
        assert step.worker is not None
        self._board.out.sends[step.worker.id].append(Stop(step.run.id, step.key))
        self.detach(step)

    def sent_late(self, delay_s: float) -> None:
        """The orders of this moment leave after a delay, which is not counted against their attempts."""
        for step in [step for worker in self.workers.values() for step in worker.steps]:
            if self._board.now == (step.stopped_at if step.stopping else step.started):
                step.due += delay_s

    def enforce_deadlines(self) -> None:
        now = min(self._board.now, self.heard_until)
        self.next_deadline = math.inf
        for step in [step for worker in self.workers.values() for step in worker.steps]:
            if step.worker is None or not (step.state is RUNNING or step.stopping):
                continue
            if step.due > now:
                self.next_deadline = min(self.next_deadline, step.due)
            elif step.stopping:
                self._give_up_on(step, step.worker)
            else:
                timeout_s = step.lane.version.timeout_s
                self.stop(step, Failure("timeout", f"it ran for longer than its timeout of {timeout_s:g} s"))

    def _give_up_on(self, step: Step, worker: Worker) -> None:
        """The attempt ignores cancellation. What it holds stays taken until its worker is gone."""
        worker.is_stuck = True
        self.retire(worker)
        for waiting in [other for other in worker.steps if other.state is RESUMING]:
            self._board.pools.withdraw(waiting)
            self._seek_slot(waiting, worker)
        if worker.heard < step.stopped_at:  # its event loop is blocked, so nothing else on it can finish
            self._board.out.kills.append(worker.id)
        if step.open_calls(ONCE):  # which may yet take effect, so nobody is asked about it while the worker lives
            step.due = math.inf
            worker.overdue.add(step)
            self._kill_if_idle(worker)
        else:
            worker.abandoned.append((step.slot, step.lock))
            step.slot = step.lock = None
            self._on_stuck(step)

    def retire(self, worker: Worker) -> None:
        """Give a worker no more steps, and have it killed once it has none that could finish."""
        if worker.retiring:
            return
        worker.retiring = True
        worker.lane.workers.remove(worker)
        self._board.pools.reconsider(worker.lane)
        self._board.out.fleet_changed = True
        self._kill_if_idle(worker)

    def _kill_if_idle(self, worker: Worker) -> None:
        """Neither an overdue step nor one that has called it can finish while the workers live."""
        held_up = set[Step]()
        for step in [step for other in self.workers.values() for step in other.overdue] if worker.overdue else ():
            held_up.add(step)
            while step.caller:
                held_up.add(step := step.caller[0])
        if held_up.issuperset(worker.steps):
            self._board.out.kills.append(worker.id)
