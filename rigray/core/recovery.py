"""What decides a step's next try: how many it gets, how long it waits, and whether a canary can give way."""

import zlib

from rigray.core import flow
from rigray.core.state import Step
from rigray.errors import Failure, StepError
from rigray.spec.messages import ONCE
from rigray.spec.values import Value

TRANSIENT_RETRIES = 2
MAX_RETRY_DELAY_S = 86400.0


def broken_condition(step: Step, value: Value, route: str | None) -> Failure | None:
    """Try a canary's output on its node's conditions, while the stable version can still stand in."""
    run, candidate = step.run, step.node.candidate
    if candidate is None or candidate.version != step.lane.id or step.fan or step.caller or step.dropped:
        return None
    if run.rehearsal or run.undoing or began_once_call(step) or step.open_calls(ONCE):
        return None
    kept = run.outputs
    run.outputs = {**kept, step.owner.id: value}
    try:
        flow.taken_targets(run, step.owner, value, route)
    except StepError as error:
        return error.failure
    finally:
        run.outputs = kept
    return None


def began_once_call(step: Step) -> bool:
    return step.lane.version.effect == "once" or any(answer.once for answer in (step.recorded or {}).values())


def retries(configured: int | None, failure: Failure) -> int:
    if configured is not None:
        return configured
    return TRANSIENT_RETRIES if failure.transient else 0


def retry_delay_s(step: Step, failure: Failure) -> float:
    """Back off, with up to a quarter more of jitter that comes from the step's name rather than from chance."""
    version = step.lane.version
    jitter = zlib.crc32(f"{step.run.id}{step.key}{step.attempt}".encode()) / 2**34
    delay_s = version.retry_delay_s * version.backoff ** min(step.failures - 1, 64) * (1 + jitter)
    return min(max(delay_s, failure.retry_after_s or 0.0), MAX_RETRY_DELAY_S)
