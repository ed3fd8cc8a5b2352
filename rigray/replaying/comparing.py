"""Compares a recorded run with its replay."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

from msgspec.structs import replace

from rigray.replaying.report import CaseResult, Effect, Outcome, Spending, StepDifference
from rigray.replaying.script import Script
from rigray.spec.cases import Case, CaseStep, same_data
from rigray.spec.sensitive import Masker
from rigray.spec.values import digest

Same = Callable[[Any, Any], bool]


def compare(script: Script, after: Case, running: set[str], same: Same) -> CaseResult:
    """`running` names the nodes that have no effects."""
    before, effects = script.case, list(script.unrecorded)
    if not script.unrecorded:  # else the replay was cut short
        effects += _unmatched_events("new", after, before)
        if before.error or not after.error:
            effects += script.unused_effects(running) + _unmatched_events("missing", before, after)
    if before.error and after.error:
        is_same = (before.error.code, before.error.node) == (after.error.code, after.error.node)
    else:
        is_same = not (before.error or after.error) and same(before.output, after.output)
    verdict = "same" if is_same else "fixed" if before.error and not after.error else "regressed"
    return CaseResult(
        before.id,
        "regressed" if effects else verdict,
        before.input,
        Outcome(before.output, before.error),
        Outcome(after.output, after.error),
        _first_difference(before, after),
        effects,
        total(before.steps),
        total(after.steps),
        script.model_calls,
    )


def total(parts: Collection[CaseStep] | Collection[Spending]) -> Spending:
    return Spending(*(sum(getattr(part, measure) for part in parts) for measure in Spending.__struct_fields__))


def _unmatched_events(change: str, one: Case, other: Case) -> list[Effect]:
    others = Counter(digest(event) for step in other.steps for event in step.emitted)
    unmatched = []
    for step in one.steps:
        for event in step.emitted:
            others[digest(event)] -= 1
            if others[digest(event)] < 0:
                unmatched.append(Effect(change, step.step, "event", event["type"], event["payload"]))
    return unmatched


def _outcome(step: CaseStep) -> Outcome:
    return Outcome(step.output, step.error, step.route)


def _is_alike(one: CaseStep, other: CaseStep) -> bool:
    endings = [(step.route, step.error and step.error.code) for step in (one, other)]
    return endings[0] == endings[1] and same_data(one.output, other.output)


def _completed(case: Case) -> Iterable[CaseStep]:
    return (step for step in case.steps if not (step.error and step.error.code == "stopped"))


def _first_difference(before: Case, after: Case) -> StepDifference | None:
    """A hub may call one spoke many times, so steps in the same place are told apart by their inputs."""
    recorded: dict[tuple[str, str], list[CaseStep]] = defaultdict(list)
    for step in _completed(before):
        recorded[step.step, step.node].append(step)
    for step in _completed(after):
        earlier = recorded[step.step, step.node]
        alike = next((each for each in earlier if same_data(each.input, step.input) and _is_alike(each, step)), None)
        if alike is None:
            candidates = [each for each in earlier if same_data(each.input, step.input)] or earlier
            if (alike := next((each for each in candidates if _is_alike(each, step)), None)) is None:
                return StepDifference(step.step, _outcome(candidates[0]) if candidates else None, _outcome(step))
        earlier.remove(alike)
    gone = next((step for steps in recorded.values() for step in steps), None)
    return StepDifference(gone.step, _outcome(gone), None) if gone else None


def masked(result: CaseResult, after: Case, fields: Collection[str]) -> CaseResult:
    """Mask the sensitive values that the replay itself has come by, as from a tool that only reads."""
    masker = Masker()
    masker.learn(fields, [effect.input for effect in result.effects])
    for step in after.steps:
        masker.learn(fields, [step.input, step.output, [[call.input, call.output] for call in step.calls]])
    if not masker:
        return result

    def outcome(one: Outcome) -> Outcome:
        return Outcome(masker.data(one.output), one.error and masker.failure(one.error), one.route)

    if first := result.first_difference:
        first = StepDifference(first.step, first.before and outcome(first.before), first.after and outcome(first.after))
    return replace(
        result,
        input=masker.data(result.input),
        before=outcome(result.before),
        after=outcome(result.after),
        first_difference=first,
        effects=[replace(effect, input=masker.data(effect.input)) for effect in result.effects],
    )
