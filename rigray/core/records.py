"""What the journal holds about a run: each fact, and what was decided because of it.

These are a stored format. Fields are stored by position: add new ones at the end, with a default.
"""

import msgspec

from rigray.errors import Failure
from rigray.spec.messages import Usage
from rigray.spec.values import NULL, Value


class Record(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Opened(Record, tag=1):
    """A node's edges have settled and it runs. With `each`, the value lists the items."""

    node: str
    version: str
    value: Value
    each: bool = False


class Attempted(Record, tag=2):
    """An attempt ended. Without a failure, its step is finished with this value."""

    step: str
    version: str
    attempt: int
    ended: float
    queued_us: int
    elapsed_us: int
    value: Value
    failure: Failure | None = None
    input: Value | None = None
    """What the attempt was given, where that is not its node's input as it stands."""


class Closed(Record, tag=3):
    """A node is done or skipped. Its edges to `taken` are taken, and the others skipped."""

    node: str
    taken: tuple[str, ...]
    skipped: bool = False


class Requeued(Record, tag=4):
    """A step will be tried again, at `due`, with these counts. `node` differs from its own on a fallback."""

    step: str
    node: str
    version: str
    attempt: int
    failures: int
    deaths: int
    due: float
    fresh: bool
    """Whether calls that failed are made again rather than replayed."""
    blocked: bool = False
    """Whether it first waits for one of its calls to return."""
    only_transient: bool = False
    """Whether, of the calls that failed, only those with a transient error are made again."""


class Substituted(Record, tag=5):
    """A step is finished with a value that no attempt returned: from `on_error`, an operator or another run."""

    step: str
    value: Value
    reused_from: str | None = None
    """In a fork, the run whose result this is."""


class Looped(Record, tag=6):
    """Back edges were taken: `reset` run again, and the inner loops `reentered` begin anew."""

    edges: list[tuple[str, str]]
    reset: list[str]
    reentered: list[str]


class LoopLeft(Record, tag=7):
    loop: str


class Called(Record, tag=8):
    """A step began a call that outlives an attempt. For a `once` call, this is its intent."""

    step: str
    call: str
    kind: str
    target: str
    time: float
    value: Value
    version: str = ""


class Returned(Record, tag=9):
    """A call ended. Unless `replay` is off, the step gets this answer whenever it makes the call again."""

    step: str
    call: str
    kind: str
    target: str
    time: float
    value: Value = NULL
    failure: Failure | None = None
    replay: bool = True
    elapsed_s: float = 0.0
    usage: Usage | None = None
    input: Value | None = None


class Ending(Record, tag=10):
    """The run has failed or been cancelled, and ends once its started steps have settled."""

    failure: Failure


class Reopened(Record, tag=11):
    """A failed run goes on: its unfinished steps start afresh, with the same keys."""

    time: float


class Warned(Record, tag=12):
    message: str


class Spent(Record, tag=13):
    """The run, or a child of it, used this much of its budget."""

    steps: int
    tool_calls: int
    tokens: int
    cost: float


class Moved(Record, tag=14):
    """The run leaves this revision for a later one, whose versions its unfinished steps now use."""

    revision: int


class Begun(Record, tag=15):
    """It is this run's turn in its session, which has this history."""

    history: Value


class Undo(Record, tag=16):
    """A failed run will compensate one of its finished steps, by this step. They run in the order of these records."""

    step: str
    node: str
    version: str
    value: Value


class Emitted(Record, tag=17):
    """The events that a step gave to `ctx.emit`. Its successful attempt follows."""

    step: str
    events: list[Value]


AnyRecord = (
    Opened | Attempted | Closed | Requeued | Substituted | Looped | LoopLeft
    | Called | Returned | Ending | Reopened | Warned | Spent | Moved | Begun | Undo | Emitted
)  # fmt: skip


class Header(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What is fixed about a run when it is accepted."""

    id: str
    input: Value
    created: float
    revision: int = 0
    number: int = 0
    key: str | None = None
    routing_key: str | None = None
    session: str | None = None
    trace: str | None = None
    scope: str | None = None
    """For a child run, the version of the `topology` node whose graph it follows."""
    parent: tuple[str, str, str] | None = None
    """For a child run, the run, step and call that wait for it."""
    root: str | None = None
    depth: int = 0
    entry: str | None = None
    """The node at which it starts, if not at all those that have no incoming edge."""
    budget: dict[str, float] | None = None
    """Limits that its submitter set, besides the topology's own."""
    forked_from: str | None = None


class Question(msgspec.Struct, frozen=True):
    """What a run needs from outside before it can go on."""

    id: str
    run_id: str
    root: str
    node: str
    step: str
    call: str
    kind: str
    """`question` from a node, `outcome` for a `once` call that ended unclearly, or `code` that cannot load."""
    prompt: str
    asked: float
    schema: Value | None = None
    deadline: float | None = None
