"""The life of a step: opened, queued, tried, retried or given up, and what its end means for its run."""

from collections.abc import Callable

from msgspec.structs import replace

from rigray.core import flow, recovery
from rigray.core.attempts import Attempts, local_values
from rigray.core.board import Board
from rigray.core.calls import Calls
from rigray.core.pools import Lane, Worker
from rigray.core.records import Attempted, Emitted, Ending, Opened, Requeued, Spent, Substituted, Warned
from rigray.core.state import BLOCKED, DELAYED, DONE, QUEUED, RESUMING, WHOLE_STEP, Fan, Run, Step
from rigray.errors import Failure, StepError
from rigray.spec.messages import ONCE, STOPPED
from rigray.spec.plan import PlanNode
from rigray.spec.values import NULL, Value, as_text, decode, encode, join_list, split_list, within_limit

MAX_DEATHS = 3
MIN_FAN_WINDOW = 1024
"""A `for_each` has at most this many unfinished steps, or twice what its pool holds."""
_UNCLEAR = ("stopped", "actor_died", "outcome_unknown")
_NEVER_ABSORBED = ("diverged", "budget_exceeded")

Observer = Callable[[Step, Value, Failure | None, float], None]


class Steps:
    def __init__(self, board: Board, on_settled: Callable[[Run], None]) -> None:
        self.attempts = Attempts(board, lambda step: self.attempt_ended(step, NULL, STOPPED))
        self.calls = Calls(board, self)
        self.observer: Observer | None = None
        """Told of each attempt of a node that has a candidate."""
        self._board = board
        self._on_settled = on_settled

    # From a node that can run to a step that is running.

    def close(self, run: Run, node: PlanNode, output: Value, route: str | None = None) -> None:
        """Give a node its output, and open the nodes that can then run."""
        pending = [(node, output)]
        try:
            while pending:
                node, output = pending.pop()
                for node, value in flow.close_node(run, node, output, route):  # noqa: B020
                    if not self._open(run, node, value):
                        pending.append((node, b"[]"))
                route = None
        except StepError as error:
            self.fail_run(run, replace(error.failure, node=node.id, step=run.step_key(node.id)))

    def enter_at(self, run: Run, node: PlanNode) -> None:
        """Start a run at one node. Whatever does not follow from it is skipped."""
        run.open.add(node.id)
        flow.close_node(run, run.plan.start, run.header.input, taken=())
        self.open(run, node, run.header.input)

    def open(self, run: Run, node: PlanNode, value: Value) -> None:
        """Start the work of a node whose edges have been settled for it."""
        try:
            if not self._open(run, node, value):
                self.close(run, node, b"[]")
        except StepError as error:
            self.fail_run(run, replace(error.failure, node=node.id, step=node.id))

    def _open(self, run: Run, node: PlanNode, value: Value) -> bool:
        """Start a node's work. Return False if there is none: a `for_each` over no items."""
        lane = self._board.catalog.choose(run, node)
        key = run.step_key(node.id) if run.turns else node.id
        if not lane.version.for_each:
            run.log.append(Opened(node.id, lane.id, value))
            step = run.steps[key] = Step(run, key, node, lane, value, self._board.now)
            self.enqueue(step)
            return True
        run.log.append(opened := Opened(node.id, lane.id, NULL, each=True))
        opened.value = value = flow.render(run, lane.items, {"value": value}) if lane.items else value
        items = split_list(value)
        if items is None:
            raise StepError(f"for_each needs a list, and got {value[:80].decode(errors='ignore')}", "bad_value")
        if items:
            run.fans[key] = Fan(key, node, lane, items)
            self.advance(run, run.fans[key])
        return bool(items)

    def advance(self, run: Run, fan: Fan) -> None:
        """Queue a `for_each`'s next item. It goes to the back, so that runs take turns."""
        window = max(MIN_FAN_WINDOW, 2 * fan.lane.pool.size * (fan.lane.version.batch_size or 1))
        while fan.lead is None and fan.live < window and fan.next < len(fan.items) and not run.ending:
            index = fan.next
            fan.next += 1
            if fan.results[index] is None and f"{fan.key}[{index}]" not in run.steps:
                fan.lead = step = fan.step(run, index, self._board.now)
                step.lane = self._board.catalog.resolve(run.revision, fan.lane.id)
                self.enqueue(step)

    def enqueue(self, step: Step, *, first: bool = False) -> None:
        board, lane = self._board, step.lane
        if step.run.ending:
            self._remove(step)
            return
        if step.calls and step.open_calls(ONCE):  # left by a step that was called off, or whose actor has gone since
            self.calls.block_on_outcomes(step, "its attempt ended while it was being made")
            return
        if lane.broken and not step.run.rehearsal:
            self.calls.block_on_code(step, lane.broken)
            return
        step.state = QUEUED
        step.queued = board.now
        board.pools.request(step, first=first)
        if (timeout_s := lane.pool.limits.queue_timeout_s) is not None:
            place = (step.run.id, step.key)
            board.at(board.now + timeout_s, self._queued_too_long, *place, board.now, timeout_s, owner=place)
        if (lane.lock is not None or lane.version.lends_budget) and not step.run.rehearsal:
            try:
                step.lock = self.lock_name(step)
            except StepError as error:
                board.at(board.now, self._fail_queued, step, error.failure)

    def lock_name(self, step: Step) -> str | None:
        if step.lane.lock is not None:
            return as_text(decode(flow.render(step.run, step.lane.lock, local_values(step, step.value))))
        account = step.run.account if step.lane.version.lends_budget else None
        if account and any(account.limits.get(name) is not None for name in account.spent):
            return f"budget of run {account.root.id}"
        return None

    def _queued_too_long(self, run_id: str, key: str, queued: float, timeout_s: float) -> None:
        run = self._board.runs.get(run_id)
        if run and (step := run.steps.get(key)) and step.queued == queued:
            message = f"it waited for a slot for longer than its queue_timeout of {timeout_s:g} s"
            self._fail_queued(step, Failure("queue_timeout", message, final=True))

    def _fail_queued(self, step: Step, failure: Failure) -> None:
        if step.state is QUEUED:
            self.unqueue(step)
            step.started = self._board.now
            self._conclude(step, NULL, failure, None)

    def unqueue(self, step: Step) -> None:
        self._board.pools.withdraw(step)
        step.state = BLOCKED
        step.lock = None

    def start(self, step: Step, worker: Worker, batch: int) -> None:
        """A step has been granted a slot."""
        if step.state is RESUMING:
            self.attempts.resume(step)
            return
        self.attempts.attach(step, worker)
        run, fan = step.run, step.fan
        if fan is not None and fan.lead is step:
            fan.lead = None
            self.advance(run, fan)
        try:
            if run.account and (failure := self.calls.charge(run, Spent(1, 0, 0, 0.0))):
                raise StepError.from_failure(failure)
            self.attempts.send(step, worker, batch)
        except StepError as error:
            self.attempt_ended(step, NULL, error.failure)

    # From the end of an attempt to the end of its step.

    def attempt_ended(
        self,
        step: Step,
        value: Value,
        failure: Failure | None,
        route: str | None = None,
        emitted: list[Value] | None = None,
    ) -> None:
        self.attempts.detach(step)
        if step.calls and WHOLE_STEP in step.calls and not (failure and failure.code in _UNCLEAR):
            self.calls.close(step, WHOLE_STEP)
            step.stopping = None  # it ended by itself, so its outcome counts however late it is
        if step.stopping:
            if not (step.dropped and failure is None):
                failure = step.stopping
            step.stopping = None
        if step.node.candidate and failure is None:
            failure = recovery.broken_condition(step, value, route)
        if emitted and failure is None and not step.run.rehearsal and not step.open_calls(ONCE):
            self._board.out.emitted.append((step.run, step.key, emitted))
            step.run.log.append(Emitted(step.key, emitted))
        self._conclude(step, value, failure, route)

    def _conclude(self, step: Step, value: Value, failure: Failure | None, route: str | None) -> None:
        run, lane, now = step.run, step.lane, self._board.now
        unclear = step.open_calls(ONCE) if step.calls else None
        if unclear and failure is None:
            failure = Failure("outcome_unknown", "the step returned while the call was still open")
        if failure is not None:
            failure = replace(failure, node=failure.node or lane.version.node, step=failure.step or step.key)
            value = NULL
        elapsed_s, queued_s = now - step.started, step.started - step.queued
        self._board.out.touched[run] = None
        run.log.append(
            Attempted(
                step.key,
                lane.id,
                step.attempt,
                now,
                int(queued_s * 1e6),
                int(elapsed_s * 1e6),
                value,
                failure,
                step.given,
            )
        )
        if not step.dropped:
            lane.tally.add(now, elapsed_s, queued_s)
            lane.tally.errors += failure is not None
            if step.node.candidate and self.observer:
                self.observer(step, value, failure, elapsed_s)
        if failure is None:
            self.finish(step, value, route)
        elif step.dropped:
            self._remove(step)
        elif unclear:
            step.attempt += 1
            self.calls.block_on_outcomes(step, failure.message)
        else:
            self._recover(step, failure)

    def _recover(self, step: Step, failure: Failure) -> None:
        """Decide what follows a failed attempt."""
        run, version, catalog = step.run, step.lane.version, self._board.catalog
        lost = failure.code == "actor_died" and failure.step == step.key
        candidate = step.node.candidate
        stable = None
        if candidate is not None and candidate.version == version.id:
            stable = catalog.resolve(run.revision, step.node.version)  # after a rollback, this may be the canary itself
        if failure.code in _NEVER_ABSORBED:
            self._remove(step, settle=False)
            self.fail_run(run, failure)
        elif run.rehearsal:
            self._remove(step)
        elif stable and stable.id != version.id and not recovery.began_once_call(step):
            step.deaths = 0
            self.requeue(step, fresh=True, lane=stable)
        elif lost and step.deaths < MAX_DEATHS:
            self.requeue(step, fresh=False)
        elif not failure.final and not lost and step.failures < recovery.retries(version.retries, failure):
            step.failures += 1
            delay_s = recovery.retry_delay_s(step, failure)
            self.requeue(step, fresh=True, only_transient=failure.transient, delay_s=delay_s)
        elif version.on_error == "fail":
            self._give_up(step, failure)
        else:
            run.log.append(Warned(f"{failure} (on_error: {version.on_error})"))
            if version.fallback_node is None:
                self.substitute(step, encode(version.fallback_value))
                return
            self.calls.abandon(step)
            step.node = run.plan.nodes[version.fallback_node]
            step.recorded = step.calls = None
            step.failures = step.deaths = 0
            self.requeue(step, fresh=True, lane=catalog.choose(run, step.node))

    def requeue(
        self, step: Step, *, fresh: bool, only_transient: bool = False, delay_s: float = 0.0, lane: Lane | None = None
    ) -> None:
        board = self._board
        step.attempt += 1
        step.given, step.tokens, step.cost = None, 0, 0.0
        step.lane = lane or board.catalog.resolve(step.run.revision, step.lane.id)
        step.due = board.now + delay_s
        if fresh:
            step.forget_failed_calls(only_transient=only_transient)
        self.record_position(step, fresh=fresh, only_transient=only_transient)
        if delay_s:
            self.delay(step)
        else:
            self.enqueue(step, first=True)

    def record_position(
        self, step: Step, *, fresh: bool = False, only_transient: bool = False, blocked: bool = False
    ) -> None:
        due = 0.0 if blocked else step.due
        counts = (step.attempt, step.failures, step.deaths)
        step.run.log.append(
            Requeued(step.key, step.node.id, step.lane.id, *counts, due, fresh, blocked, only_transient)
        )
        self._board.out.touched[step.run] = None

    def delay(self, step: Step) -> None:
        step.state = DELAYED
        step.run.may_park = True
        self._board.at(step.due, self._delay_over, step.run.id, step.key, owner=(step.run.id, step.key))

    def _delay_over(self, run_id: str, key: str) -> None:
        run = self._board.runs.get(run_id)
        if run and (step := run.steps.get(key)) and step.state is DELAYED and step.due <= self._board.now:
            self.wake(step)

    def wake(self, step: Step) -> None:
        """Queue a step that has been out of the queue for a while, under the version that stands now."""
        step.lane = self._board.catalog.resolve(step.run.revision, step.lane.id)
        self.enqueue(step)

    def substitute(self, step: Step, value: Value) -> None:
        step.run.log.append(Substituted(step.key, value))
        self.finish(step, value, None)

    def finish(self, step: Step, value: Value, route: str | None) -> None:
        run, fan = step.run, step.fan
        step.state = DONE
        del run.steps[step.key]
        if step.calls:
            self.calls.abandon(step)
        if step.caller is not None and step.dropped:
            step.keep_late_result(value)
            self.calls.spoke_left(step)
        elif step.caller is not None:
            self.calls.returned(*step.caller, value, None)
        elif fan is not None:
            self._finish_item(step, fan, value)
        elif not run.rehearsal and run.undoing is None:
            self.close(run, step.owner, value, route)
        if not run.steps:
            self._on_settled(run)

    def _finish_item(self, step: Step, fan: Fan, value: Value) -> None:
        fan.results[step.index] = value
        fan.missing -= 1
        fan.live -= 1
        if fan.lead is step:
            fan.lead = None
        if fan.missing:
            if fan.lead is None:
                self.advance(step.run, fan)
            return
        del step.run.fans[fan.key]
        try:
            output = within_limit(join_list(result or NULL for result in fan.results), "the list of results")
        except ValueError as error:
            self.fail_run(step.run, Failure("bad_value", str(error), fan.node.id, fan.key))
        else:
            self.close(step.run, fan.node, output)

    # Steps that end without a result.

    def _give_up(self, step: Step, failure: Failure) -> None:
        if step.caller is None and step.run.undoing:  # the other compensations still run
            step.run.log.append(Warned(f"a compensation failed: {failure}"))
            self.substitute(step, NULL)
            return
        self._remove(step, settle=False)
        if step.caller is None:
            self.fail_run(step.run, failure)
        else:
            self.calls.returned(*step.caller, NULL, failure)

    def fail_run(self, run: Run, failure: Failure) -> None:
        """End a run once its started steps have settled."""
        if run.status not in ("running", "queued"):
            return
        self._board.out.touched[run] = None
        if run.ending is None:
            run.ending = failure
            run.log.append(Ending(failure))
        for step in list(run.steps.values()):
            self.drop(step, patient=failure.code not in ("cancelled", "budget_exceeded"))
        if not run.steps:
            self._on_settled(run)

    def drop(self, step: Step, *, patient: bool = True) -> None:
        """Nobody wants this step's result. A `once` call that it has begun is allowed to finish."""
        if step.state is DONE:
            return
        step.dropped = True
        self.calls.abandon(step)
        if step.worker is None:
            if step.state is QUEUED:
                self.unqueue(step)
            self._remove(step, settle=False)
        elif not step.open_calls(ONCE):
            self.attempts.stop(step, STOPPED, patient=patient)

    def _remove(self, step: Step, *, settle: bool = True) -> None:
        run = step.run
        step.state = DONE
        del run.steps[step.key]
        self.calls.abandon(step)
        for call in step.open_calls(ONCE):
            run.log.append(Warned(f'step "{step.key}" ended with the outcome of "{call.target}" unknown'))
            self._board.out.questions.append((run.id, step.key, call.call))
        if step.caller is not None:
            run.last_attempts[step.key] = step
            self.calls.spoke_left(step)
        if settle and not run.steps:
            self._on_settled(run)

    def lose(self, worker: Worker) -> None:
        """A worker has gone, with the attempts that it had."""
        blame = not worker.is_stuck
        for step in list(worker.steps):
            if step.worker is not worker:
                continue
            step.deaths += blame and step.slot is not None
            times = f" {step.deaths} times" if step.deaths > 1 else ""
            self.attempt_ended(step, NULL, Failure("actor_died", f"its actor died{times} while running it"))
