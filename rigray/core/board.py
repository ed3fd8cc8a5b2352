"""What the parts of the core share: the time, the active runs, timers, and the commands that are on their way out."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from rigray.core.catalog import Catalog
from rigray.core.pools import Pools
from rigray.core.records import Question
from rigray.core.state import Run
from rigray.spec.messages import Message
from rigray.spec.values import Value


@dataclass(slots=True)
class Commands:
    """What the facts so far have led to. The first part is committed, and only then is the second acted on."""

    accepted: list[Run] = field(default_factory=list)
    touched: dict[Run, None] = field(default_factory=dict)
    """Runs whose `log` may hold records."""
    returned: dict[Run, None] = field(default_factory=dict)
    """Those among them in which a call has ended."""
    statuses: dict[Run, float | None] = field(default_factory=dict)
    """Runs whose status has changed, each with the time at which to wake it if it is now parked."""
    questions: list[Question | tuple[str, str, str]] = field(default_factory=list)
    """Questions that were asked, and the (run, step, call) of those that are settled, in order."""
    emitted: list[tuple[Run, str, list[Value]]] = field(default_factory=list)
    """What steps that have succeeded gave to `ctx.emit`, with each step's key."""

    sends: defaultdict[str, list[Message]] = field(default_factory=lambda: defaultdict(list))
    kills: list[str] = field(default_factory=list)
    fleet_changed: bool = False


Fetch = tuple[str, Literal["cancel", "reopen"]]
"""A request to load a child run that is not in memory, and to do this to it."""
Owner = tuple[str, str | None]
"""The run that a timer is for, and its step, if it is for one."""
_FEW_TIMERS = 256


class Board:
    def __init__(self) -> None:
        self.now = 0.0
        self.runs: dict[str, Run] = {}
        self.pools = Pools()
        self.catalog = Catalog(self.pools)
        self.out = Commands()
        self.fetches: list[Fetch] = []
        self._timers: list[tuple[float, int, Callable[..., None], tuple[Any, ...], Owner | None]] = []
        self._sweep_at = _FEW_TIMERS
        self._order = itertools.count()

    def at(self, due: float, action: Callable[..., None], *arguments: Any, owner: Owner | None = None) -> None:
        """Set a timer. It cannot be cancelled, so its action checks that it is still wanted.

        It may be dropped once its `owner` has left memory, so it has to be set again when that is loaded.
        """
        if len(self._timers) >= self._sweep_at:
            self._timers = [timer for timer in self._timers if timer[4] is None or self._is_here(*timer[4])]
            heapq.heapify(self._timers)
            self._sweep_at = max(2 * len(self._timers), _FEW_TIMERS)
        heapq.heappush(self._timers, (due, next(self._order), action, arguments, owner))

    def _is_here(self, run_id: str, step: str | None) -> bool:
        return run_id in self.runs and (step is None or step in self.runs[run_id].steps)

    def fire_timers(self) -> None:
        while self._timers and self._timers[0][0] <= self.now:
            _, _, action, arguments, _ = heapq.heappop(self._timers)
            action(*arguments)

    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf
