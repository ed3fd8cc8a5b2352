"""The part of a `Deployment` that gives its run history as flat records, such as `pandas.DataFrame` takes."""

import datetime
from collections.abc import Iterator, Sequence
from typing import Any

from rigray.client.connection import Connection
from rigray.errors import Failure
from rigray.journal.history import RunDetail, StepInfo
from rigray.journal.search import RunPage

_PAGE = 100


class Tables:
    """Reads runs a page at a time, so that the scheduler goes on working."""

    _connection: Connection

    def run_records(self, status: str | None = None, *, limit: int | None = 1000) -> list[dict[str, Any]]:
        """Return a dict for each of the latest runs, newest first. A `limit` of None takes them all."""
        return [
            {
                "run_id": (run := detail.run).id,
                "status": run.status,
                "revision": run.revision,
                "session": run.session,
                "idempotency_key": run.idempotency_key,
                "created": _time(run.created),
                "elapsed_s": None if run.ended is None else run.ended - run.created,
                "input": detail.input,
                "output": detail.output,
                "failed_node": run.error.node if run.error else None,
                **_error(run.error),
                **_usage(detail.steps),
            }
            for detail in self._details(status, limit)
        ]

    def step_records(self, status: str | None = None, *, limit: int | None = 1000) -> list[dict[str, Any]]:
        """Return a dict for each step that those runs did not skip. `status` and `limit` are about the runs."""
        return [
            {
                "run_id": detail.run.id,
                "revision": detail.run.revision,
                "step": step.key,
                "node": step.node,
                "version": step.version,
                "status": step.status,
                "attempts": len(step.attempts),
                "started": _time(step.attempts[0].started) if step.attempts else None,
                "queued_s": sum(attempt.queued_s for attempt in step.attempts),
                "elapsed_s": sum(attempt.elapsed_s for attempt in step.attempts),
                "input": step.input,
                "output": step.output,
                **_error(step.error),
                **_usage([step]),
            }
            for detail in self._details(status, limit)
            for step in detail.steps
            if step.status != "skipped"
        ]

    def _details(self, status: str | None, limit: int | None) -> Iterator[RunDetail]:
        cursor, count = None, 0
        while (size := _PAGE if limit is None else min(_PAGE, limit - count)) > 0:
            page = self._connection.request(
                "search_runs", RunPage, text="", status=status, root=None, limit=size, cursor=cursor
            )
            yield from (self._connection.request("run_detail", RunDetail, run_id=run.id) for run in page.runs)
            cursor, count = page.cursor, count + len(page.runs)
            if cursor is None:
                return


def _time(seconds: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


def _error(failure: Failure | None) -> dict[str, str | None]:
    return {"error_code": failure.code if failure else None, "error": failure.message if failure else None}


def _usage(steps: Sequence[StepInfo]) -> dict[str, float]:
    usages = [call.usage for step in steps for call in step.calls if call.usage]
    return {"tokens": sum(usage.tokens for usage in usages), "cost": sum((usage.cost for usage in usages), 0.0)}
