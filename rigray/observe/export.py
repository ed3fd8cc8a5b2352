"""Finds this process's tracer provider, or sets one up as the standard `OTEL_*` variables say."""

import functools
import logging
import os
import sys
import threading
from typing import Any

from rigray.spec.extras import install_command

log = logging.getLogger("rigray")
_FLUSH_PATIENCE_S = 2.0
_OTLP = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
_setting_up = threading.Lock()


def provider() -> Any:
    """Return the SDK's provider if this process has one. This imports nothing."""
    if "opentelemetry.sdk.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    found = trace.get_tracer_provider()
    return found if hasattr(found, "sampler") else None


def set_up() -> None:
    """Start exporting, if the variables ask for it and the program has no provider of its own."""
    if names := _exporter_names():
        with _setting_up:
            if provider() is None:
                _start(names)


def _exporter_names() -> tuple[str, ...]:
    get = os.environ.get
    if get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return ()
    has_endpoint = get("OTEL_EXPORTER_OTLP_ENDPOINT") or get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    given = get("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "")
    protocol = get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or get("OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    names = [name for part in given.lower().split(",") if (name := part.strip()) not in ("", "none")]
    return tuple(_OTLP.get(protocol, f"otlp over {protocol}") if name == "otlp" else name for name in names)


@functools.cache
def _start(names: tuple[str, ...]) -> None:
    """A deployment goes on without traces, rather than not at all."""
    from importlib.metadata import entry_points

    known = entry_points(group="opentelemetry_traces_exporter")
    if missing := [name for name in names if name not in known.names]:
        log.warning('no traces are exported: there is no exporter "%s". Run: %s', missing[0], install_command("otel"))
        return
    try:
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider

        from rigray.observe.batches import Batches

        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "rigray"}))
        ours = TracerProvider(resource=resource)
        for name in names:
            ours.add_span_processor(Batches(known[name].load()()))
        trace.set_tracer_provider(ours)
    except Exception as error:
        log.warning("no traces are exported: check the OTEL_* variables. %s: %s", type(error).__name__, error)


def flush() -> None:
    """Send the spans that are waiting, but do not wait long for a collector that is down."""
    if (found := provider()) is not None:
        thread = threading.Thread(target=found.force_flush, daemon=True)
        thread.start()
        thread.join(_FLUSH_PATIENCE_S)
