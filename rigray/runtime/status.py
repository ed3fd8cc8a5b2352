"""Takes a snapshot of a scheduler's nodes, versions and actors."""

from __future__ import annotations

import os
import socket
import time
from typing import TYPE_CHECKING

from rigray.core.catalog import shadow_lane
from rigray.core.pools import Lane
from rigray.core.state import RUNNING
from rigray.core.statistics import quantile_s
from rigray.journal.sqlite import IN_MEMORY
from rigray.spec.reports import ActorStatus, NodeStatus, Status, VersionStatus

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler


def snapshot(scheduler: Scheduler) -> Status:
    engine, catalog = scheduler.engine, scheduler.engine.catalog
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
    nodes: dict[str, NodeStatus] = {}
    for lane in [
        *(catalog.lanes[id] for id in roles),
        *(lane for id, lane in catalog.lanes.items() if id not in roles),
    ]:
        version = _version(scheduler, lane, *roles.get(lane.id, ("old", 0.0)))
        name, pool = lane.version.node, lane.pool
        if lane.id in roles or version.actors or (version.steps and name in nodes):
            nodes.setdefault(name, NodeStatus(pool=pool.size, running=pool.running, queued=pool.waiting, versions=[]))
            nodes[name].versions.append(version)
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
    members = [member for member in scheduler.fleet.members.values() if member.lane == lane.id]
    actors = [(member.hello, member.worker) for member in members if member.hello and member.worker]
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
