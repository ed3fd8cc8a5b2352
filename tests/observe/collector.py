"""Receives real OTLP over HTTP, and runs programs that export to it."""

import http.server
import os
import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import ROOT


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    failed: bool
    start: int
    end: int


class Collector(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bodies = []

    def run(self, program, *arguments, **variables):
        """Run a function of tests.observe.programs in a process of its own, since a process has one provider."""
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}", **variables}
        code = f"import sys; from tests.observe import programs; programs.{program}(*sys.argv[1:])"
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
        done = subprocess.run(
            [sys.executable, "-c", code, *arguments], env=environment, capture_output=True, text=True, timeout=150
        )
        assert done.returncode == 0, done.stderr
        return done

    @property
    def spans(self):
        requests = map(ExportTraceServiceRequest.FromString, self.bodies)
        sent = [s for r in requests for resource in r.resource_spans for c in resource.scope_spans for s in c.spans]
        return [
            Span(
                s.name,
                s.trace_id.hex(),
                s.span_id.hex(),
                s.parent_span_id.hex(),
                {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in s.attributes},
                s.status.code == s.status.STATUS_CODE_ERROR,
                s.start_time_unix_nano,
                s.end_time_unix_nano,
            )
            for s in sent
        ]

    def paths(self):
        """Name each span by its ancestors and itself. A parent that never came is shown by its id."""
        spans = {span.id: span for span in self.spans}
        assert len(spans) == len(self.spans), "a span's id was used twice"

        def path(id):
            if id not in spans:
                return [id] if id else []
            return [*path(spans[id].parent), spans[id].name]

        return sorted(" > ".join(path(id)) for id in spans)

    def one(self, name):
        [span] = [span for span in self.spans if span.name == name]
        return span


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
