"""Has a node's replicas follow its backlog, between their `min` and `max`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rigray.core.board import Commands
from rigray.core.pools import POOL_PER_REPLICA, Pool
from rigray.runtime.extension import Extension
from rigray.spec.revision import Revision

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

GROW_AFTER_S = 0.5
"""A burst that is over sooner than this is over before a new actor could help."""


@dataclass
class _Demand:
    """The fewest and most replicas that the load has called for since the pool was last looked at."""

    least: int
    most: int
    grow_check: bool = False
    shrink_check: bool = False


class Scaling(Extension):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._elastic: dict[Pool, _Demand] = {}

    def serving(self, revision: Revision) -> None:
        pools = [self._engine.catalog.lanes[node.version].pool for node in revision.all_nodes()]
        elastic = [pool for pool in pools if pool.limits.min_replicas < pool.limits.max_replicas]
        self._elastic = {pool: self._elastic.get(pool) or _Demand(0, 0) for pool in elastic}

    def committed(self, commands: Commands) -> None:
        engine = self._engine
        for pool, demand in self._elastic.items():
            needed = _needed(pool, held_back=pool in engine.pools.throttled)
            demand.least, demand.most = min(demand.least, needed), max(demand.most, needed)
            if needed > pool.replicas and not demand.grow_check:
                demand.least, demand.grow_check = needed, True
                engine.at(engine.now + GROW_AFTER_S, self._grow, pool, demand)
            elif needed < pool.replicas and not demand.shrink_check:
                demand.most, demand.shrink_check = needed, True
                engine.at(engine.now + pool.limits.shrink_after_s, self._shrink, pool, demand)

    def _grow(self, pool: Pool, demand: _Demand) -> None:
        demand.grow_check = False
        self._scale(pool, max(pool.replicas, demand.least))

    def _shrink(self, pool: Pool, demand: _Demand) -> None:
        demand.shrink_check = False
        self._scale(pool, min(pool.replicas, demand.most))

    def _scale(self, pool: Pool, replicas: int) -> None:
        if replicas != pool.replicas:
            pool.scale(replicas)
            self._engine.pools.dirty[pool] = None
            self._engine.out.fleet_changed = True


def _needed(pool: Pool, *, held_back: bool) -> int:
    """Steps that wait for a rate limit call for no more actors."""
    limits = pool.limits
    per_replica = limits.pool / limits.max_replicas if limits.pool else POOL_PER_REPLICA
    steps = pool.running + (0 if held_back else pool.waiting)
    return min(max(math.ceil(steps / per_replica), limits.min_replicas), limits.max_replicas)
