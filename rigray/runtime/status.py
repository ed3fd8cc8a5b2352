"""Takes a snapshot of a scheduler's nodes, versions and actors."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rigray.core.catalog import shadow_lane
from rigray.core.pools import Lane, Worker
from rigray.core.state import RUNNING
from rigray.core.statistics import quantile_s
from rigray.journal.sqlite import IN_MEMORY
from rigray.spec.messages import Hello
from rigray.spec.reports import ActorStatus, NodeStatus, Status, VersionStatus

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler


def lanes_in_use(scheduler: Scheduler) -> Iterator[tuple[Lane, str, float]]:
    """Yield the current versions, then the old ones that are of interest, each with its role and its share."""
    catalog = scheduler.engine.catalog
    roles: dict[str, tuple[str, float]] = {}
    for node in catalog.current.all_nodes():
        candidate = node.candidate
        roles[node.version] = ("stable", 1 - candidate.weight if candidate and not candidate.shadow else 1.0)
        if candidate and candidate.shadow:
            roles[shadow_lane(candidate)] = ("shadow", candidate.weight)
        elif candidate:
            roles[candidate.version] = ("canary", candidate.weight)
        if candidate and candidate.scorer:
            roles[candidate.scorer] = ("score", 0.0)
    yield from ((catalog.lanes[id], *role) for id, role in roles.items())
    names = {catalog.lanes[id].version.node for id in roles}
    for id, lane in catalog.lanes.items():
        if id not in roles and (_actors(scheduler, lane) or (lane.tally.steps and lane.version.node in names)):
            names.add(lane.version.node)
            yield lane, "old", 0.0


def _actors(scheduler: Scheduler, lane: Lane) -> list[tuple[Hello, Worker]]:
    members = [member for member in scheduler.fleet.members.values() if member.lane == lane.id]
    return [(member.hello, member.worker) for member in members if member.hello and member.worker]


def snapshot(scheduler: Scheduler) -> Status:
    engine, catalog = scheduler.engine, scheduler.engine.catalog
    nodes: dict[str, NodeStatus] = {}
    for lane, role, weight in lanes_in_use(scheduler):
        name, pool = lane.version.node, lane.pool
        nodes.setdefault(name, NodeStatus(pool=pool.size, running=pool.running, queued=pool.waiting, versions=[]))
        nodes[name].versions.append(_version(scheduler, lane, role, weight))
    store = scheduler.journal.database.name
    return Status(
        name=scheduler.name,
        revision=catalog.number,
        store=None if store == IN_MEMORY else store,
        pid=os.getpid(),
        host=socket.gethostname(),
        active_runs=len(engine.runs),
        held_runs=len(scheduler.callers.held),
        nodes=nodes,
    )


def _version(scheduler: Scheduler, lane: Lane, role: str, weight: float) -> VersionStatus:
    actors = _actors(scheduler, lane)
    tally = lane.tally
    return VersionStatus(
        version=lane.version.id,
        role=role,
        weight=weight,
        actors=[ActorStatus(pid=hello.pid, host=hello.host, steps=len(worker.steps)) for hello, worker in actors],
        running=sum(step.state is RUNNING for _, worker in actors for step in worker.steps),
        steps=tally.steps,
        errors=tally.errors,
        rate=tally.rate(time.time()),
        p50_s=quantile_s(tally.buckets, 0.5),
        p99_s=quantile_s(tally.buckets, 0.99),
        tokens=tally.tokens,
        cost=tally.cost,
        problem=lane.broken,
    )
