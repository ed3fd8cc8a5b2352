"""Builds and sends the HTTP requests of `http` nodes and tools, and says what is known when one fails."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
from yarl import URL

from rigray.models.failures import retry_after_s
from rigray.observe import traceparent
from rigray.spec.expressions import Template
from rigray.spec.tool_schemas import expects_data
from rigray.spec.urls import UrlTemplate
from rigray.spec.values import as_text, decode, encode
from rigray.tools import faults
from rigray.tools.adapter import Setup
from rigray.tools.faults import Fault

MAX_REDIRECTS = 5
_MAX_CONNECT_S = 30.0
_MAX_ERROR_BYTES = 2**16
_MAX_HEADER_BYTES = 2**17
"""The 8 KiB that aiohttp allows is less than the security policies and cookies of some sites."""
_READING = ("GET", "HEAD")
_URL_CHARACTERS = "%/:?@!$&'()*+,;=[]"


@dataclass(frozen=True)
class Request:
    """A request that is ready to be sent."""

    method: str
    url: URL
    headers: dict[str, str]
    body: bytes | None

    def __str__(self) -> str:
        """Without the query or a password, which may be secret."""
        return f"{self.method} {self.url.origin()}{self.url.raw_path}"


class Endpoint:
    """An `http` node's or tool's request, compiled."""

    def __init__(
        self, settings: dict[str, Any], setup: Setup, *, effect: str, timeout_s: float, schema: dict[str, Any] | None
    ) -> None:
        self._settings = settings
        self._url = UrlTemplate(settings["url"])
        self._headers = Template(settings["headers"])
        self._params = Template(settings["params"])
        self._body = Template(settings["body"])
        self._effect = effect
        self._expects_data = expects_data(schema)
        # Giving up on the connection before the timeout proves that nothing was sent.
        self._timeout = aiohttp.ClientTimeout(connect=min(timeout_s * 0.8, _MAX_CONNECT_S), ceil_threshold=timeout_s)
        # A kept connection that the server has just closed would leave a once call's outcome unknown.
        self._session = setup.service(_fresh_connections if effect == "once" else _kept_connections)

    def request(self, render: Callable[[Template], Any], key: str, rest: dict[str, Any] | None = None) -> Request:
        """Fill in the templates. `rest` goes in the query or the body, unless the author wrote that part."""
        method, params, body = self._settings["method"], render(self._params), render(self._body)
        if not isinstance(params, dict | None):
            raise Fault("params has to give a dict of names and values", faults.BAD_ARGUMENTS)
        has_body = self._settings["body"] is not None
        if rest is not None and not has_body:
            if method not in (*_READING, "DELETE"):
                body, has_body = rest, True
            else:
                params = {**rest, **(params or {})}
        headers = {"content-type": "application/json"} if has_body else {}
        if self._effect != "none":
            headers["idempotency-key"] = key
        headers |= {name.lower(): as_text(part) for name, part in render(self._headers).items() if part is not None}
        try:
            for name, text in headers.items():
                if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
                    raise ValueError(f'the header "{name}" cannot hold a line break or a control character')
            url = _encoded(self._url.render(render), params or {})
            content = _content(body, headers.get("content-type", "")) if has_body else None
        except ValueError as error:
            raise Fault(str(error), faults.BAD_ARGUMENTS) from None
        return Request(method, url, headers, content)

    async def send(self, request: Request) -> Any:
        """Return the reply's body, or raise a `Fault`. Redirects are followed only within the request's origin."""
        first = request
        try:
            for _ in range(MAX_REDIRECTS + 1):
                outcome = await self._exchange(request)
                if not isinstance(outcome, Request):
                    return outcome
                request = outcome
            raise Fault(f"{first} was redirected more than {MAX_REDIRECTS} times", "http_redirect")
        except Fault as fault:
            if request.method != first.method:  # the server had accepted the first request
                fault.outcome = "unclear"
            raise

    async def _exchange(self, request: Request) -> Any:
        trace = traceparent.current()
        try:
            async with self._session.request(
                request.method,
                request.url,
                headers={"traceparent": trace, **request.headers} if trace else request.headers,
                data=request.body,
                timeout=self._timeout,
                allow_redirects=False,
                middlewares=[_never_resend] if self._effect == "once" else [],
            ) as reply:
                if 200 <= reply.status < 300 or reply.status in self._settings["ok_statuses"]:
                    return await self._body_of(request, reply)
                if reply.status in (301, 302, 303, 307, 308) and "location" in reply.headers:
                    return _redirected(request, reply)
                raise _rejection(request, reply, await _read(reply, _MAX_ERROR_BYTES))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            why = error.os_error if type(error) is aiohttp.ClientConnectorError else error
            why_text = "no connection in time" if isinstance(error, TimeoutError) else str(why)
            raise Fault(f"{request} was not sent: {why_text}", faults.UNAVAILABLE, "refused") from None
        except (aiohttp.InvalidURL, ValueError) as error:
            raise Fault(f"{request} cannot be sent: {type(error).__name__}", faults.BAD_ARGUMENTS) from None
        except (aiohttp.ClientError, ConnectionError) as error:
            message = f"{request} got no whole reply: {type(error).__name__}"
            raise Fault(message, faults.DISCONNECTED, "unclear") from None

    async def _body_of(self, request: Request, reply: aiohttp.ClientResponse) -> Any:
        limit = self._settings["max_response_bytes"]
        body = await _read(reply, limit)
        try:
            if len(body) > limit:
                raise ValueError(f"it is larger than max_response_bytes, which is {limit}")
            if not body:
                return None
            text = body.decode(reply.charset or "utf-8").removeprefix("\ufeff")
            return decode(text) if self._expects_data or _is_json(reply) else text
        except (ValueError, LookupError, RecursionError) as error:
            raise Fault(f"the reply to {request} cannot be read: {error}", faults.BAD_RESULT, "unclear") from None


def _open_session(setup: Setup, *, keep: bool) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, force_close=not keep)
    session = aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
    )
    setup.on_close(session.close)
    return session


def _kept_connections(setup: Setup) -> aiohttp.ClientSession:
    return _open_session(setup, keep=True)


def _fresh_connections(setup: Setup) -> aiohttp.ClientSession:
    return _open_session(setup, keep=False)


async def _never_resend(
    request: aiohttp.ClientRequest, send: Callable[[aiohttp.ClientRequest], Awaitable[aiohttp.ClientResponse]]
) -> aiohttp.ClientResponse:
    """On these errors aiohttp would send a PUT or a DELETE again by itself."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if isinstance(error, aiohttp.ClientConnectorError):
            raise
        raise aiohttp.ClientPayloadError from error


def _content(body: Any, content_type: str) -> bytes:
    """Write a body as what its header says that it is."""
    kind = content_type.partition(";")[0].strip().lower()
    is_form = kind == "application/x-www-form-urlencoded"
    if "json" in kind:
        return encode(body)
    if is_form and isinstance(body, dict):
        return _query(body).encode()
    if not is_form and isinstance(body, str):
        return body.encode()
    raise ValueError(f"a body of the type {kind} has to be {'a dict of names and values' if is_form else 'text'}")


def _query(fields: dict[str, Any]) -> str:
    pairs = [
        (name, as_text(one))
        for name, part in fields.items()
        for one in (part if isinstance(part, list) else [part])
        if one is not None
    ]
    return urlencode(pairs, quote_via=quote)


def _encoded(url: str, params: dict[str, Any]) -> URL:
    """Escape what is not yet escaped, and unescape nothing."""
    parts = urlsplit(url)
    query = "&".join(filter(None, [quote(parts.query, _URL_CHARACTERS), _query(params)]))
    origin = str(URL(f"{parts.scheme}://{parts.netloc}"))
    return URL(origin + quote(parts.path or "/", _URL_CHARACTERS) + (f"?{query}" if query else ""), encoded=True)


async def _read(reply: aiohttp.ClientResponse, limit: int) -> bytes:
    """Read a body, stopping just past the limit."""
    body = bytearray()
    while len(body) <= limit and (chunk := await reply.content.read(2**16)):
        body += chunk
    return bytes(body)


def _is_json(reply: aiohttp.ClientResponse) -> bool:
    return reply.content_type.endswith(("/json", "+json"))


def _redirected(request: Request, reply: aiohttp.ClientResponse) -> Request:
    # After a 302 or a 303 the server may have acted; the other statuses only say where to ask.
    may_have_acted = reply.status in (302, 303) and request.method not in _READING
    old, code = request.url, f"http_{reply.status}"
    outcome: faults.Outcome = "unclear" if may_have_acted else "failed"
    try:
        url = old.join(URL(reply.headers["location"]))
        origin = url.origin()
    except ValueError:
        raise Fault(f"{request} was redirected to something that is not a URL", code, outcome) from None
    is_upgrade = (old.scheme, old.port, url.scheme, url.port) == ("http", 80, "https", 443) and url.host == old.host
    if origin != old.origin() and not is_upgrade:
        raise Fault(f"{request} was redirected to {origin}, where it is not followed. Use that URL", code, outcome)
    if request.method in _READING or reply.status in (307, 308):
        return replace(request, url=url)
    if reply.status == 303:
        return Request("GET", url, {k: v for k, v in request.headers.items() if k != "content-type"}, None)
    raise Fault(f"{request} was redirected to {origin}{url.raw_path} by a {reply.status}", code, outcome)


def _rejection(request: Request, reply: aiohttp.ClientResponse, body: bytes) -> Fault:
    status, text = reply.status, body.decode(errors="replace").strip()
    try:
        data = decode(body)
    except ValueError, RecursionError:
        data = None
    return Fault(
        f"{request} answered {status}: {text}".removesuffix(": "),
        f"http_{status}",
        faults.outcome_of_status(status),
        data=data,
        retry_after_s=retry_after_s(reply.headers),
    )
