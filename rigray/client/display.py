"""Shows a deployment, a run and a rollout in a notebook, as HTML that needs no script."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from rigray.client.editing import revision_of
from rigray.client.pictures import live_svg, run_svg
from rigray.errors import Unavailable
from rigray.spec.units import show_duration
from rigray.spec.values import encode

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment
    from rigray.client.rollouts import Rollout
    from rigray.client.runs import Run

MAX_ROWS = 50
_MAX_TEXT = 200
_CELL = "text-align:left;padding:4px 10px;overflow-wrap:anywhere"


def _while_deployed[T](show: Callable[[T], str]) -> Callable[[T], str | None]:
    """None has a notebook fall back on `repr`."""

    @functools.wraps(show)
    def shown(handle: T) -> str | None:
        try:
            return f'<div class="tex2jax_ignore mathjax_ignore">{show(handle)}</div>'  # "$" is not mathematics
        except Unavailable:
            return None

    return shown


@_while_deployed
def deployment_html(app: Deployment) -> str:
    """Show the graph with its load, and a row for each version of each node."""
    status = app.status()
    rows = [
        (
            name,
            v.role,
            f"{v.weight:.0%}",
            f"{node.running}/{node.pool}",
            node.queued,
            v.steps,
            v.errors,
            show_duration(v.p50_s),
        )
        for name, node in status.nodes.items()
        for v in node.versions
    ]
    return (
        _line(status.name, f"revision {status.revision}, {status.active_runs} active runs")
        + live_svg(revision_of(app.connection)[1], status)
        + _table(("node", "version", "share", "pool", "queued", "steps", "errors", "p50"), rows)
    )


@_while_deployed
def run_html(run: Run) -> str:
    """Show a run's path over its graph, its result and its steps."""
    detail = run.detail()
    info = detail.run
    _, revision = revision_of(run.connection, info.revision)
    took = f" in {show_duration(info.ended - info.created)}" if info.ended else ""
    result = _line("error", _short(str(info.error))) if info.error else ""
    rows = [
        (
            step.key,
            step.status,
            len(step.attempts),
            show_duration(sum(attempt.elapsed_s for attempt in step.attempts)),
            _value(step.input),
            _short(step.error.message) if step.error else _value(step.output),
        )
        for step in detail.steps
        if step.status != "skipped"
    ]
    return (
        _line(f"run {info.id}", f"{info.status}{took}, on revision {info.revision}")
        + _line("input", _value(detail.input))
        + (_line("output", _value(detail.output)) if info.status == "succeeded" else result)
        + run_svg(revision, detail)
        + _table(("step", "status", "attempts", "time", "input", "output or error"), rows)
    )


@_while_deployed
def rollout_html(rollout: Rollout) -> str:
    """Show a canary or a shadow beside the stable version."""
    report = rollout.report()
    rows = [
        (
            name,
            side.steps,
            f"{side.errors / max(side.steps, 1):.1%}",
            show_duration(side.p50_s),
            show_duration(side.p99_s),
            f"{side.tokens:,.0f}",
            f"{side.cost:.3g}",
            "-" if side.score is None else f"{side.score:.2f}",
        )
        for name, side in (("stable", report.stable), (report.kind, report.candidate))
    ]
    agreement = None if report.agreement is None else f"{report.agreement:.1%}"
    notes = {"agreement": agreement, "last error": report.candidate.last_error, "verdict": report.verdict}
    return (
        _line(f"{report.kind} of {report.node}", f"{report.state}, at {report.weight:.0%}")
        + _table(("version", "steps", "errors", "p50", "p99", "tokens a step", "cost a step", "score"), rows)
        + "".join(_line(name, text) for name, text in notes.items() if text)
    )


def _short(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…"


def _value(data: object) -> str:
    return _short(encode(data).decode())


def _line(name: str, text: str) -> str:
    return f'<p style="margin:6px 0"><b>{escape(name)}</b>: {escape(text)}</p>'


def _row(tag: str, cells: Iterable[object]) -> str:
    return "<tr>" + "".join(f'<{tag} style="{_CELL}">{escape(str(cell))}</{tag}>' for cell in cells) + "</tr>"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    body = "".join(_row("td", row) for row in rows[:MAX_ROWS])
    rest = f"<p>and {len(rows) - MAX_ROWS:,} more</p>" if len(rows) > MAX_ROWS else ""
    return f"<table><thead>{_row('th', header)}</thead><tbody>{body}</tbody></table>{rest}"
