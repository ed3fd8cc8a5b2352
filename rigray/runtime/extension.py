"""The base of the scheduler's parts that follow what the core does without being needed to run a step."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Self

from rigray.core.board import Commands
from rigray.spec.revision import Revision

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

EXTENSIONS: tuple[str, ...] = (
    "rigray.runtime.masks:Masks",
    "rigray.runtime.metrics:Metrics",
    "rigray.runtime.alerts:Alerts",
    "rigray.runtime.audit:Audit",
    "rigray.runtime.tracing:Tracing",
    "rigray.runtime.waits:Waits",
    "rigray.runtime.rollouts:Rollouts",
    "rigray.runtime.scaling:Scaling",
    "rigray.runtime.ingress:Ingress",
    "rigray.runtime.delivery:Delivery",
    "rigray.runtime.browsing:Browsing",
    "rigray.runtime.pruning:Pruning",
)
"""Each is built anew whenever the scheduler starts or reloads."""
_built: weakref.WeakValueDictionary[tuple[int, type], Any] = weakref.WeakValueDictionary()


class Extension:
    """Its `on_NAME` methods are requests, like those of `Control`. The hooks run in every tick: keep them cheap."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._journal = scheduler.journal
        _built[id(scheduler), type(self)] = self

    @classmethod
    def of(cls, scheduler: Scheduler) -> Self:
        """Return a scheduler's extension of this class. One that is being built can ask for those listed before it."""
        extension: Self = _built[id(scheduler), cls]
        return extension

    def serving(self, revision: Revision) -> None:
        """The scheduler has begun to serve, or a new revision has been committed."""

    def before_commit(self, commands: Commands) -> None:
        """What is given to `journal.defer` here is committed together with these commands."""

    def committed(self, commands: Commands) -> None:
        """The commands are on disk, and have been acted on."""

    async def shutting_down(self) -> None:
        """The deployment is being shut down on purpose, and has not yet stopped taking runs."""

    async def drained(self) -> None:
        """The steps that were running at a shutdown have ended and been committed, or have had their time."""
