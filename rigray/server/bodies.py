"""Reads a request's body, within limits of size and time."""

import asyncio
import codecs
from typing import Any

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from rigray.events.model import MAX_DEPTH, is_too_deep
from rigray.server.replies import Refused
from rigray.spec.values import decode

MAX_BODY_BYTES = 16 * 2**20
BODY_PATIENCE_S = 60.0
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


async def read_body(request: web.BaseRequest, limit: int = MAX_BODY_BYTES) -> bytes:
    """Return the body. One that says it is too large is refused before any of it is read."""
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise Refused(415, "unsupported_media_type", "the body must not be compressed: leave out Content-Encoding")
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    try:
        body = request.content.read_nowait() if request.content.is_eof() else await _arriving(request, limit)
    except TimeoutError:
        raise Refused(408, "body_timeout", f"the body had not all arrived after {BODY_PATIENCE_S:g} s") from None
    except web.RequestPayloadError, HttpProcessingError, ConnectionError:
        raise Refused(400, "malformed", "the body is cut short, or its chunks are malformed") from None
    if len(body) > limit:
        raise _too_large(limit)
    return body


async def _arriving(request: web.BaseRequest, limit: int) -> bytes:
    if request.version == HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    body = bytearray()
    async with asyncio.timeout(BODY_PATIENCE_S):
        while len(body) <= limit and (chunk := await request.content.readany()):
            body += chunk
    return bytes(body)


def _too_large(limit: int) -> Refused:
    return Refused(413, "too_large", f"the body is larger than the {limit:,} bytes that this path takes")


async def read_json(request: web.BaseRequest) -> Any:
    """Return the body's data. A page on another origin cannot send this content type without asking first."""
    kind = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        message = f'send the header "Content-Type: application/json"; this request has {kind[:80] or "none"}'
        raise Refused(415, "unsupported_media_type", message)
    return parse_json(await read_body(request))


def parse_json(body: bytes) -> Any:
    """Decode JSON from outside."""
    try:
        if not is_too_deep(data := decode(body.removeprefix(codecs.BOM_UTF8))):
            return data
        problem = _TOO_DEEP
    except UnicodeError:
        problem = "it is not UTF-8"
    except RecursionError:
        problem = _TOO_DEEP
    except msgspec.DecodeError as error:
        problem = str(error).removeprefix("JSON is malformed: ") if body.strip() else "it is empty"
    raise Refused(400, "malformed", f"the body is not JSON: {problem}")
