"""Masks a case so that it can still be replayed: each sensitive value gets a placeholder of its own, everywhere."""

from typing import Any

from msgspec.structs import replace

from rigray.journal.turns import Query
from rigray.spec.cases import Case, CaseCall, CaseStep, call_key, seen_key
from rigray.spec.messages import ASK, ONCE, TOOL
from rigray.spec.sensitive import Masker

_FIRST_NUMBER = 999_000_000
_KEYED_BY_INPUT = (TOOL, ONCE, ASK)


class Placeholders(Masker):
    """Writes `[redacted-1]`, `[redacted-2]` and so on. A number gets a number, so that its type holds."""

    def __init__(self, learnt: Masker) -> None:
        super().__init__()
        self.add(learnt)
        self._numbered: dict[str, int] = {}
        self._numbers: set[str] = set()

    def stand_in(self, value: str) -> str:
        place = self._numbered.setdefault(value, len(self._numbered) + 1)
        return str(_FIRST_NUMBER + place) if value in self._numbers else f"[redacted-{place}]"

    def data(self, data: Any) -> Any:
        if type(data) in (int, float) and str(data) in self:
            self._numbers.add(str(data))
            return type(data)(self.text(str(data)))
        return super().data(data)

    def case(self, case: Case, sent: list[dict[str, Any]]) -> Query[Case]:
        """Mask a case, given all that each of its steps was sent."""
        yield from self._case(case, sent)  # which finds the values that are numbers somewhere
        return replace((yield from self._case(case, sent)), masked=bool(self._numbered))

    def _case(self, case: Case, sent: list[dict[str, Any]]) -> Query[Case]:
        masked = replace(case, input=self.data(case.input), history=self.data(case.history), steps=[])
        for step, values in zip(case.steps, sent, strict=True):
            masked.steps.append(self._step(step, values))
            yield
        return replace(masked, output=self.data(case.output), error=case.error and self.failure(case.error))

    def _step(self, step: CaseStep, sent: dict[str, Any]) -> CaseStep:
        masked_sent = {name: self.data(value) for name, value in sent.items()}
        calls, output = [self._call(call) for call in step.calls], self.data(step.output)
        if masked_sent != sent or calls != step.calls or output != step.output:  # a hash of a prompt can be guessed
            calls = [call if call.kind in _KEYED_BY_INPUT else replace(call, key="") for call in calls]
        return replace(
            step,
            seen=seen_key(masked_sent),
            input=self.data(step.input),
            output=output,
            error=step.error and self.failure(step.error),
            calls=calls,
            emitted=self.data(step.emitted),
        )

    def _call(self, call: CaseCall) -> CaseCall:
        given = self.data(call.input)
        if call.kind == ASK and given["schema"]:
            given["schema"].pop("$comment", None)  # a hash of the arguments that are to be approved
        return replace(
            call,
            key=call_key(call.kind, given) if call.kind in _KEYED_BY_INPUT and given != call.input else call.key,
            target=self.text(call.target) if call.error else call.target,  # a model may have made the name up
            input=given,
            output=self.data(call.output),
            error=call.error and self.failure(call.error),
        )
