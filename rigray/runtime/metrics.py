"""Counts runs and calls, and reads the core's own counts when metrics are asked for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rigray.core.board import Commands
from rigray.core.engine import FINISHED
from rigray.core.pools import Pool
from rigray.core.statistics import Tally
from rigray.journal.audit import OK, AuditEntry
from rigray.observe.metrics import Sample, histogram
from rigray.runtime import status
from rigray.runtime.alerts import Alerts
from rigray.runtime.extension import Extension
from rigray.spec.messages import MODEL, REFUSAL, TOOL
from rigray.spec.revision import Revision

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

_LABELS = {
    "calls": ("node", "version", "kind", "target", "outcome"),
    "tokens": ("node", "version", "kind", "target"),
    "cost": ("node", "version", "kind", "target"),
    "refusals": ("node",),
}


class Metrics(Extension):
    """Counters begin at zero when the scheduler starts, which Prometheus allows for."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._runs = Counter(dict.fromkeys(FINISHED, 0))
        self._run_times = Tally()
        self._counters: defaultdict[tuple[str, ...], float] = defaultdict(float)
        """By the metric's name, followed by its labels."""
        self._call_times: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)

    def serving(self, revision: Revision) -> None:
        """Prometheus sees no increase in a series that first appears at 1, so those that are known start at 0."""
        for version in revision.versions.values():
            self._counters["refusals", version.node] += 0
            for kind in (MODEL, TOOL):
                for name, settings in version.uses.get(f"{kind}s", {}).items():
                    labels = (version.node, version.id, kind, settings.get("entry", name))
                    self._call_times.setdefault(labels[2:], Tally())
                    keys = [("calls", *labels, "ok"), ("calls", *labels, "error")]
                    for key in keys + [("tokens", *labels), ("cost", *labels)] * (kind == MODEL):
                        self._counters[key] += 0

    def count(self, entry: AuditEntry) -> None:
        """Count an entry of the audit trail."""
        if entry.node is None or entry.version is None:
            return
        if entry.kind == REFUSAL:  # whose target a model may have made up
            self._counters["refusals", entry.node] += 1
            return
        labels = (entry.node, entry.version, entry.kind, entry.target)
        self._counters["calls", *labels, "ok" if entry.outcome == OK else "error"] += 1
        self._call_times[entry.kind, entry.target].add(entry.time, entry.elapsed_s, 0.0)
        if entry.tokens or entry.cost:
            self._counters["tokens", *labels] += entry.tokens
            self._counters["cost", *labels] += entry.cost

    def committed(self, commands: Commands) -> None:
        now = self._engine.now
        for run in commands.statuses:
            if run.status in FINISHED and run.header.parent is None:
                self._runs[run.status] += 1
                self._run_times.add(now, now - run.header.created, 0.0)

    def on_metrics(self) -> list[Sample]:
        return [*self._of_deployment(), *self._of_nodes(), *self._of_calls()]

    def _of_deployment(self) -> Iterator[Sample]:
        query = self._journal.database.query
        yield Sample("revision", {}, self._engine.catalog.number)
        yield from (Sample("runs", {"status": name}, count) for name, count in self._runs.items())
        yield from histogram("run_duration_seconds", {}, self._run_times)
        yield Sample("runs_active", {}, len(self._engine.runs))
        yield Sample("runs_held", {}, len(self._scheduler.callers.held))
        yield Sample("questions_pending", {}, query("SELECT count(*) FROM questions")[0][0])
        yield Sample("dead_letters", {}, query("SELECT count(*) FROM dead_letters WHERE held = 0")[0][0])
        yield from (Sample("alerts", {"kind": kind}, n) for kind, n in Alerts.of(self._scheduler).counts.items())

    def _of_nodes(self) -> Iterator[Sample]:
        pools: dict[str, Pool] = {}
        for lane, role, weight in status.lanes_in_use(self._scheduler):
            node, tally = lane.version.node, lane.tally
            pools.setdefault(node, lane.pool)
            labels = {"node": node, "version": lane.id}
            yield Sample("version_weight", {**labels, "role": role}, weight)
            yield Sample("actors", labels, len(lane.workers))
            yield Sample("steps", labels, tally.steps)
            yield Sample("step_errors", labels, tally.errors)
            yield from histogram("step_duration_seconds", labels, tally)
            yield Sample("queue_wait_seconds", labels, tally.steps, "_count")
            yield Sample("queue_wait_seconds", labels, tally.queued_s, "_sum")
        for node, pool in pools.items():
            yield Sample("queue_depth", {"node": node}, pool.waiting)
            yield Sample("pool_size", {"node": node}, pool.size)
            yield Sample("pool_used", {"node": node}, pool.running)

    def _of_calls(self) -> Iterator[Sample]:
        for (metric, *labels), value in self._counters.items():
            yield Sample(metric, dict(zip(_LABELS[metric], labels, strict=True)), value)
        for (kind, target), tally in self._call_times.items():
            yield from histogram("call_duration_seconds", {"kind": kind, "target": target}, tally)
