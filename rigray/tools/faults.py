"""How a tool call can fail: the `Fault` that an adapter raises, and the `ToolFailed` that a node gets."""

from typing import Any, Literal

from rigray.errors import Failure, StepError

Outcome = Literal["refused", "failed", "unclear"]
Action = Literal["retry", "replan", "stop"]

FORBIDDEN = "tool_forbidden"
BAD_ARGUMENTS = "tool_bad_arguments"
TOO_EARLY = "tool_too_early"
NOT_APPROVED = "tool_not_approved"
CIRCUIT_OPEN = "tool_circuit_open"
UNAVAILABLE = "tool_unavailable"
TIMEOUT = "tool_timeout"
DISCONNECTED = "tool_disconnected"
BAD_RESULT = "tool_bad_result"
ERROR = "tool_error"

MAX_MESSAGE_CHARS = 2000


class Fault(Exception):
    """Raised by an adapter when one try of a call has failed.

    The `outcome` decides whether a `once` call can be made again: it was `refused` if it provably did nothing and may
    work later, it `failed` if the tool said so itself, and otherwise it is `unclear`.
    `data` is the failed reply, in which the contract's `error_code` looks.
    """

    def __init__(
        self,
        message: str,
        code: str = ERROR,
        outcome: Outcome = "failed",
        *,
        data: Any = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.outcome = outcome
        self.data = data
        self.retry_after_s = retry_after_s


class ToolFailed(StepError):
    """Raised by `ctx.tool` when a call has failed, after whatever retries its contract allows."""

    def __init__(self, failure: Failure, tool: str, *, stop: bool = False, may_continue: bool = False) -> None:
        super().__init__(failure.message, failure.code)
        self.failure = failure
        self.tool = tool
        self.action: Action = "stop" if stop else "replan"
        """Whether an agent may try something else, or has to fail its step."""
        self.may_continue = may_continue
        """Whether the tool's `on_error` lets an agent answer all the same."""


def outcome_of_status(status: int) -> Outcome:
    """Say what an HTTP error status shows of the request's effect."""
    return "unclear" if status >= 500 else "refused" if status in (408, 425, 429) else "failed"


def shortened(message: str) -> str:
    """Cut a message that quotes a long reply."""
    return message if len(message) <= MAX_MESSAGE_CHARS else f"{message[:MAX_MESSAGE_CHARS]}…"
