"""Makes spans. It is imported only in a process that has a tracer provider.

The scheduler writes the spans of runs and attempts, since it sees them end even when an actor dies. A worker stands
in for its attempt's span, so that calls and the node's own spans nest under it. No span holds a value or a message.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode, TraceFlags

from rigray.errors import Failure
from rigray.observe import traceparent
from rigray.spec.messages import MODEL, TOOL, Usage, Work

Attributes = dict[str, Any]


class _GivenIds(threading.local):
    """An id generator for the SDK, which hands out the ids that it has just been given."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id

    def is_trace_id_random(self) -> bool:
        return False


_ids = _GivenIds()


@functools.cache
def _tracer(provider: Any, name: str) -> Any:
    """Asking the SDK for a tracer costs half as much as a span."""
    return provider.get_tracer(name)


def _under(trace_id: int, span_id: int, flags: int) -> Context:
    parent = SpanContext(trace_id, span_id, is_remote=True, trace_flags=TraceFlags(flags))
    return trace.set_span_in_context(NonRecordingSpan(parent), Context())


def _present(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def fail(span: Span, code: str) -> None:
    """Mark a span as failed, with the error's code and not its message."""
    span.set_attribute("error.type", code)
    span.set_status(StatusCode.ERROR, code)


class RunTrace:
    """A root run's place in its trace. Every process comes to the same ids, and to the same sampling decision."""

    def __init__(self, provider: Any, header: str | None, root: str) -> None:
        self._provider = provider
        self._id = int(traceparent.trace_id(header, root), 16)
        self.caller = _under(self._id, int(header[36:52], 16), int(header[53:], 16)) if header else Context()
        self.is_sampled: bool = provider.sampler.should_sample(self.caller, self._id, "run").decision.is_sampled()

    def under(self, *name: str | int) -> Context:
        """Return the context in which the span with this name is current."""
        return _under(self._id, traceparent.span_id(*name), int(self.is_sampled))

    def header(self, *name: str | int) -> str:
        """Return the `traceparent` of the span with this name."""
        return f"00-{self._id:032x}-{traceparent.span_id(*name):016x}-{self.is_sampled:02x}"

    def write(
        self,
        title: str,
        name: tuple[str | int, ...],
        parent: Context,
        period: tuple[float, float],
        attributes: Attributes,
        failure: Failure | None,
    ) -> None:
        """Export a span that has ended."""
        tracer = _tracer(self._provider, "rigray.scheduler")
        tracer.id_generator = _ids
        _ids.trace_id, _ids.span_id = self._id, traceparent.span_id(*name)
        span = tracer.start_span(title, parent, attributes=_present(attributes), start_time=int(period[0] * 1e9))
        if failure:
            fail(span, failure.code)
        span.end(int(period[1] * 1e9))


def enter_attempt(provider: Any, work: Work) -> None:
    """Make an attempt's span current for the rest of this task. A shadow's copy is not traced."""
    run = RunTrace(provider, work.trace, work.root or work.run)
    run.is_sampled &= not work.rehearsal
    context.attach(run.under(work.run, work.step, work.attempt))


@contextlib.contextmanager
def call(provider: Any, kind: str, target: str, settings: Mapping[str, Any], attributes: Attributes) -> Iterator[Span]:
    """Have a call's span be current during the block. `settings` are those of its model."""
    title, span_kind = f"{kind} {target}", SpanKind.INTERNAL
    if kind == MODEL:
        model = settings.get("model", target)
        title, span_kind = f"chat {model}", SpanKind.CLIENT
        attributes |= {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": model}
    elif kind == TOOL:
        title = f"execute_tool {target}"
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": target}
    elif kind == "deployment":
        span_kind = SpanKind.CLIENT
    with _tracer(provider, "rigray").start_as_current_span(
        title, kind=span_kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        yield span


def account(span: Span, kind: str, usage: Usage | None, detail: Any) -> None:
    """Put what a call used on its span."""
    if usage:
        counts = {"gen_ai.usage.input_tokens": usage.input_tokens, "gen_ai.usage.output_tokens": usage.output_tokens}
        span.set_attributes(_present({**counts, "rigray.tokens": usage.tokens, "rigray.cost": usage.cost}))
    if kind == MODEL and isinstance(detail, dict):
        answered = {"gen_ai.response.model": detail.get("model"), "rigray.requests": detail.get("requests")}
        span.set_attributes(_present(answered))
    elif kind == MODEL:  # only a chat has a detail
        span.update_name("embeddings")
        span.set_attribute("gen_ai.operation.name", "embeddings")
