"""Writes the spans of runs and attempts as their records are committed, and notes which trace each run is part of."""

from __future__ import annotations

import asyncio
import functools
from typing import TYPE_CHECKING, Any

from rigray.core.board import Commands
from rigray.core.engine import FINISHED
from rigray.core.records import Attempted, Reopened, Requeued, Undo
from rigray.core.state import CODE, Run
from rigray.observe import export, traceparent
from rigray.runtime.extension import Extension
from rigray.spec.revision import Revision

if TYPE_CHECKING:
    from opentelemetry.context import Context

    from rigray.observe.spans import RunTrace
    from rigray.runtime.scheduler import Scheduler


def header_of(run: Run) -> str | None:
    """Return the `traceparent` for what a run sends out."""
    if (provider := export.provider()) is None:
        return run.header.trace
    from rigray.observe.spans import RunTrace

    return RunTrace(provider, run.header.trace, run.header.root or run.id).header(run.id)


class Tracing(Extension):
    """It keeps nothing between ticks, so a run's trace goes on after a restart."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        export.set_up()
        self._flushing: asyncio.Task[None] | None = None
        self._ended: list[tuple[Run, list[Attempted]]] = []
        self._provider: Any = None

    def serving(self, revision: Revision) -> None:
        self._flushing = self._flushing or self._scheduler.spawn(_flush_when_cancelled())

    def before_commit(self, commands: Commands) -> None:
        self._provider = provider = export.provider()
        for run in commands.accepted:
            if (provider or run.header.trace) and run.header.root is None:
                row = [run.header.number, traceparent.trace_id(run.header.trace, run.id)]
                self._journal.defer("INSERT INTO traces VALUES (?, ?) ON CONFLICT DO NOTHING", row)
        if provider:
            self._ended = [(run, self._attempts(run)) for run in commands.touched if not run.rehearsal]

    def _attempts(self, run: Run) -> list[Attempted]:
        """Return the attempts that have just ended, with those that were set aside to wait for a person."""
        now, ended = self._engine.now, {(r.step, r.attempt): r for r in run.log if type(r) is Attempted}
        for record in run.log:
            step = run.steps.get(record.step) if type(record) is Requeued and record.blocked else None
            if step and isinstance(record, Requeued) and CODE not in (step.calls or ()):
                elapsed_us = int((now - (step.started or now)) * 1e6)
                suspended = Attempted(step.key, record.version, record.attempt - 1, now, 0, elapsed_us, b"")
                ended.setdefault((step.key, suspended.attempt), suspended)
        return list(ended.values())

    def committed(self, commands: Commands) -> None:
        if self._provider is None:
            return
        from rigray.observe.spans import RunTrace

        trace_of = functools.cache(functools.partial(RunTrace, self._provider))
        ended, self._ended = self._ended, []
        numbers = {(run.id, attempt.step): attempt.attempt for run, attempts in ended for attempt in attempts}
        for run, attempts in ended:
            if attempts and (trace := trace_of(run.header.trace, run.header.root or run.id)).is_sampled:
                for attempt in attempts:
                    caller = attempt.step.rpartition("/")[0]
                    self._write_attempt(trace, run, attempt, self._under(trace, run.id, caller, numbers))
        for run in [run for run in commands.statuses if run.status in FINISHED]:
            if (trace := trace_of(run.header.trace, run.header.root or run.id)).is_sampled:
                link = run.header.parent
                self._write_run(trace, run, self._under(trace, link[0], link[1], numbers) if link else trace.caller)

    def _under(self, trace: RunTrace, run_id: str, key: str, numbers: dict[tuple[str, str], int]) -> Context:
        """Return the context of a step's latest attempt or, if there is no such step, of its run."""
        run = self._engine.runs.get(run_id)
        step = run.steps.get(key) if run else None
        number = numbers.get((run_id, key), step.attempt if step else 0)
        return trace.under(run_id, key, number) if number else trace.under(run_id)

    def _common(self, run: Run) -> dict[str, Any]:
        return {"rigray.deployment": self._scheduler.name, "rigray.run.id": run.id, "rigray.revision": run.revision}

    def _write_attempt(self, trace: RunTrace, run: Run, attempt: Attempted, parent: Context) -> None:
        version = self._engine.catalog.lanes[attempt.version].version
        attributes = self._common(run) | {
            "rigray.node": version.node,
            "rigray.node.type": version.type,
            "rigray.version": version.id,
            "rigray.step": attempt.step,
            "rigray.attempt": attempt.attempt,
            "rigray.queued_s": attempt.queued_us / 1e6,
        }
        if version.type == "agent":
            attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": version.node}
        period = (attempt.ended - attempt.elapsed_us / 1e6, attempt.ended)
        name = (run.id, attempt.step, attempt.attempt)
        trace.write(f"step {version.node}", name, parent, period, attributes, attempt.failure)

    def _write_run(self, trace: RunTrace, run: Run, parent: Context) -> None:
        header, now = run.header, self._engine.now
        title = self._engine.catalog.lanes[header.scope].version.node if header.scope else self._scheduler.name
        attributes = self._common(run) | {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": title,
            "rigray.run.status": run.status,
        }
        name: tuple[str | int, ...] = (run.id,)
        started = header.created
        records = self._journal.records(header) if run.may_park else []
        if again := [record for record in records if isinstance(record, Reopened | Undo)]:
            # It has ended before, and a span can be written only once.
            started = next((record.time for record in again[::-1] if isinstance(record, Reopened)), started)
            name, parent, title = (run.id, len(records)), trace.under(run.id), f"{title} again"
        trace.write(f"run {title}", name, parent, (started, now), attributes, run.ending)


async def _flush_when_cancelled() -> None:
    try:
        await asyncio.Event().wait()
    finally:
        export.flush()
