"""The core's one door. Set `now`, state facts, `advance`, then take the commands with `flush`.

engine.now = clock()
engine.accept(header); engine.receive(worker, message); …
engine.advance()
commands = engine.flush()    # commit these, then act on them
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from rigray.core import flow, parking, restore
from rigray.core.board import Board, Commands
from rigray.core.budgets import Account, over_budget, tighter
from rigray.core.calls import CANCELLED
from rigray.core.forking import Fork
from rigray.core.pools import RateWindow, Worker, retune
from rigray.core.records import AnyRecord, Begun, Ending, Header, Reopened, Undo
from rigray.core.state import QUEUED, RESTORED, Run, Step
from rigray.core.steps import Steps
from rigray.errors import Failure, StepError
from rigray.spec.messages import ASK, ONCE, Alive, Call, Hello, Report, Result, Stop
from rigray.spec.revision import START, Change, Revision
from rigray.spec.values import Value, join_dict

FINISHED = ("succeeded", "failed", "cancelled")
MAX_ACTIVE_RUNS = 10_000


@dataclass(frozen=True, slots=True)
class Crowding:
    """Why no run can be admitted now, and what to do with one that comes."""

    reason: str
    reject: bool
    timeout_s: float | None
    until: float | None = None


class Engine(Board):
    def __init__(self, last_run_number: int = 0) -> None:
        super().__init__()
        self.steps = Steps(self, self._settled)
        self.steps.calls.start_child = self.accept
        self.workers = self.steps.attempts.workers
        self.draining = False
        """Set to let running steps finish and start no others."""
        self._last_number = last_run_number
        self._active_roots = 0
        self._intake: RateWindow | None = None
        self._quota: dict[str, int | None] = {}

    # Revisions.

    def revision_committed(self, change: Change, revision: Revision) -> None:
        self.catalog.make_current(change.number, revision)
        self._quota = revision.settings.get("quota") or {}
        rate = revision.rates.get("runs")
        self._intake = retune(self._intake, rate)
        self.out.fleet_changed = True
        if change.withdrawn:
            self._replace_withdrawn()

    def _replace_withdrawn(self) -> None:
        for step in [step for run in self.runs.values() for step in run.steps.values() if step.state is QUEUED]:
            if self.catalog.resolve(step.run.revision, step.lane.id) is not step.lane:
                self.steps.unqueue(step)
                self.steps.wake(step)
        for lane in self.catalog.lanes.values():
            self.pools.reconsider(lane)

    # Runs.

    def crowding(self) -> Crowding | None:
        """Say why a new run cannot be admitted now, or return None."""
        if self.pools.crowded and (pool := self.pools.full_pool()):
            limits = pool.limits
            reason = f'{limits.queue} steps are waiting for node "{pool.name}"'
            return Crowding(reason, limits.overflow == "reject", limits.queue_timeout_s)
        until = None
        if self._active_roots >= (limit := self._quota.get("runs") or MAX_ACTIVE_RUNS):
            reason = f"{limit} runs are active, which is the deployment's quota"
        elif self._intake and (until := self._intake.earliest(self.now)) > self.now:
            reason = f"the deployment's quota of {self._intake.count} runs in {self._intake.window_s:g} s is used up"
        else:
            return None
        settings = self.catalog.current.settings
        return Crowding(reason, settings.get("overflow") == "reject", settings.get("queue_timeout_s"), until)

    def accept(self, header: Header, *, begin: bool = True, history: Value | None = None) -> Run:
        """Take on a new run. Without `begin` it is stored as queued, and waits for its turn in its session."""
        if header.parent is None:
            header.revision = self.catalog.number
        run = self._take_on(header)
        if begin:
            self.begin(run, history)
        else:
            self._leave(run, "queued", None)
        return run

    def begin(self, run: Run, history: Value | None = None) -> None:
        if history is not None:
            run.history = history
            run.log.append(Begun(history))
        self.out.touched[run] = None
        if (entry := run.header.entry) is None:
            self.steps.close(run, run.plan.start, run.header.input)
        elif (node := run.plan.nodes.get(entry)) and node.version and node.incoming:
            self.steps.enter_at(run, node)
        else:
            self.steps.fail_run(run, Failure("bad_input", f'there is no node "{entry}" at which a run can start'))
        if not run.steps:
            self._settled(run)

    def fork(self, header: Header, fork: Fork) -> Run:
        """Take on a run, of the revision in its header, that reuses another's results. A refusal changes nothing."""
        fork.lay_out(Run(header, self.catalog.plan(header)), self.catalog)
        run = self._take_on(header)
        self.out.touched[run] = None
        to_open = fork.lay_out(run, self.catalog)
        for fan in list(run.fans.values()):
            self.steps.advance(run, fan)
        for node, value in to_open:
            if run.ending is None:
                self.steps.open(run, node, value)
        if not run.steps:
            self._settled(run)
        return run

    def _take_on(self, header: Header) -> Run:
        self._last_number = header.number = self._last_number + 1
        if header.parent is None and self._intake:
            self._intake.book(self.now)
        run = self._enter(header)
        self.out.accepted.append(run)
        return run

    def _enter(self, header: Header) -> Run:
        run = self.runs[header.id] = Run(header, self.catalog.plan(header))
        self.catalog.enter(header.revision)
        if header.parent is not None:
            parent = self.runs.get(header.parent[0])
            if parent:
                run.account, run.history = parent.account, parent.history
            return run
        self._active_roots += 1
        budget = self.catalog.revisions[header.revision].settings.get("budget")
        if budget := tighter(budget, header.budget) if header.budget else budget:
            run.account = Account(run, budget)
            if run.account.deadline is not None:
                self.at(run.account.deadline, self._out_of_time, run.id, budget["time"], owner=(run.id, None))
        return run

    def _out_of_time(self, run_id: str, limit_s: float) -> None:
        if run := self.runs.get(run_id):
            self.steps.fail_run(run, over_budget("time", limit_s))

    def load(self, header: Header, records: Iterable[AnyRecord]) -> Run:
        """Bring a stored run into memory, after its ancestors. Workers may claim its steps before `activate`."""
        run = self._enter(header)
        restore.restore(run, records, self.catalog)
        run.may_park = True
        self.out.statuses[run] = None
        return run

    def activate(self, run: Run) -> None:
        """Set a loaded run going."""
        if run.status != "running":
            return
        self.out.touched[run] = None
        if run.ending:
            self.steps.fail_run(run, run.ending)
            return
        for step in list(run.steps.values()):
            for call in step.open_calls(ASK):
                self.steps.calls.watch_deadline(step, call)
            if step.state is not RESTORED:
                continue
            if step.open_calls(ONCE):
                step.attempt += 1
                self.steps.calls.block_on_outcomes(step, "its actor was lost while it was being made")
            elif step.due > self.now:
                self.steps.delay(step)
            else:
                self.steps.wake(step)
        for fan in list(run.fans.values()):
            self.steps.advance(run, fan)
        if not run.steps and START in run.closed:
            self._settled(run)

    def reopen(self, run: Run) -> None:
        """Have a loaded run that failed try its unfinished steps again, with the same keys."""
        failure = run.ending
        stuck = [name for name in run.open if run.step_key(name) not in run.steps.keys() | run.fans.keys()]
        # With no step left, it failed on a condition, which would only break again, or was cancelled as it ended.
        if failure and not stuck and (run.steps or run.fans or failure.code == CANCELLED.code):
            run.log.append(record := Reopened(self.now))
            restore.apply(run, record, self.catalog)
        self.activate(run)

    def compensate(self, run: Run) -> None:
        """Have a loaded run that failed undo its finished steps, last first, and then fail again."""
        for step, output in list(reversed(run.compensable)) if run.ending and not run.undoing else ():
            node = run.plan.nodes[step.lane.version.compensate or ""]
            value = join_dict({"input": step.given or step.value, "output": output})
            run.log.append(record := Undo(f"{step.key}!", node.id, self.catalog.choose(run, node).id, value))
            restore.apply(run, record, self.catalog)
        self.activate(run)

    def cancel(self, run: Run) -> None:
        self.steps.fail_run(run, CANCELLED)

    def _settled(self, run: Run) -> None:
        """The run has no steps left."""
        if run.status != "running":
            return
        if run.fans and run.ending is None:  # a result came between `load` and `activate`, which makes their steps
            return
        if run.rehearsal:
            run.status = "succeeded"
            del self.runs[run.id]
            return
        if run.undoing and run.ending is None:
            if undo := restore.find_step(run, next(iter(run.to_undo), "")):
                self.steps.wake(undo)
                return
            run.ending = run.undoing
            run.log.append(Ending(run.ending))
        if run.ending is None:
            try:
                run.output = flow.run_output(run)
            except StepError as error:
                run.ending = replace(error.failure, message=f"the run's output failed {error}")
                run.log.append(Ending(run.ending))
        failure = run.ending
        status = "succeeded" if failure is None else "cancelled" if failure.code == "cancelled" else "failed"
        self._leave(run, status, None)
        if link := run.header.parent:
            parent = self.runs.get(link[0])
            if step := parent and parent.steps.get(link[1]):
                self.steps.calls.returned(step, link[2], run.output, failure)

    def has_just_left(self, run_id: str) -> bool:
        """Say whether a run has ended or parked since the last `flush`, so that the journal does not know yet."""
        return run_id not in self.runs and any(run.id == run_id for run in self.out.statuses)

    def _leave(self, run: Run, status: str, wake: float | None) -> None:
        run.status = status
        del self.runs[run.id]
        self._active_roots -= run.header.parent is None
        self.out.statuses[run] = wake
        if self.catalog.leave(run.revision):
            self.out.fleet_changed = True

    # Workers.

    def worker_joined(self, hello: Hello) -> Worker:
        """A worker is ready. After a restart, it may already have attempts."""
        lane = self.catalog.lanes[hello.lane]
        worker = self.workers[hello.worker] = Worker(hello.worker, lane)
        lane.workers.append(worker)
        lane.broken = None
        self.pools.reconsider(lane)
        for run_id, key, attempt in hello.attempts:
            run = self.runs.get(run_id)
            step = restore.find_step(run, key, self.now) if run else None
            if step and step.state is RESTORED and step.attempt == attempt:
                step.lane, step.queued = lane, self.now
                self.pools.occupy(step)
                self.steps.attempts.attach(step, worker)
                self._reclaim_lock(step)
            else:
                self.out.sends[worker.id].append(Stop(run_id, key))
        return worker

    def _reclaim_lock(self, step: Step) -> None:
        step.lock = self.steps.lock_name(step)
        if step.lock is not None:
            self.pools.hold(step.lock)

    def receive(self, worker: Worker, message: Result | Call | Report | Alive) -> None:
        """Take a worker's message. One about an attempt that is not the current one changes nothing."""
        if isinstance(message, Alive):
            worker.heard = self.now
            return
        run = self.runs.get(message.run)
        step = run.steps.get(message.step) if run else None
        if step is None or step.worker is not worker or step.attempt != message.attempt:
            return
        if isinstance(message, Result):
            self.steps.attempt_ended(step, message.value, message.failure, message.route, message.emitted)
        elif isinstance(message, Call):
            self.steps.calls.begin(step, message)
        else:
            self.steps.calls.report(step, message)

    def worker_lost(self, worker: Worker) -> None:
        if self.workers.pop(worker.id, None) is None:
            return
        self.steps.attempts.retire(worker)
        self.steps.lose(worker)
        for slot, lock in worker.abandoned:
            if slot is not None:
                self.pools.release(slot)
            if lock is not None:
                self.pools.unlock(lock)

    def code_broken(self, lane_id: str, reason: str) -> None:
        """A version cannot be started. Its steps, and no others, wait for an operator or a working actor."""
        lane = self.catalog.lanes[lane_id]
        if lane.workers:
            return
        lane.broken = reason
        for step in [step for run in self.runs.values() for step in run.steps.values()]:
            if step.lane is lane and step.state is QUEUED:
                self.steps.unqueue(step)
                self.steps.enqueue(step)
        self.pools.reconsider(lane)

    # Time, and the commands.

    def advance(self) -> None:
        """Fire the timers that are due, and start the steps that can have a slot."""
        steps = self.steps
        while True:
            self.fire_timers()
            if steps.attempts.next_deadline <= self.now:
                steps.attempts.enforce_deadlines()
            for step, worker, batch in () if self.draining else self.pools.grants(self.now):
                steps.start(step, worker, batch)
            if self.next_timer() > self.now:
                break
        if self.pools.unserved:
            self.pools.unserved.clear()
            self.out.fleet_changed = True

    def next_wake(self) -> float:
        opening = math.inf if self.draining else self.pools.next_opening()
        return min(self.next_timer(), self.steps.attempts.next_deadline, opening)

    def flush(self) -> Commands:
        for run in [run for run in self.out.touched if run.may_park]:
            self._park_if_quiet(run)
        commands, self.out = self.out, Commands()
        return commands

    def _park_if_quiet(self, run: Run) -> None:
        if run.status != "running" or run.rehearsal or not run.steps or not parking.is_quiet(run, self):
            run.quiet_since = None
            return
        attached = [step for step in run.steps.values() if step.worker]
        if attached and run.quiet_since is None:
            run.quiet_since = self.now
            self.at(self.now + parking.LINGER_S, self._look_again, run.id)
        if attached and self.now < (run.quiet_since or 0.0) + parking.LINGER_S:
            return
        for step in attached:
            self.steps.attempts.suspend(step)
            step.attempt += 1
            self.steps.calls.block(step)
        self._leave(run, "parked", parking.wake_time(run))
        if parent := run.header.parent and self.runs.get(run.header.parent[0]):
            parent.may_park = True
            self._park_if_quiet(parent)

    def _look_again(self, run_id: str) -> None:
        if run := self.runs.get(run_id):
            self.out.touched[run] = None
