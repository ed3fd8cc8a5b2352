"""Names what went wrong with a request to a model, and says whether asking again can help."""

import contextlib
import email.utils
import re
import time
from collections.abc import Mapping
from typing import Any

from rigray.errors import StepError
from rigray.spec.values import as_text

OUT_OF_REACH = frozenset({"model_unavailable", "rate_limited", "empty_reply", "model_denied", "circuit_open"})
"""The codes after which a fallback model is asked."""

_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|maximum (context|model) len|(prompt|input) is too long"
    r"|input token count.*exceeds|input .*too large to process",
    re.I,
)


def unavailable(reason: str) -> StepError:
    """Make the error for a server that could not be reached, or broke off."""
    return StepError(reason, "model_unavailable", transient=True)


def from_status(status: int, body: Any, headers: Mapping[str, str]) -> StepError:
    """Make the error for an HTTP status, or for an error that came inside a reply."""
    said = _explanation(body)[:1000]
    message = f"the server answered {status}" + f": {said}" * bool(said)
    if status < 400:
        return StepError(f"{message}. Redirects are not followed: set base_url to the final address", "model_denied")
    if status != 429 and (status == 413 or _OVERFLOW.search(said)):
        remedy = "Shorten the text or, for a prompt, set context_strategy"
        return StepError(f"{message}. {remedy}", "context_overflow", final=True)
    if status in (401, 402, 403, 404) or "insufficient_quota" in said:
        remedy = "Check its model and base_url" if status == 404 else "Check its api_key and the account"
        return StepError(f"{message}. {remedy}", "model_denied", final=True)
    if status in (408, 409, 429) or (status >= 500 and status != 501):
        code = "rate_limited" if status == 429 else "model_unavailable"
        return StepError(message, code, transient=True, retry_after_s=retry_after_s(headers))
    return StepError(message, "request_refused", final=True)


def from_body(error: Any) -> StepError:
    """Make the error for an `error` field in a reply whose status was 200."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return from_status(int(code) if re.fullmatch(r"[45]\d\d", code) else 500, error, {})


def _explanation(body: Any, depth: int = 0) -> str:
    """Find the server's own words. Some servers also echo the request, which is left out."""
    if isinstance(body, list) and depth < 5:
        return "; ".join(_explanation(part, depth + 1) for part in body[:5])
    if not isinstance(body, dict) or depth >= 5:
        return " ".join(as_text(body)[:2000].split())
    words = next((body[key] for key in ("message", "msg", "error", "detail") if body.get(key)), None)
    names = [as_text(body[key]) for key in ("loc", "param", "code") if isinstance(body.get(key), str | list)]
    return _explanation(words, depth + 1) + f" ({', '.join(names)})" * bool(names)


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    """Read how long a server asks to be left alone."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", given := headers.get(name, "").strip()):
            return float(given) * unit
    with contextlib.suppress(ValueError, OverflowError):
        return max(email.utils.parsedate_to_datetime(given).timestamp() - time.time(), 0.0)
    return None
