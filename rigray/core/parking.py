"""Decides when a run can leave memory: all its steps wait for a person, a parked child or a long delay."""

from rigray.core.board import Board
from rigray.core.calls import question_deadline
from rigray.core.state import BLOCKED, DELAYED, WAITING, Run, Step
from rigray.spec.messages import ASK, CHILD, ONCE

LINGER_S = 0.1
"""How long waiting attempts stay on their workers first, since they may be about to make more calls."""
LONG_DELAY_S = 10.0


def is_quiet(run: Run, board: Board) -> bool:
    return run.ending is None and all(_is_dormant(step, board) for step in run.steps.values())


def _is_dormant(step: Step, board: Board) -> bool:
    if step.state is DELAYED:
        dormant = step.due > board.now + LONG_DELAY_S
    else:
        waits_on_record = step.state is WAITING and (step.awaited or set()) <= (step.calls or {}).keys()
        dormant = step.state is BLOCKED or (waits_on_record and not step.stopping and not step.open_calls(ONCE))
    return dormant and not any(call.target in board.runs for call in step.open_calls(CHILD))


def wake_time(run: Run) -> float | None:
    """Return when a parked run next has something to do by itself."""
    times = [step.due for step in run.steps.values() if step.state is DELAYED]
    deadlines = [question_deadline(call) for step in run.steps.values() for call in step.open_calls(ASK)]
    deadlines.append(run.account.deadline if run.account else None)
    return min(times + [deadline for deadline in deadlines if deadline is not None], default=None)
