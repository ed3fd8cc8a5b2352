"""Prunes a running deployment's store, when asked and as its `retention` says, between the scheduler's ticks."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from rigray.journal.pruning import Pruner
from rigray.journal.reader import JournalReader
from rigray.runtime.extension import Extension
from rigray.spec.retention import Pruned, parse_age, parse_ages
from rigray.spec.revision import Revision

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

_REST_S = 0.001
_LEAST_PERIOD_S, _MOST_PERIOD_S = 1.0, 3600.0
_ROLLOUT_S = 3600.0
"""While a canary or a shadow runs, younger runs stay: its report may be about to quote them."""


class Pruning(Extension):
    """Without a `retention` it has no task and no timer."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._lock = asyncio.Lock()
        self._retention: dict[str, str | None] | None = None
        self._task: asyncio.Task[None] | None = None

    def serving(self, revision: Revision) -> None:
        if (retention := revision.settings.get("retention")) == self._retention:
            return
        if self._task:
            self._task.cancel()
        self._retention, self._task = retention, None
        if retention:
            self._task = self._scheduler.spawn(self._retain(retention["runs"], retention["keys"]))

    async def _retain(self, runs: str, keys: str | None) -> None:
        while True:
            await self.on_prune(runs, keys, dry_run=False)
            await asyncio.sleep(min(max(parse_age(runs) / 10, _LEAST_PERIOD_S), _MOST_PERIOD_S))

    async def on_prune(self, older_than: str, keys_older_than: str | None, dry_run: bool) -> Pruned:
        """Prune once. After each turn, the scheduler has at least as long to itself."""
        scheduler, catalog = self._scheduler, self._engine.catalog
        age_s, keys_s = parse_ages(older_than, keys_older_than)
        async with self._lock:
            if catalog.number and any(node.candidate for node in catalog.current.all_nodes()):
                age_s = max(age_s, _ROLLOUT_S)
            now, journal = time.time(), JournalReader(self._journal.database) if dry_run else self._journal
            turns = Pruner(journal, now - age_s, None if keys_s is None else now - keys_s, self._engine.runs).prune()
            while True:
                await scheduler.control.no_readers()
                scheduler.tick()
                if scheduler.is_closed:
                    raise asyncio.CancelledError
                started = time.monotonic()
                try:
                    next(turns)
                except StopIteration as end:
                    report: Pruned = end.value
                    return report
                await asyncio.sleep(max(time.monotonic() - started, _REST_S))
