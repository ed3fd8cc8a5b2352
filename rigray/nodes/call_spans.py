"""Gives each call that a step really makes a span, in a process that exports traces."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from rigray.nodes.failures import describe
from rigray.observe import spans
from rigray.spec.messages import MODEL, STOPPED

if TYPE_CHECKING:
    from rigray.nodes.context import CallNotes, Context

Perform = Callable[["CallNotes"], Awaitable[Any]]


def traced(provider: Any, ctx: Context, kind: str, target: str, perform: Perform) -> Perform:
    """Return `perform`, inside a span."""
    settings = ctx.setup.uses.get("models", {}).get(target, {}) if kind == MODEL else {}
    attributes = {"rigray.run.id": ctx.run_id, "rigray.node": ctx.node, "rigray.version": ctx.setup.version.id}

    async def in_span(notes: CallNotes) -> Any:
        with spans.call(provider, kind, target, settings, attributes) as span:
            try:
                return await perform(notes)
            except BaseException as error:
                spans.fail(span, (STOPPED if isinstance(error, asyncio.CancelledError) else describe(error)).code)
                raise
            finally:
                spans.account(span, kind, notes.usage, notes.detail)

    return in_span
