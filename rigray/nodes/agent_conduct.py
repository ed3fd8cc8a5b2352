"""Watches what an agent's model does in one step: whether it goes round in circles, and whether it may answer."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rigray.errors import Failure, StepError
from rigray.models.failures import OUT_OF_REACH
from rigray.models.tool_forms import ToolCall
from rigray.nodes.agent_calls import Outcome
from rigray.spec.values import digest
from rigray.tools import faults

MAX_CALLS_IN_A_TURN = 100
_REPEATS = 2
_ALREADY_MADE = "This call has just been made, and was not made again. Its result was: "

_OUTAGES = {
    *(faults.UNAVAILABLE, faults.TIMEOUT, faults.DISCONNECTED, faults.CIRCUIT_OPEN, faults.BAD_RESULT),
    *("http_408", "http_429", "timeout", "queue_timeout", "actor_died", "bad_output", "peer_deadline"),
    *OUT_OF_REACH,
}
_NETWORK_EXCEPTION = re.compile(r'(tool "[^"]+": )?[\w.]*(Connect|Timeout)\w*(:|$)')
"""How the message begins when a function raises one, whichever library it comes from."""


class AgentStopped(StepError):
    """The agent's machine has ended in `fail`."""


def _identity(call: ToolCall) -> str:
    return digest([call.name, call.arguments], 16)


def _is_corrected(failed: Outcome, *, by: ToolCall) -> bool:
    """Other arguments cannot mend an outage: what the failed call asked for is still unknown."""
    if failed.call.name != by.name or (failure := failed.failure) is None:
        return False
    return not (failure.code in _OUTAGES or "http_5" in failure.code or _NETWORK_EXCEPTION.match(failure.message))


class Conduct:
    """The calls that a model has made so far, and the limits that it is held to."""

    def __init__(self, config: Mapping[str, Any], tools: Mapping[str, Mapping[str, Any]]) -> None:
        self.outcomes: list[Outcome] = []
        self._config = config
        self._once = {name for name, contract in tools.items() if contract["effect"] == "once"}
        self._last_acts: dict[str, Outcome] = {}
        """The `once` calls of the latest turn that made any."""
        self._made: Counter[str] = Counter()
        self._succeeded: set[str] = set()
        self._seen: set[str] = set()
        self._standing: list[Outcome] = []
        self._idle_turns = 0

    def admit(self, calls: Sequence[ToolCall]) -> None:
        """Raise `AgentStopped`, before any of a turn's calls is made, if they are too many or too alike."""
        if len(calls) > MAX_CALLS_IN_A_TURN:
            message = f"the model made {len(calls)} calls in one turn, and may make up to {MAX_CALLS_IN_A_TURN}"
            raise AgentStopped(message, "agent_too_many_calls", final=True)
        for call in calls:
            self._made[identity := _identity(call)] += 1
            if self._made[identity] > (limit := self._config["max_repeats"] or _REPEATS):
                message = f'the model keeps calling "{call.name}" with the same arguments (max_repeats is {limit})'
                raise self.stop(message, "agent_repeats")

    def already_made(self, calls: Sequence[ToolCall]) -> dict[str, Outcome]:
        """Answer, by their ids, the `once` calls of a turn that only asks again for those which have just succeeded."""
        acts = {call.id: (call, _identity(call)) for call in calls if call.name in self._once}
        if self._config["max_repeats"] or {identity for _, identity in acts.values()} != self._last_acts.keys():
            return {}
        return {
            id: Outcome(call, f"{_ALREADY_MADE}{earlier.text}", is_echo=True)
            for id, (call, identity) in acts.items()
            if not (earlier := self._last_acts[identity]).failure
        }

    def observe(self, outcomes: Sequence[Outcome]) -> None:
        """Take note of how a turn's calls ended. Raises `AgentStopped` if too many turns have brought nothing."""
        results = [each for each in outcomes if not each.failure and not each.found_nothing]
        news = {digest([_identity(each.call), each.text], 16) for each in results} - self._seen
        self._seen |= news
        self._settle(outcomes)
        if acts := {_identity(each.call): each for each in outcomes if each.call.name in self._once}:
            self._last_acts = {key: self._last_acts[key] if each.is_echo else each for key, each in acts.items()}
        self.outcomes += outcomes
        self._idle_turns = 0 if news else self._idle_turns + 1
        if self._idle_turns > (limit := self._config["max_idle_turns"]):
            message = f"the model makes no progress: {self._idle_turns} turns in a row brought no new result"
            raise self.stop(f"{message} (max_idle_turns is {limit})", "agent_stalled")

    def _settle(self, outcomes: Sequence[Outcome]) -> None:
        """A later call takes the place of a failed one that it repeats, or else of one whose arguments it corrects."""
        earlier = {_identity(each.call) for each in self._standing}
        again = {_identity(each.call) for each in outcomes}
        self._standing = [each for each in self._standing if _identity(each.call) not in again]
        for outcome in outcomes:
            if (identity := _identity(outcome.call)) not in earlier and identity not in self._succeeded:
                corrected = [each for each in self._standing if _is_corrected(each, by=outcome.call)]
                if corrected:
                    self._standing.remove(corrected[0])
        self._succeeded |= {_identity(each.call) for each in outcomes if not each.failure}
        self._standing += [each for each in outcomes if each.failure and not each.is_excused]

    @property
    def standing_failure(self) -> Failure | None:
        """The first failure that no later call has made good, and that its tool's `on_error` does not excuse."""
        return self._standing[0].failure if self._standing else None

    def missing_calls(self) -> list[str]:
        """Name those of `must_call` that have not succeeded."""
        used = {each.call.name for each in self.outcomes if not each.failure}
        return [name for name in self._config["must_call"] if name not in used]

    def stop(self, message: str, code: str) -> AgentStopped:
        """Build the error that ends the step.

        A retry gets the model's recorded turns, so it can end otherwise only if a failed call can.
        """
        if (failure := self.standing_failure) is None:
            return AgentStopped(message, code, final=True)
        stopped = Failure(
            code,
            f"{message}: {failure}",
            traceback=failure.traceback,
            final=failure.final,
            retry_after_s=failure.retry_after_s,
        )
        return AgentStopped.from_failure(stopped)
