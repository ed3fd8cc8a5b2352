"""How ended spans get to their exporter."""

import threading

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rigray.observe.batches import Batches
from tests.support import wait_until


def test_a_burst_of_spans_waits_for_a_slow_collector_and_the_last_few_go_unasked():
    is_back = threading.Event()

    class Slow(InMemorySpanExporter):
        def export(self, spans):
            is_back.wait()
            return super().export(spans)

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Batches(exporter := Slow()))
    tracer = provider.get_tracer("test")
    for _ in range(3000):
        tracer.start_span("step").end()
    is_back.set()
    wait_until(lambda: len(exporter.get_finished_spans()) == 3000)
    provider.shutdown()
