"""What the scheduler, its workers and its callers say to each other. All of it is plain data."""

from typing import Any

import msgspec

from rigray.errors import Failure
from rigray.spec.values import NULL, Value

# Kinds of call. The scheduler carries out the first three; a worker makes the others and reports them.
SPOKE, CHILD, ASK, ONCE, PERMIT = "spoke", "child", "ask", "once", "permit"
WAIT, WAKE = "wait", "wake"  # around a wait that the scheduler knows nothing about
BUDGET = "budget"  # asks what is left of it
MODEL, TOOL = "model", "tool"
STUCK = "stuck"  # a note that a step has left a blocked thread behind
REFUSAL = "refusal"  # a note that the scheduler refused a call
MARKED = "marked"  # a note that holds sensitive values, so that they are masked from then on
INTERRUPTED = "interrupted"  # a note that an attempt was stopped in the middle of a tool call, which has not failed
STOPPED = Failure("stopped", "the attempt was stopped")


class Message(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a call consumed. A count that the provider did not give is None, and `tokens` is then an estimate."""

    tokens: int = 0
    cost: float = 0.0
    input_tokens: int | None = None
    output_tokens: int | None = None
    steps: int = 0
    """With `tool_calls`, what another deployment's run used."""
    tool_calls: int = 0


class Recorded(msgspec.Struct, array_like=True, gc=False):
    """The answer to a call that a step has already made."""

    value: Value
    failure: Failure | None = None
    once: bool = False


# From the scheduler to a worker.


class Work(Message):
    """Start an attempt. Attempts with the same `batch` number go to their function together."""

    run: str
    step: str
    attempt: int
    value: Value
    scope: dict[str, Value] | None = None
    recorded: dict[str, Recorded] | None = None
    batch: int = 0
    trace: str | None = None
    rehearsal: bool = False
    """Set for a shadow's copy of a step, which may make no `once` call."""
    root: str | None = None


class Stop(Message):
    run: str
    step: str
    for_good: bool = False
    """Set when nobody wants the step's result, so that it will not run again."""


class Answer(Message):
    run: str
    step: str
    call: str
    value: Value = NULL
    failure: Failure | None = None


class Ack(Message):
    """So many more results and reports are committed, and can be forgotten."""

    count: int


# From a worker to the scheduler.


class Hello(Message):
    """A worker's first words on a connection, with the attempts that it is running or holds a result for."""

    worker: str
    lane: str
    attempts: list[tuple[str, str, int]]
    pid: int = 0
    host: str = ""


class Alive(Message):
    """The answer to a `Stop`: the worker's event loop is not blocked."""


class Result(Message):
    run: str
    step: str
    attempt: int
    value: Value
    failure: Failure | None = None
    route: str | None = None
    emitted: list[Value] | None = None


class Call(Message):
    """A step needs the scheduler: for a spoke, a child run, a person, a permit or the intent of a `once` call."""

    run: str
    step: str
    attempt: int
    call: str
    kind: str
    target: str
    value: Value

    def never_made(self) -> Report:
        """Take back the intent of a `once` call that was given up before it was allowed."""
        return Report(self.run, self.step, self.attempt, self.call, self.kind, self.target, NULL, replay=False)


class Report(Message):
    """A step made a call by itself, such as to a model or a tool, and this is how it ended."""

    run: str
    step: str
    attempt: int
    call: str
    kind: str
    target: str
    value: Value
    failure: Failure | None = None
    elapsed_s: float = 0.0
    usage: Usage | None = None
    detail: Value | None = None
    replay: bool = True
    """Whether the step gets this answer back when it runs again."""


class Progress(Message):
    """Something that `run.stream()` shows, such as a token. It is never journaled."""

    run: str
    node: str
    step: str
    kind: str
    text: str = ""


class Printed(Message):
    node: str
    text: str
    stderr: bool
    runs: list[str] = []
    """Those whose step printed it."""


# From a caller to the scheduler. The reply carries the request's ticket.


class Submit(Message):
    """Start a run. The outcome comes once it is committed or, with `wait`, once it has ended."""

    ticket: int
    run: str
    value: Value
    wait: bool = False
    key: str | None = None
    routing_key: str | None = None
    session: str | None = None
    trace: str | None = None
    reopen: bool = False
    """Whether a failed or cancelled run with the same key is tried again."""
    resent: bool = False
    budget: dict[str, float] | None = None
    """Limits for this run, besides the topology's own."""


class Wait(Message):
    """Ask for a run's outcome and, with `follow`, for its progress until then."""

    ticket: int
    run: str
    follow: bool = False


class Abandon(Message):
    """The caller no longer wants this ticket's outcome and, with `cancel`, nor its run."""

    ticket: int
    cancel: bool


class Request(Message):
    ticket: int
    method: str
    arguments: dict[str, Any]


# From the scheduler to a caller.


class Outcome(Message):
    ticket: int
    run: str
    revision: int
    status: str
    value: Value = NULL
    failure: Failure | None = None


class Reply(Message):
    """The result of a request, or the refusal of any message that has a ticket."""

    ticket: int
    result: Any = None
    failure: Failure | None = None


class Followed(Message):
    ticket: int
    progress: Progress


class Closing(Message):
    """The deployment is shutting down on purpose: do not wait for it to come back."""


AnyMessage = (
    Work | Stop | Answer | Ack | Hello | Alive | Result | Call | Report | Progress | Printed
    | Submit | Wait | Abandon | Request | Outcome | Reply | Followed | Closing
)  # fmt: skip
