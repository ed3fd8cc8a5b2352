"""What a replay found: for each case, the differences in output, effects, tokens and time."""

from typing import Any

import msgspec

from rigray.errors import Failure
from rigray.spec.values import encode

_WIDTH = 160
_CASES_SHOWN = 20
_EFFECTS_SHOWN = 5
_NOUNS = {"once": "once call", "ask": "question", "memory": "write to memory"}


class Effect(msgspec.Struct):
    """An effect that is `new`, and was not carried out, or that is on record and now `missing`."""

    change: str
    step: str
    kind: str
    """`node`, `tool`, `once`, `ask`, `memory`, `event`, or `model` where none is at hand."""
    target: str
    input: Any

    def __str__(self) -> str:
        if self.kind == "model":
            return f'step "{self.step}" needs model "{self.target}". Set OPENAI_API_KEY or OPENAI_BASE_URL'
        what = _NOUNS.get(self.kind, self.kind) + ("" if self.kind == "ask" else f' "{self.target}"')
        given = _shown(self.input["prompt"] if self.kind == "ask" else self.input)
        if self.change == "missing":
            return f'no longer happens: {what} in step "{self.step}", with {given}'
        hint = '. If the node only reads, say effect="none"' if self.kind == "node" else ""
        return f'not on record, so not carried out: {what} in step "{self.step}", with {given}{hint}'


class Outcome(msgspec.Struct):
    """How a run or a step ended."""

    output: Any = None
    error: Failure | None = None
    route: str | None = None


class StepDifference(msgspec.Struct):
    """A step that ended differently. `before` is None if the step is new, and `after` if it no longer runs."""

    step: str
    before: Outcome | None
    after: Outcome | None


class Spending(msgspec.Struct):
    """What steps used, added up. A recorded result counts for what it used then."""

    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0


class CaseResult(msgspec.Struct):
    """One case. Its `verdict` is `same`, `regressed`, or `fixed` for a run that had failed and now succeeds."""

    id: str
    verdict: str
    input: Any
    before: Outcome
    after: Outcome
    first_difference: StepDifference | None
    effects: list[Effect]
    spent_before: Spending
    spent_after: Spending
    model_calls: int
    """How many calls reached a model."""

    def __str__(self) -> str:
        lines = [f"case {self.id}: {self.verdict}", f"  input: {_shown(self.input)}"]
        if self.before != self.after:
            lines += ["  output:", *_sides(self.before, self.after)]
        if step := self.first_difference:
            lines += [f'  first differs at step "{step.step}":', *_sides(step.before, step.after)]
        lines += [f"  {effect}" for effect in self.effects[:_EFFECTS_SHOWN]]
        if len(self.effects) > _EFFECTS_SHOWN:
            lines.append(f"  and {len(self.effects) - _EFFECTS_SHOWN} more effects")
        return "\n".join([*lines, f"  {_spending(self.spent_before, self.spent_after)}"])


class ReplayReport(msgspec.Struct):
    """What `replay` returns. It is `ok` if no case has regressed and no margin is exceeded."""

    ok: bool
    cases: list[CaseResult]
    spent_before: Spending
    spent_after: Spending
    over_margin: list[str]

    @property
    def regressions(self) -> list[CaseResult]:
        """The cases that have regressed."""
        return [case for case in self.cases if case.verdict == "regressed"]

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        changed = self.regressions + [case for case in self.cases if case.verdict == "fixed"]
        blocks = [str(case) for case in changed[:_CASES_SHOWN]]
        if len(changed) > _CASES_SHOWN:
            blocks.append(f"and {len(changed) - _CASES_SHOWN} more cases")
        verdicts = [case.verdict for case in self.cases]
        counts = ", ".join(f"{verdicts.count(v)} {v}" for v in ("same", "fixed", "regressed") if v in verdicts)
        calls = sum(case.model_calls for case in self.cases)
        summary = [
            f"{len(verdicts)} case{'s' * (len(verdicts) != 1)}: {counts}",
            f"{_spending(self.spent_before, self.spent_after)}; {calls} call{'s' * (calls != 1)} reached a model",
        ]
        if inside := sum(case.verdict == "same" and case.first_difference is not None for case in self.cases):
            summary.append(f"in {inside} of those that are the same, a step differs on the way")
        summary += [f"over its margin: {measure}" for measure in self.over_margin]
        return "\n\n".join([*blocks, "\n".join(summary)])


def _shown(data: Any, skip: int = 0) -> str:
    text = encode(data).decode()
    text = f"…{text[skip:]}" if skip else text
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 1]}…"


def _sides(before: Outcome | None, after: Outcome | None) -> list[str]:
    """Long values are shown from just before the place where they part."""
    one, other = (encode(side.output if side else None).decode() for side in (before, after))
    alike = next((n for n, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), None)
    alike = min(len(one), len(other)) if alike is None else alike
    skip = alike - _WIDTH // 4 if alike > _WIDTH // 2 else 0

    def line(side: Outcome | None) -> str:
        if side is None:
            return "(does not run)"
        if side.error:
            return f"{side.error.code}: {_shown(side.error.message)}"
        return _shown(side.output, skip) + (f' to "{side.route}"' if side.route else "")

    return [f"    - {line(before)}", f"    + {line(after)}"]


def _spending(before: Spending, after: Spending) -> str:
    parts = [f"tokens {before.tokens} -> {after.tokens}", f"time {before.seconds:.3f} s -> {after.seconds:.3f} s"]
    return ", ".join(parts + [f"cost {before.cost:.4g} -> {after.cost:.4g}"] * bool(before.cost or after.cost))
