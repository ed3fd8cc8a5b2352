"""Admission of steps: each node's pool and rate, its versions' lanes and workers, and named locks.

Runs meet here only through `request`, `grants` and `release`.
"""

import math
from collections import deque
from collections.abc import Iterator

from rigray.core.state import QUEUED, RESUMING, Step
from rigray.core.statistics import Tally
from rigray.spec.plan import Plan, compile_template
from rigray.spec.revision import Limits, Version

POOL_PER_REPLICA = 8


class RateWindow:
    """Books amounts so that no window of `window_s` holds more than `count`."""

    def __init__(self, count: int, window_s: float) -> None:
        self.count = count
        self.window_s = window_s
        self._booked: deque[tuple[float, int]] = deque()
        self._total = 0

    def earliest(self, now: float, amount: int = 1) -> float:
        booked = self._booked
        while booked and booked[0][0] + self.window_s <= now:
            self._total -= booked.popleft()[1]
        at = max(now, booked[-1][0]) if booked else now
        excess = self._total + amount - self.count
        for time, size in booked:
            if excess <= 0:
                break
            excess -= size
            at = max(at, time + self.window_s)
        return at

    def book(self, at: float, amount: int = 1) -> None:
        self._booked.append((at, amount))
        self._total += amount


def retune(window: RateWindow | None, rate: tuple[int, float] | None) -> RateWindow | None:
    """Apply a new rate, keeping what has been booked."""
    if rate is None or window is None:
        return RateWindow(*rate) if rate else None
    window.count, window.window_s = rate
    return window


class Slot:
    """One place in a pool, shared by the steps of a batch."""

    __slots__ = ("holders", "pool")

    def __init__(self, pool: Pool, holders: int) -> None:
        self.pool = pool
        self.holders = holders


class Pool:
    """The bound on one node's running steps, over all its versions and replicas."""

    def __init__(self, name: str, limits: Limits) -> None:
        self.name = name
        self.queue: deque[Step] = deque()
        self.running = 0
        self.waiting = 0
        """Steps that want a slot, whether in `queue` or set aside."""
        self.rate: RateWindow | None = None
        self.replicas = limits.min_replicas
        self.set_limits(limits)

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        self.rate = retune(self.rate, limits.rate)
        self.scale(self.replicas)

    def scale(self, replicas: int) -> None:
        self.replicas = min(max(replicas, self.limits.min_replicas), self.limits.max_replicas)
        self.size = self.limits.pool or POOL_PER_REPLICA * self.replicas
        self.size = min(self.size, self.limits.max_pool or self.size)

    def is_full(self) -> bool:
        free = 0 if self.rate else max(self.size - self.running, 0)
        return self.waiting - free >= max(self.limits.queue, 1 if self.rate else 0)


class Lane:
    """One version of a node, with the workers that serve it."""

    def __init__(self, version: Version, pool: Pool) -> None:
        self.id = version.id
        self.version = version
        self.pool = pool
        self.input = compile_template(version.input)
        self.items = compile_template(version.for_each) if isinstance(version.for_each, str) else None
        self.lock = compile_template(version.lock)
        self.child = Plan(version.child) if version.child else None
        self.takes_value = "value" in version.reads
        self.reads = tuple(name for name in version.reads if name != "value")
        self.workers: list[Worker] = []
        self.stalled: deque[Step] = deque()
        """Steps whose turn came while no worker could take them."""
        self.suspects: deque[Step] = deque()
        """Steps that were on a worker when it died."""
        self.broken: str | None = None
        """Why its code cannot be loaded."""
        self.tally = Tally()


class Worker:
    """An actor, as the core sees it."""

    def __init__(self, worker_id: str, lane: Lane) -> None:
        self.id = worker_id
        self.lane = lane
        self.steps: dict[Step, None] = {}
        self.suspect: Step | None = None
        self.retiring = False
        self.heard = 0.0
        """When it last answered an order to stop, which shows that its event loop is turning."""
        self.is_stuck = False
        """Whether an attempt on it would not stop."""
        self.overdue: set[Step] = set()
        """The steps of such attempts that are inside a `once` call. They end with the call, or with the worker."""
        self.abandoned: list[tuple[Slot | None, str | None]] = []
        """The slots and locks of the other such attempts. They are free when the worker is gone."""


class Pools:
    def __init__(self) -> None:
        self.by_name: dict[str, Pool] = {}
        self.dirty: dict[Pool, None] = {}
        self.crowded: set[Pool] = set()
        self.unserved: set[Lane] = set()
        """Lanes that have steps and no worker."""
        self.throttled: dict[Pool, float] = {}
        self._locks: dict[str, deque[Step]] = {}
        self._batches = 0

    def pool(self, name: str, limits: Limits) -> Pool:
        if name not in self.by_name:
            self.by_name[name] = Pool(name, limits)
        return self.by_name[name]

    def request(self, step: Step, *, first: bool = False) -> None:
        pool = step.lane.pool
        if first:
            pool.queue.appendleft(step)
        else:
            pool.queue.append(step)
        pool.waiting += 1
        self.dirty[pool] = None
        if pool.waiting >= pool.limits.queue:
            self.crowded.add(pool)

    def withdraw(self, step: Step) -> None:
        """Take back a request. The step stays in its queue, and is passed over because of its state."""
        step.lane.pool.waiting -= 1

    def release(self, slot: Slot) -> None:
        slot.holders -= 1
        if not slot.holders:
            slot.pool.running -= 1
            if slot.pool.queue:
                self.dirty[slot.pool] = None

    def occupy(self, step: Step) -> None:
        """Give a slot to a step that a worker was already running when the scheduler started."""
        step.slot = Slot(step.lane.pool, 1)
        step.lane.pool.running += 1

    def full_pool(self) -> Pool | None:
        for pool in list(self.crowded):
            if pool.is_full():
                return pool
            if pool.waiting < pool.limits.queue:
                self.crowded.discard(pool)
        return None

    def next_opening(self) -> float:
        return min(self.throttled.values()) if self.throttled else math.inf

    def grants(self, now: float) -> Iterator[tuple[Step, Worker, int]]:
        """Yield each step that gets a slot, its worker, and the number of its batch, if any."""
        for pool in [pool for pool, at in self.throttled.items() if at <= now] if self.throttled else ():
            del self.throttled[pool]
            self.dirty[pool] = None
        while self.dirty:
            pool = next(iter(self.dirty))
            queue = pool.queue
            while queue and pool.running < pool.size:
                step = queue.popleft()
                if step.lane.pool is not pool:
                    continue
                if step.state is RESUMING and step.worker:
                    worker: Worker | None = step.worker
                elif step.state is not QUEUED:
                    continue
                elif pool.rate and (at := pool.rate.earliest(now)) > now:
                    queue.appendleft(step)
                    self.throttled[pool] = at
                    break
                elif (worker := self._place(step)) and pool.rate:
                    pool.rate.book(now)
                if worker is None:
                    continue
                pool.waiting -= 1
                pool.running += 1
                step.slot = slot = Slot(pool, 1)
                if step.lane.version.batch_size:
                    yield from self._batch(step, worker, slot)
                else:
                    yield step, worker, 0
            del self.dirty[pool]

    def _batch(self, first: Step, worker: Worker, slot: Slot) -> Iterator[tuple[Step, Worker, int]]:
        lane, queue = first.lane, slot.pool.queue
        slot.holders += 1  # until the batch is complete, even if its first steps fail at once
        self._batches = number = self._batches + 1
        yield first, worker, number
        room = 0 if first.deaths or first.lock else (lane.version.batch_size or 1) - 1
        others: list[Step] = []
        while room and queue and len(others) < 1000:
            step = queue.popleft()
            if step.state is not QUEUED or step.lane.pool is not slot.pool:
                continue
            if step.lane is not lane or step.deaths or step.lock:
                others.append(step)
                continue
            room -= 1
            slot.pool.waiting -= 1
            slot.holders += 1
            step.slot = slot
            yield step, worker, number
        queue.extendleft(reversed(others))
        self.release(slot)

    def _place(self, step: Step) -> Worker | None:
        """Choose the least loaded worker, or set the step aside until one can take it."""
        lane = step.lane
        workers = lane.workers
        if len(workers) == 1 and not step.deaths and workers[0].suspect is None:
            worker = workers[0]
        else:
            able = [worker for worker in workers if _can_take(worker, step)]
            if not able:
                (lane.suspects if step.deaths and workers else lane.stalled).append(step)
                if not workers:
                    self.unserved.add(lane)
                return None
            worker = min(able, key=lambda worker: len(worker.steps))
            if step.deaths > 1 and worker.steps:
                worker.suspect = step  # takes nothing new, so that this one can run alone
                lane.suspects.appendleft(step)
                return None
        if step.lock is not None:
            if step.lock in self._locks:
                self._locks[step.lock].append(step)
                return None
            self.hold(step.lock)
        if step.deaths:
            worker.suspect = step
        return worker

    def hold(self, name: str) -> None:
        self._locks.setdefault(name, deque())

    def unlock(self, name: str) -> None:
        self._put_back(self._locks.pop(name, deque()))

    def vacated(self, worker: Worker, step: Step) -> None:
        """A step left a worker that has a suspect: let the next suspect have its turn."""
        suspect = worker.suspect
        if suspect is step or (suspect is not None and suspect.worker is not worker and not worker.steps):
            worker.suspect = None
            self.reconsider(worker.lane)

    def reconsider(self, lane: Lane) -> None:
        """Give the steps that were set aside another turn, suspects first."""
        self.unserved.discard(lane)
        self._put_back(lane.stalled)
        self._put_back(lane.suspects)

    def _put_back(self, steps: deque[Step]) -> None:
        while steps:
            step = steps.pop()
            if step.state is QUEUED:
                step.lane.pool.queue.appendleft(step)
                self.dirty[step.lane.pool] = None


def _can_take(worker: Worker, step: Step) -> bool:
    """After one death a step runs apart from other suspects; after two, apart from everything."""
    if worker.suspect is None:
        return True
    return not step.deaths and worker.suspect.deaths < 2
