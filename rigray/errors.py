"""Every error that rigray raises, and the plain data in which errors cross processes."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Self

import msgspec


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    """An error as data: what is stored in the journal and sent between processes."""

    code: str
    message: str
    node: str | None = None
    step: str | None = None
    traceback: str | None = None
    transient: bool = False
    final: bool = False
    retry_after_s: float | None = None

    def __str__(self) -> str:
        where = f'node "{self.node}" failed: ' if self.node else ""
        return where + self.message


class RigrayError(Exception):
    """The base of all rigray's errors. `code` is stable; the message may be reworded."""

    code = "error"

    def to_failure(self) -> Failure:
        """Return the error as plain data."""
        return Failure(self.code, str(self))


class BadInput(RigrayError, ValueError):
    """A file, value or argument cannot be used. Nothing was started or changed."""

    code = "bad_input"


class InvalidTopology(BadInput):
    """A topology has mistakes. `problems` lists them all, each with its place."""

    code = "invalid_topology"

    def __init__(self, problems: str | Sequence[str]) -> None:
        self.problems = problems.splitlines() if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems))


class EditRefused(BadInput):
    """A live edit cannot be made. The deployment is as it was."""

    code = "edit_refused"


class NotFound(BadInput, LookupError):
    """No run, question, node, revision or deployment has that name."""

    code = "not_found"


class KeyReused(BadInput):
    """An idempotency key was used before, with another input."""

    code = "key_reused"


class Conflict(RigrayError):
    """Someone else changed the deployment first."""

    code = "conflict"


class AlreadyOwned(RigrayError):
    """Another scheduler holds the store."""

    code = "already_owned"


class StoreError(RigrayError):
    """The journal cannot be opened, read or written."""

    code = "store_error"


class DeployFailed(RigrayError):
    """A node's actor could not be placed, or its code could not be loaded."""

    code = "deploy_failed"


class Unavailable(RigrayError):
    """The deployment is shut down or out of reach. Its accepted runs stay in the journal."""

    code = "unavailable"


class Overloaded(RigrayError):
    """A run was not admitted because a queue or a quota is full."""

    code = "overloaded"


class RunFailed(RigrayError):
    """A run ended without an output. `node`, `step`, `code` and `traceback` say where and why."""

    def __init__(self, failure: Failure, run_id: str = "") -> None:
        super().__init__(failure, run_id)
        self.failure = failure
        self.run_id = run_id
        self.code = failure.code
        self.node = failure.node
        self.step = failure.step
        self.traceback = failure.traceback

    def __str__(self) -> str:
        text = f"run {self.run_id}: {self.failure}"
        return f"{text}\n\n{self.traceback.rstrip()}" if self.traceback else text

    def to_failure(self) -> Failure:
        return self.failure


class RunCancelled(RunFailed):
    """The run was cancelled."""


class OutcomeUnknown(RunFailed):
    """A `once` call may or may not have happened. The run waits for `app.answer` or `app.retry`."""


class StepError(RigrayError):
    """Raised in a node to fail its step with a code.

    A `transient` error is retried twice even where the node sets no `retries`; a `final` one never.
    """

    def __init__(
        self,
        message: str,
        code: str = "node_error",
        *,
        transient: bool = False,
        final: bool = False,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.failure = Failure(code, message, transient=transient, final=final, retry_after_s=retry_after_s)

    @classmethod
    def from_failure(cls, failure: Failure) -> Self:
        """Rebuild an error from plain data."""
        error = cls(str(failure), failure.code)
        error.failure = failure
        return error

    def to_failure(self) -> Failure:
        return self.failure


class CallFailed(StepError):
    """Raised in a node when a spoke or a child run that it called has failed."""


class Diverged(StepError):
    """A step that ran again made a different `once` call from the one on record."""


_BY_CODE: dict[str, type[RigrayError]] = {
    error.code: error
    for error in (
        BadInput,
        InvalidTopology,
        EditRefused,
        NotFound,
        KeyReused,
        Conflict,
        AlreadyOwned,
        StoreError,
        DeployFailed,
        Unavailable,
        Overloaded,
    )
}


def refusal(failure: Failure) -> RigrayError:
    """Rebuild the error with which a scheduler refused a request."""
    error = _BY_CODE.get(failure.code, RigrayError)(failure.message)
    error.code = failure.code
    return error


def run_error(failure: Failure, run_id: str) -> RunFailed:
    """Build the error that a caller gets for a run without an output."""
    kinds = {"cancelled": RunCancelled, "outcome_unknown": OutcomeUnknown}
    return kinds.get(failure.code, RunFailed)(failure, run_id)


def suggest(name: object, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that offers the nearest known name or lists them."""
    names = sorted(known)
    if close := difflib.get_close_matches(str(name), names, n=1):
        return f' Did you mean "{close[0]}"?'
    return f" Known: {', '.join(names[:20])}{', …' * (len(names) > 20)}." if names else ""
