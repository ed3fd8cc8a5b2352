"""Writes answers as JSON, and gives each of rigray's errors its HTTP status."""

from collections.abc import Mapping
from typing import Any

import msgspec
from aiohttp import web

from rigray import errors
from rigray.spec.values import encode

RETRY_AFTER_S = 1
HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_JSON_HEADERS = {**HEADERS, "Content-Type": "application/json"}
_STATUS_OF_ERROR: dict[type[errors.RigrayError], int] = {
    errors.NotFound: 404,
    errors.BadInput: 422,
    errors.DeployFailed: 422,
    errors.Conflict: 409,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
    errors.StoreError: 503,
}
_HEADERS_OF_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": str(RETRY_AFTER_S)},
}


class Cause(msgspec.Struct):
    """Why a request was refused. `code` is stable; the message may be reworded."""

    code: str
    message: str


INTERNAL_ERROR = Cause("internal_error", "the server failed; its log says why")


class Refusal(msgspec.Struct):
    """The body of every refusal."""

    error: Cause


class Refused(errors.BadInput):
    """A request is wrong in a way that only HTTP has."""

    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers


def reply(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    """Answer with JSON."""
    all_headers = {**_JSON_HEADERS, **_HEADERS_OF_STATUS.get(status, {}), **(headers or {})}
    return web.Response(body=encode(data), status=status, headers=all_headers)


def cause(error: errors.RigrayError) -> Cause:
    """Describe an error, whose message may quote bytes from a header or a path that are not text."""
    return Cause(error.code, str(error).encode(errors="backslashreplace").decode())


def refuse(error: errors.RigrayError) -> web.Response:
    """Answer with an error."""
    if isinstance(error, Refused):
        return reply(Refusal(cause(error)), error.status, error.headers)
    status = next((status for kind, status in _STATUS_OF_ERROR.items() if isinstance(error, kind)), 409)
    return reply(Refusal(cause(error)), status)
