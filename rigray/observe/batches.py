"""Sends spans soon after they end, without a timer that wakes an idle process."""

import os
import threading
import time

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

_DELAY_S = 0.5
"""The SDK's five seconds of spans would be lost with a process that is killed."""
_A_DAY_MS = 86_400_000
MAX_WAITING_SPANS = 65_536
"""One commit can end more steps than the SDK's 2,048."""


class Batches(BatchSpanProcessor):
    """The `OTEL_BSP_*` variables still apply."""

    def __init__(self, exporter: SpanExporter) -> None:
        is_timed = bool(os.environ.get("OTEL_BSP_SCHEDULE_DELAY"))
        super().__init__(
            exporter,
            max_queue_size=None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else MAX_WAITING_SPANS,
            schedule_delay_millis=None if is_timed else _A_DAY_MS,
        )
        self._ended = threading.Event()
        if not is_timed:
            threading.Thread(target=self._send_soon, name="rigray-spans", daemon=True).start()

    def on_end(self, span: ReadableSpan) -> None:
        super().on_end(span)
        if not self._ended.is_set():
            self._ended.set()

    def _send_soon(self) -> None:
        while self._ended.wait():
            time.sleep(_DELAY_S)
            self._ended.clear()
            self.force_flush()
