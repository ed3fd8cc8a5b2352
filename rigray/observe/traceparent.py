"""W3C `traceparent` headers, and the ids of a run's spans. Nothing here imports OpenTelemetry.

A span's id is a hash of what it stands for, so that actors agree on it without being told, even after a restart.
"""

import re
import sys

from rigray.spec.values import digest

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?")


def checked(header: object) -> str | None:
    """Return a header in its plain form. One that is malformed is ignored, as the standard says."""
    match = _TRACEPARENT.fullmatch(header.strip()) if isinstance(header, str) else None
    return f"00-{match[1]}-{match[2]}-{match[3]}" if match else None


def current() -> str | None:
    """Return the header of the span that is current here, if there is one."""
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_current_span is None or not (span := get_current_span().get_span_context()).is_valid:
        return None
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"


def trace_id(header: str | None, root: str) -> str:
    """Return the id of a root run's trace: its caller's, or else one of its own."""
    return header[3:35] if header else digest(root.encode(), 32)


def span_id(*name: str | int) -> int:
    """Return the id of a run's span, given its id, or of an attempt's, given its run, step and number."""
    return int(digest(list(name), 16), 16) or 1
