"""A `Tool`: an adapter under its contract, which checks each call, times it, retries it, and judges how it ended."""

import asyncio
import pkgutil
import random
from collections.abc import Awaitable, Callable
from typing import Any

from rigray.errors import StepError
from rigray.models.breaker import Breaker
from rigray.spec.outcomes import is_unclear
from rigray.spec.schemas import SchemaCheck
from rigray.spec.secrets import MASK
from rigray.spec.sensitive import Masker
from rigray.spec.tool_schemas import closed
from rigray.spec.values import Unstorable, as_text, decode, to_value
from rigray.tools import faults
from rigray.tools.adapter import Adapter, Setup, ToolCall
from rigray.tools.faults import Action, Fault

LISTED_RETRIES = 2
MAX_RETRY_WAIT_S = 60.0
"""A server that asks for a longer wait is not tried again within the call."""
_DESCRIBED = ("description", "input_schema", "output_schema")
_ENGINE_CODES = ("actor_died", "budget_exceeded", "call_refused", "cancelled", "diverged", "outcome_unknown", "stopped")
_NEVER_RETRIED = (faults.BAD_ARGUMENTS, faults.BAD_RESULT, faults.CIRCUIT_OPEN, faults.NOT_APPROVED, faults.TOO_EARLY)


class Tool:
    """One tool, in one actor."""

    def __init__(self, name: str, settings: dict[str, Any], setup: Setup) -> None:
        self.name = name
        self.settings = settings
        self.once: bool = settings["effect"] == "once"
        self._adapter: Adapter = pkgutil.resolve_name(settings["called_by"])(name, settings, setup)
        limits = settings["circuit_breaker"]
        self._breaker = Breaker(limits["failures"], limits["cooldown"]) if limits else None
        self._listed: dict[str, Action] = {
            code: action for action, codes in settings["errors"].items() for code in codes
        }
        self._lock = asyncio.Lock()
        self._loaded = False
        self._checks: dict[str, SchemaCheck] = {}

    async def load(self) -> None:
        """Load its code, unless that has been done."""
        async with self._lock:
            if not self._loaded:
                await self._adapter.load()
                self._loaded = True

    async def prepare(self) -> None:
        """Complete the contract with what the adapter knows, such as an MCP server's schemas. Raises `Fault`."""
        if not self._checks:
            await self._retrying(self._complete, None)

    async def _complete(self) -> None:
        try:
            await self.load()
            described = await self._adapter.describe()
            self.settings.update({key: self.settings[key] or described.get(key) for key in _DESCRIBED})
            self.settings["input_schema"] = {"type": "object", **closed(self.settings["input_schema"] or {})}
            mask = MASK if self.settings["sensitive"] else None
            self._checks = {
                "arguments": SchemaCheck(self.settings["input_schema"], mask=mask),
                "result": SchemaCheck(self.settings["output_schema"] or {}, mask=mask),
            }
        except Exception as error:
            raise _unavailable(error) from error

    def check(self, arguments: Any) -> None:
        """Raise a `Fault` that names the field, if the arguments do not fit."""
        if problem := self._checks["arguments"].problem(arguments, "arguments"):
            raise Fault(problem, faults.BAD_ARGUMENTS)

    def needs_approval(self, arguments: dict[str, Any]) -> bool:
        """Say whether a person has to approve this call. If the condition cannot tell, one has to."""
        rule = self.settings["approval"]
        try:
            return rule if isinstance(rule, bool) else bool(_evaluate(rule, arguments, None))
        except StepError:
            return True

    async def run(
        self, arguments: dict[str, Any], call: ToolCall, masker: Masker, permit: Callable[[], Awaitable[None]] | None
    ) -> Any:
        """Make a call whose arguments are checked, and return its checked result. `permit` precedes each retry."""

        async def guarded() -> Any:
            breaker = self._breaker
            if breaker and (wait_s := breaker.refuses()) is not None:
                message = f"its circuit is open after repeated failures, for {wait_s:.0f} s more"
                raise Fault(message, faults.CIRCUIT_OPEN, "refused", retry_after_s=wait_s)
            try:
                result = await self._try(arguments, call, masker)
            except Fault as fault:
                masker.learn(self.settings["sensitive"], fault.data)
                self._name(fault, arguments)
                if breaker:
                    breaker.record(ok=not self._is_unhealthy(fault))
                raise
            if breaker:
                breaker.record(ok=True)
            return result

        return await self._retrying(guarded, permit)

    async def _retrying(self, once: Callable[[], Awaitable[Any]], permit: Callable[[], Awaitable[None]] | None) -> Any:
        settings, failures = self.settings, 0
        while True:
            try:
                return await once()
            except Fault as fault:
                retries = settings["retries"]
                if retries is None:
                    retries = LISTED_RETRIES if self.listed(fault.code) == "retry" else 0
                asked_s = fault.retry_after_s or 0.0
                if failures >= retries or not self.may_retry(fault) or asked_s > MAX_RETRY_WAIT_S:
                    raise
            delay_s = settings["retry_delay"] * settings["backoff"] ** failures * random.uniform(1, 1.25)
            failures += 1
            await asyncio.sleep(max(min(delay_s, MAX_RETRY_WAIT_S), asked_s))
            if permit:
                await permit()

    async def _try(self, arguments: dict[str, Any], call: ToolCall, masker: Masker) -> Any:
        try:
            await self._adapter.connect()
        except Exception as error:
            raise _unavailable(error) from error
        limit = asyncio.timeout(self.settings["timeout"])
        try:
            async with limit:
                result = await self._adapter.call(arguments, call)
        except Fault:
            raise
        except (Exception, SystemExit) as error:
            if limit.expired():
                message = f"it took longer than its timeout of {self.settings['timeout']:g} s"
                raise Fault(message, faults.TIMEOUT, "unclear") from None
            raise self._raised(error) from error
        return self._judged(result, arguments, masker)

    def _raised(self, error: BaseException) -> Fault:
        if isinstance(error, StepError):
            failure = error.failure
            if failure.code == "outcome_unknown":
                return Fault(failure.message, faults.DISCONNECTED, "unclear")
            code = faults.ERROR if failure.code == "node_error" else failure.code
            outcome: faults.Outcome = "refused" if failure.transient else "failed"
            return Fault(failure.message, code, outcome, retry_after_s=failure.retry_after_s)
        code = next((kind.__name__ for kind in type(error).__mro__ if kind.__name__ in self._listed), faults.ERROR)
        return Fault(f"{type(error).__name__}: {error}", code, "unclear" if is_unclear(error) else "failed")

    def _judged(self, result: Any, arguments: dict[str, Any], masker: Masker) -> Any:
        success = self.settings["success"]
        try:
            result = result if self._adapter.gives_plain_data else decode(to_value(result, "result"))
            masker.learn(self.settings["sensitive"], result)
            succeeded = success is None or _evaluate(success, arguments, result)
        except (Unstorable, StepError) as error:
            raise Fault(f"its reply breaks its contract: {error}", faults.BAD_RESULT, "unclear") from None
        if not succeeded:
            raise Fault(f"its reply does not meet `{success}`: {as_text(result)}", data=result)
        if problem := self._checks["result"].problem(result, "result"):
            raise Fault(f"its reply breaks its contract: {problem}", faults.BAD_RESULT, "unclear")
        return result

    def _name(self, fault: Fault, arguments: dict[str, Any]) -> None:
        """Give a fault the tool's own code, if its reply has one, unless only the present code is listed."""
        if self.settings["error_code"] and fault.data is not None:
            try:
                own = as_text(_evaluate(self.settings["error_code"], arguments, fault.data))[:100]
            except StepError:  # this reply has none
                own = ""
            if own and (self.listed(own) or not self.listed(fault.code)):
                fault.code = own
        if fault.code in _ENGINE_CODES:  # a tool's reply must not pass for the engine's own verdict
            fault.code = f"tool_{fault.code}"

    def listed(self, code: str) -> Action | None:
        """Return what the contract's `errors` choose for a code, if they name it."""
        names = [code]
        if code.startswith("http_"):
            names += [code[5:], f"{code[5:6]}xx"]
        elif code.removeprefix("tool_") in _ENGINE_CODES:
            names.append(code.removeprefix("tool_"))
        return next((self._listed[name] for name in names if name in self._listed), None)

    def may_retry(self, fault: Fault) -> bool:
        """Say whether the same call may be made again."""
        if self.once and fault.outcome == "unclear":
            return False
        if action := self.listed(fault.code):
            return action == "retry"
        if fault.code in _NEVER_RETRIED:
            return False
        return fault.outcome != "failed" or (not self.once and _is_crash(fault))

    def _is_unhealthy(self, fault: Fault) -> bool:
        """A tool that says no to one call, as with a 404, is working."""
        return fault.outcome != "failed" or _is_crash(fault) or self.listed(fault.code) == "retry"

    def stops(self, code: str) -> bool:
        """Say whether a failure with this code fails an agent's step."""
        if action := self.listed(code):
            return action == "stop"
        return code == faults.BAD_RESULT and self.settings["on_error"] == "fail"


def _is_crash(fault: Fault) -> bool:
    return fault.__cause__ is not None and not isinstance(fault.__cause__, StepError)


def _unavailable(error: Exception) -> Fault:
    if isinstance(error, Fault):
        return Fault(str(error), error.code, "refused")
    return Fault(f"it cannot be used: {type(error).__name__}: {error}", faults.UNAVAILABLE, "refused")


def _evaluate(source: str, arguments: dict[str, Any], output: Any) -> Any:
    from rigray.spec.expressions import condition

    return condition(source)({"input": arguments, "output": output})
