"""The calls that a step makes: to spokes, child runs and people, and those that it makes once or under a rate."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from rigray.core.board import Board
from rigray.core.records import Called, Header, Question, Returned, Spent
from rigray.core.state import BLOCKED, CODE, DONE, RUNNING, WHOLE_STEP, Run, Step
from rigray.errors import Failure, suggest
from rigray.spec.messages import (
    ASK,
    BUDGET,
    CHILD,
    ONCE,
    PERMIT,
    SPOKE,
    STOPPED,
    STUCK,
    TOOL,
    WAIT,
    WAKE,
    Answer,
    Call,
    Recorded,
    Report,
)
from rigray.spec.values import NULL, Value, decode, digest, encode

if TYPE_CHECKING:
    from rigray.core.steps import Steps

MAX_DEPTH = 32
CANCELLED = Failure("cancelled", "the run was cancelled")


class Calls:
    start_child: Callable[[Header], object]

    def __init__(self, board: Board, steps: Steps) -> None:
        self._board = board
        self._steps = steps

    def begin(self, step: Step, message: Call) -> None:
        """A worker asks for a call. It may ask again after a restart, so nothing here is done twice."""
        if step.dropped or step.stopping:
            if message.kind == ONCE and step.calls and message.call in step.calls:  # it never heard that it may
                self.close(step, message.call)
                self._stop_if_dropped(step)
            return
        if step.recorded and (answer := step.recorded.get(message.call)):
            if message.kind in (SPOKE, CHILD, ASK):  # it gave up its slot for this before a restart, and needs one
                self._steps.attempts.wait(step, message.call)
                self._steps.attempts.answer(
                    step, Answer(step.run.id, step.key, message.call, answer.value, answer.failure)
                )
            else:
                self._reply(step, message.call, answer.value, answer.failure)
        elif message.kind == WAIT:
            self._steps.attempts.wait(step, message.call)
        elif message.kind == WAKE:
            self._steps.attempts.wait(step, message.target)
            self._steps.attempts.answer(step, Answer(step.run.id, step.key, message.target))
        elif message.kind == PERMIT:
            self._permit(step, message)
        elif message.kind == BUDGET:
            account = step.run.account
            self._reply(step, message.call, encode(account.left(self._board.now) if account else {}), None)
        elif refusal := self._refusal(step, message):
            self._reply(step, message.call, NULL, Failure("call_refused", refusal, final=True))
        else:
            if message.kind == ONCE:
                self._reply(step, message.call, NULL, None)
            else:
                self._steps.attempts.wait(step, message.call)
                self._board.out.touched[step.run] = None  # it may park again, on a call that was open already
            if step.calls and message.call in step.calls:
                return
            if earlier := step.spoke(message.call):  # which was called off, and may be inside a `once` call
                earlier.recall = (step, message)
            else:
                self._open(step, message)

    def spoke_left(self, spoke: Step) -> None:
        """Go on with a call that has waited for the spoke's earlier step to end."""
        if spoke.recall:
            step, message = spoke.recall
            if step.worker is not None and step.attempt == message.attempt:
                self.begin(step, message)

    def _reply(self, step: Step, call: str, value: Value, failure: Failure | None) -> None:
        assert step.worker is not None
        self._board.out.sends[step.worker.id].append(Answer(step.run.id, step.key, call, value, failure))

    def _refusal(self, step: Step, message: Call) -> str | None:
        if step.run.rehearsal:
            return f'a shadow cannot call "{message.target}", which could have effects'
        if message.kind == SPOKE and message.target not in step.node.calls:
            known = suggest(message.target, step.node.calls)
            return f'node "{step.node.id}" has no call edge to "{message.target}".{known}'
        if message.kind in (SPOKE, CHILD) and _depth(step) >= MAX_DEPTH:
            return f"calls are nested more than {MAX_DEPTH} deep"
        return None

    def _open(self, step: Step, message: Call) -> None:
        board, run = self._board, step.run
        call = Called(step.key, message.call, message.kind, message.target, board.now, message.value)
        if call.kind == SPOKE:
            call.version = board.catalog.choose(run, run.plan.nodes[call.target]).id
        elif call.kind == CHILD:
            call.target = digest([run.id, step.key, call.call], 24)
        is_known_child = call.target in step.children
        self._log(step, call)
        if call.kind == SPOKE:
            self._steps.enqueue(step.add_spoke(call, board.catalog.lanes[call.version]))
        elif call.kind == ASK:
            asked = decode(call.value)
            schema = None if asked["schema"] is None else encode(asked["schema"])
            self._ask(step, call, "question", asked["prompt"], schema)
            self.watch_deadline(step, call)
        elif is_known_child:
            board.fetches.append((call.target, "reopen"))
        elif call.kind == CHILD:
            self.start_child(_child_header(step, call))

    def _log(self, step: Step, call: Called) -> None:
        step.begin_call(call)
        step.run.log.append(call)
        self._board.out.touched[step.run] = None

    def _log_end(self, step: Step, record: Returned) -> None:
        step.run.log.append(record)
        self._board.out.touched[step.run] = self._board.out.returned[step.run] = None

    def _permit(self, step: Step, message: Call) -> None:
        """Book a place under a rate limit, and tell the worker how long to wait. That spends no timeout."""
        now = self._board.now
        if message.target.startswith(f"{TOOL}:") and (failure := self.charge(step.run, Spent(0, 1, 0, 0.0))):
            self._reply(step, message.call, NULL, failure)
            return
        at = now
        if window := self._board.catalog.rates.get(message.target):
            amount = decode(message.value)
            window.book(at := window.earliest(now, amount), amount)
            if step.state is RUNNING:
                step.due += at - now
            else:
                step.remaining_s += at - now
        self._reply(step, message.call, encode(at - now), None)

    def charge(self, run: Run, spent: Spent) -> Failure | None:
        """Spend from a run's budget. Going over ends the run, whatever its steps make of the error."""
        account = run.account
        if account is None or account.root.id not in self._board.runs:
            return None
        self._board.out.touched[account.root] = None
        if failure := account.charge(spent):
            self._board.at(self._board.now, self._steps.fail_run, account.root, failure)
        return failure

    def report(self, step: Step, message: Report) -> None:
        """A worker tells how a call that it made by itself has ended."""
        once = bool(step.calls and message.call in step.calls)
        if not once and step.recorded and message.call in step.recorded:
            return
        step.end_call(message.call, Recorded(message.value, message.failure, once) if message.replay else None)
        self._log_end(
            step,
            Returned(
                step.key, message.call, message.kind, message.target, self._board.now, message.value,
                message.failure, message.replay, message.elapsed_s, message.usage, message.detail,
            ),
        )  # fmt: skip
        if usage := message.usage:
            for total in (step, step.lane.tally):
                total.tokens += usage.tokens
                total.cost += usage.cost
            failure = self.charge(step.run, Spent(usage.steps, usage.tool_calls, usage.tokens, usage.cost))
            if failure and step.run.account:  # at once, since the step's result may be right behind
                self._steps.fail_run(step.run.account.root, failure)
        self._stop_if_dropped(step)
        if message.kind == STUCK and step.worker:
            self._steps.attempts.retire(step.worker)

    def _stop_if_dropped(self, step: Step) -> None:
        if step.dropped and not step.open_calls(ONCE):
            self._steps.attempts.stop(step, STOPPED, patient=True)

    def close(self, step: Step, key: str) -> None:
        """End a call with no answer on record, so that it can be made again."""
        assert step.calls is not None
        call = step.calls.pop(key)
        self._log_end(step, Returned(step.key, key, call.kind, call.target, self._board.now, replay=False))

    def returned(self, step: Step, key: str, value: Value, failure: Failure | None) -> None:
        """Record a call's answer, and get it to the step."""
        if step.state is DONE or not step.calls or key not in step.calls:
            return
        call, now = step.calls[key], self._board.now
        step.end_call(key, Recorded(value, failure, call.kind == ONCE))
        self._log_end(step, Returned(step.key, key, call.kind, call.target, now, value, failure, True, now - call.time))
        if step.awaited and key in step.awaited:
            self._steps.attempts.answer(step, Answer(step.run.id, step.key, key, value, failure))
        else:
            self._unblock(step)

    def _unblock(self, step: Step) -> None:
        if step.state is BLOCKED and not step.open_calls(ONCE, CODE):
            self._steps.wake(step)

    def abandon(self, step: Step) -> None:
        """Call off the spokes, child runs and questions of a step that will not use their answers."""
        board = self._board
        for call in step.open_calls(SPOKE, CHILD, ASK, CODE):
            step.end_call(call.call, None)
            if call.kind == SPOKE:
                if spoke := step.spoke(call.call):
                    self._steps.drop(spoke)
            elif call.kind != CHILD:
                board.out.questions.append((step.run.id, step.key, call.call))
            elif child := board.runs.get(call.target):
                self._steps.fail_run(child, CANCELLED)
            else:
                board.fetches.append((call.target, "cancel"))

    # Calls that wait for a person.

    def _ask(self, step: Step, call: Called, kind: str, prompt: str, schema: Value | None = None) -> None:
        run, now = step.run, self._board.now
        run.may_park = True
        self._board.out.questions.append(
            Question(
                digest([run.id, step.key, call.call, step.attempt, now], 16), run.id, run.header.root or run.id,
                step.lane.version.node, step.key, call.call, kind, prompt, now, schema, question_deadline(call),
            )
        )  # fmt: skip

    def block_on_outcomes(self, step: Step, why: str) -> None:
        """Hold a step whose `once` calls ended unclearly, until an operator says what happened."""
        self.block(step)
        version = step.lane.version
        for call in step.open_calls(ONCE):
            tool = version.uses.get("tools", {}).get(call.target, {})
            schema = version.config.get("response_schema") if call.call == WHOLE_STEP else tool.get("output_schema")
            prompt = f'it is not known whether "{call.target}" took effect: {why}'
            self._ask(step, call, "outcome", prompt, encode(schema) if schema else None)

    def block_on_code(self, step: Step, why: str) -> None:
        self._log(step, call := Called(step.key, CODE, CODE, step.lane.id, self._board.now, NULL))
        self.block(step)
        self._ask(step, call, "code", why)

    def block(self, step: Step) -> None:
        step.state = BLOCKED
        step.given = None
        self._steps.record_position(step, blocked=True)

    def watch_deadline(self, step: Step, call: Called) -> None:
        if (deadline := question_deadline(call)) is not None:
            place = (step.run.id, step.key)
            self._board.at(deadline, self._deadline_passed, *place, call.call, deadline, owner=place)

    def _deadline_passed(self, run_id: str, step_key: str, key: str, deadline: float) -> None:
        run = self._board.runs.get(run_id)
        step = run.steps.get(step_key) if run else None
        if step and step.calls and key in step.calls and question_deadline(step.calls[key]) == deadline:
            self._board.out.questions.append((run_id, step_key, key))
            self.returned(step, key, NULL, Failure("no_answer", "nobody answered before the deadline", final=True))

    def settle(self, step: Step, key: str, value: Value | None) -> None:
        """A person answers a question or, with None, orders the call to be made again."""
        self._board.out.questions.append((step.run.id, step.key, key))
        if value is None:
            if key == CODE:
                step.lane.broken = None
            self.close(step, key)
            self._unblock(step)
        elif key == WHOLE_STEP:
            self.close(step, key)
            self._steps.substitute(step, value)
        else:
            self.returned(step, key, value, None)


def question_deadline(call: Called) -> float | None:
    deadline_s = decode(call.value)["deadline_s"] if call.kind == ASK else None
    return None if deadline_s is None else call.time + float(deadline_s)


def _depth(step: Step) -> int:
    return step.run.header.depth + step.key.count("/")


def _child_header(step: Step, call: Called) -> Header:
    parent = step.run.header
    return Header(
        call.target,
        call.value,
        call.time,
        step.run.revision,
        routing_key=parent.routing_key or parent.session,
        trace=parent.trace,
        scope=step.lane.id,
        parent=(parent.id, step.key, call.call),
        root=parent.root or parent.id,
        depth=_depth(step) + 1,
    )
