"""The revisions that are in use, which version a step gets, and which workers are therefore wanted."""

import hashlib
import math
from collections import Counter

from rigray.core.pools import Lane, Pool, Pools, RateWindow, retune
from rigray.core.records import Header
from rigray.core.state import Run
from rigray.spec.plan import Plan, PlanNode
from rigray.spec.revision import Candidate, Change, Limits, Revision, Version


def is_member(candidate: Candidate, header: Header) -> bool:
    """Say whether a run is in a candidate's share. Raising the share keeps its members."""
    key = header.routing_key or header.session or header.root or header.id
    place = hashlib.blake2b(f"{candidate.salt}:{key}".encode(), digest_size=8).digest()
    return int.from_bytes(place) < candidate.weight * 2**64


class Catalog:
    current: Revision

    def __init__(self, pools: Pools) -> None:
        self.number = 0
        self.revisions: dict[int, Revision] = {}
        self.lanes: dict[str, Lane] = {}
        self.rates: dict[str, RateWindow] = {}
        self.condemned: set[str] = set()
        """The salts of canaries that have been judged worse. They get no runs while their abort is being made."""
        self._pools = pools
        self._plans: dict[int, Plan] = {}
        self._users: Counter[int] = Counter()
        self._withdrawals: dict[str, list[tuple[int, str]]] = {}

    def learn(self, number: int, revision: Revision) -> None:
        """Make a revision, and its versions, available to runs."""
        if number in self.revisions:
            return
        self.revisions[number] = revision
        self._plans[number] = Plan(revision.graph)
        for node in revision.all_nodes():
            version = revision.versions[node.version]
            pool = self._pools.pool(version.node, node.limits)
            if version.id not in self.lanes:
                self.lanes[version.id] = Lane(version, pool)
            if candidate := node.candidate:
                if candidate.version not in self.lanes:
                    self.lanes[candidate.version] = Lane(revision.versions[candidate.version], pool)
                if candidate.shadow:
                    self._add_side_lane(shadow_lane(candidate), revision.versions[candidate.version], pool.size)
                if candidate.scorer:
                    self._add_side_lane(candidate.scorer, revision.versions[candidate.scorer], pool.size)

    def _add_side_lane(self, lane_id: str, version: Version, size: int) -> None:
        """A shadow or a scorer has a pool of its own, which never holds back a run."""
        if lane_id not in self.lanes:
            self.lanes[lane_id] = Lane(version, Pool(version.node, Limits(pool=size, queue=2**62)))
            self.lanes[lane_id].id = lane_id

    def note(self, change: Change) -> None:
        """Take in a change's withdrawals. Changes are noted in order."""
        for version, replacement in change.withdrawn.items():
            self._withdrawals.setdefault(version, []).append((change.number, replacement))

    def make_current(self, number: int, revision: Revision) -> None:
        self.learn(number, revision)
        self.number, self.current = number, revision
        for node in revision.all_nodes():
            pool = self.lanes[node.version].pool
            pool.set_limits(node.limits)
            self._pools.dirty[pool] = None
            self._pools.crowded.add(pool)
        windows = {name: retune(self.rates.get(name), rate) for name, rate in revision.rates.items()}
        self.rates = {name: window for name, window in windows.items() if window}
        self.forget_unused()

    def forget_unused(self) -> None:
        for number in [number for number in self.revisions if number != self.number and not self._users[number]]:
            del self.revisions[number], self._plans[number], self._users[number]

    def plan(self, header: Header) -> Plan:
        plan = self.lanes[header.scope].child if header.scope else self._plans[header.revision]
        assert plan is not None
        return plan

    def enter(self, revision: int) -> None:
        self._users[revision] += 1

    def leave(self, revision: int) -> bool:
        """Note that a run has left memory. Return whether an old revision has thereby fallen idle."""
        self._users[revision] -= 1
        return revision != self.number and not self._users[revision]

    def choose(self, run: Run, node: PlanNode) -> Lane:
        candidate = node.candidate
        is_open = candidate and not candidate.shadow and candidate.salt not in self.condemned
        if candidate and is_open and is_member(candidate, run.header):
            return self.resolve(run.revision, candidate.version)
        return self.resolve(run.revision, node.version) if self._withdrawals else self.lanes[node.version]

    def resolve(self, revision: int, version: str) -> Lane:
        """Follow the withdrawals that were made after a revision to the version that stands now."""
        while later := [entry for entry in self._withdrawals.get(version, ()) if entry[0] > revision]:
            revision, version = later[0]
        return self.lanes[version]

    def wanted(self) -> dict[str, int]:
        """Return how many workers each lane should have."""
        wanted = self.workers_for(self.current)
        in_use = {
            self.resolve(number, version).id
            for number, revision in self.revisions.items()
            if self._users[number]
            for version in revision.versions
        }
        for lane in self.lanes.values():
            is_needed = lane.stalled or lane.suspects or (lane.workers and lane.id in in_use)
            if lane.id not in wanted and is_needed and not lane.broken:
                wanted[lane.id] = max(len(lane.workers), 1)
        return wanted

    def workers_for(self, revision: Revision) -> dict[str, int]:
        wanted = {}
        for node in revision.all_nodes():
            pool = self._pools.by_name.get(revision.versions[node.version].node)
            replicas = min(max(pool.replicas if pool else 1, node.limits.min_replicas), node.limits.max_replicas)
            wanted[node.version] = replicas
            if candidate := node.candidate:
                lane = shadow_lane(candidate) if candidate.shadow else candidate.version
                wanted[lane] = max(math.ceil(replicas * candidate.weight), 1)
                wanted.update(dict.fromkeys(filter(None, [candidate.scorer]), 1))
        return wanted


def shadow_lane(candidate: Candidate) -> str:
    """A shadow has a lane, a pool and workers of its own. A lane's id always begins with its version's."""
    return f"{candidate.version}~shadow"


def version_of(lane: str) -> str:
    return lane.partition("~")[0]
