"""The state of one run, as it is held in memory while the run is active."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from rigray.core.records import AnyRecord, Called, Header
from rigray.errors import Failure
from rigray.spec.messages import CHILD, ONCE, Answer, Call, Recorded
from rigray.spec.plan import Plan, PlanNode
from rigray.spec.values import NULL, Value

if TYPE_CHECKING:
    from rigray.core.budgets import Account
    from rigray.core.pools import Lane, Slot, Worker

# A step is in one of these states. Only a RUNNING step holds a slot and spends its timeout.
QUEUED = "queued"  # waits for a slot
RUNNING = "running"
WAITING = "waiting"  # on a worker, waiting for a spoke, a child run or a person
RESUMING = "resuming"  # on a worker, with an answer that it gets once a slot is free
DELAYED = "delayed"  # waits out a retry delay
BLOCKED = "blocked"  # on no worker; runs again from the top when one of its calls returns
RESTORED = "restored"  # read from the journal; a worker may still be running it
DONE = "done"

CODE = "code"
"""The kind and key of the call on which a step waits while its code cannot be loaded."""
WHOLE_STEP = ""
"""The call key under which a node with `effect: once` records the intent of its step."""


class Run:
    def __init__(self, header: Header, plan: Plan) -> None:
        self.id = header.id
        self.header = header
        self.revision = header.revision
        self.plan = plan
        self.status = "running"
        self.output: Value = NULL
        self.ending: Failure | None = None
        self.log: list[AnyRecord] = []
        """Records that are not yet committed."""
        self.outputs: dict[str, Value] = {}
        self.open: set[str] = set()
        self.closed: dict[str, tuple[str, ...]] = {}
        """For each node that is done or skipped in this pass, the targets of its taken edges."""
        self.turns: dict[str, int] = {}
        self.loops_taken: dict[tuple[str, str], int] = {}
        self.left: set[str] = set()
        """Loops whose last pass is over."""
        self.steps: dict[str, Step] = {}
        self.fans: dict[str, Fan] = {}
        self.last_attempts: dict[str, Step] = {}
        """Spoke steps that failed or were called off, kept so that a new call goes on from their recorded calls."""
        self.account: Account | None = None
        self.history: Value = b"[]"
        self.rehearsal = False
        """Set on the unjournaled run that holds a shadow's copy of a step."""
        self.may_park = False
        """Set once a step has waited for something slow, so that other runs are never examined."""
        self.undoing: Failure | None = None
        """While it compensates, the failure with which it will end again."""
        self.to_undo: dict[str, Step] = {}
        """Compensating steps that wait for their turn."""
        self.compensable: list[tuple[Step, Value]] = []
        """In a run that was read from the journal, the finished steps that can be undone, with their outputs."""
        self.quiet_since: float | None = None

    def step_key(self, node: str) -> str:
        """Name a node's step in the current pass: `draft`, then `draft@1`."""
        turn = self.turns.get(node)
        return f"{node}@{turn}" if turn else node

    def lookup(self, name: str) -> Value:
        """Return what a template means by `input`, `history` or `nodes.ID`."""
        if name == "input":
            return self.header.input
        if name == "history":
            return self.history
        return self.outputs.get(name[6:], NULL)


class Fan:
    """A `for_each` node in progress. Its steps are made one at a time, as the pool takes them."""

    __slots__ = ("items", "key", "lane", "lead", "live", "missing", "next", "node", "results")

    def __init__(self, key: str, node: PlanNode, lane: Lane, items: list[msgspec.Raw]) -> None:
        self.key = key
        self.node = node
        self.lane = lane
        self.items = items
        self.results: list[Value | None] = [None] * len(items)
        self.missing = len(items)
        self.next = 0
        self.live = 0
        self.lead: Step | None = None
        """The one queued step whose start makes the next."""

    def step(self, run: Run, index: int, now: float) -> Step:
        step = Step(run, f"{self.key}[{index}]", self.node, self.lane, bytes(self.items[index]), now)
        step.fan, step.index = self, index
        run.steps[step.key] = step
        self.live += 1
        return step


class Step:
    """One activation of a node: for its input, for one item, or for one call to it."""

    # Most steps never leave these defaults, so they are shared rather than set on each.
    state = QUEUED
    attempt = 1
    failures = 0
    deaths = 0
    due = 0.0
    """When a delayed step is queued again, or when a running one is out of time."""
    started = 0.0
    remaining_s = 0.0
    index = 0
    fan: Fan | None = None
    caller: tuple[Step, str] | None = None
    worker: Worker | None = None
    slot: Slot | None = None
    lock: str | None = None
    given: Value | None = None
    stopping: Failure | None = None
    """Why the attempt has been told to stop."""
    dropped = False
    """Set when nobody wants its result any more."""
    recall: tuple[Step, Call] | None = None
    """For a dropped spoke that has yet to end, a new call to it, which waits for that."""
    stopped_at = 0.0
    tokens = 0
    cost = 0.0
    calls: dict[str, Called] | None = None
    """Calls that have begun and not returned."""
    recorded: dict[str, Recorded] | None = None
    awaited: set[str] | None = None
    """The calls that the current attempt is waiting for."""
    answers: list[Answer] | None = None
    children: frozenset[str] = frozenset()
    """Every child run that it has ever started."""

    def __init__(self, run: Run, key: str, node: PlanNode, lane: Lane, value: Value, now: float) -> None:
        self.run = run
        self.key = key
        self.owner = node
        """The node whose result this step gives."""
        self.node = node
        """The node that runs it, which is another one on a fallback."""
        self.lane = lane
        self.value = value
        self.queued = now

    def begin_call(self, call: Called) -> None:
        if self.calls is None:
            self.calls = {}
        self.calls[call.call] = call
        if call.kind == CHILD:
            self.children |= {call.target}

    def end_call(self, key: str, answer: Recorded | None) -> None:
        if self.calls:
            self.calls.pop(key, None)
        if answer is not None:
            if self.recorded is None:
                self.recorded = {}
            self.recorded[key] = answer

    def forget_failed_calls(self, *, only_transient: bool = False) -> None:
        """After a transient error, the step has worked around its other failed calls, and needs them as they were."""
        if self.recorded:
            self.recorded = {
                key: answer
                for key, answer in self.recorded.items()
                if answer.failure is None or (only_transient and not answer.failure.transient)
            }

    def open_calls(self, *kinds: str) -> list[Called]:
        return [call for call in self.calls.values() if call.kind in kinds] if self.calls else []

    def keep_late_result(self, value: Value) -> None:
        """This spoke's caller was no longer listening, but need not call again if it is tried again."""
        assert self.caller is not None
        caller, call = self.caller
        if latest := self.run.steps.get(caller.key) or self.run.last_attempts.get(caller.key):
            latest.end_call(call, Recorded(value))

    def spoke(self, call: str) -> Step | None:
        return self.run.steps.get(f"{self.key}/{call}")

    def add_spoke(self, call: Called, lane: Lane) -> Step:
        """Make the step that serves a call. One that failed before goes on with its recorded calls."""
        run = self.run
        step = Step(run, f"{self.key}/{call.call}", run.plan.nodes[call.target], lane, call.value, call.time)
        step.caller = (self, call.call)
        if earlier := run.last_attempts.pop(step.key, None):
            step.attempt, step.recorded, step.children = earlier.attempt + 1, earlier.recorded, earlier.children
            step.calls = {call.call: call for call in earlier.open_calls(ONCE)}
            step.forget_failed_calls()
        run.steps[step.key] = step
        return step
