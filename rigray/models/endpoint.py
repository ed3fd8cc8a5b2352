"""Sends requests to one OpenAI-compatible server, through the `openai` package, and reads JSON or events back."""

import asyncio
import contextlib
import ssl
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import httpx2
import msgspec
import openai

from rigray.errors import StepError
from rigray.models import failures
from rigray.models.structured import NOT_JSON, parse_json
from rigray.spec.values import MAX_VALUE_BYTES, decode, encode

_OPENAI = "https://api.openai.com/v1"
_TIMEOUT = httpx2.Timeout(None, connect=10.0)  # the whole of a request is bounded by the node's or model's timeout
_LIMITS = httpx2.Limits(max_connections=0, keepalive_expiry=4.0)  # no bound but the pool; most servers hang up at 5 s
_MAX_ERROR_BYTES = 2**20
_LINGER_S = 0.1
_HEADERS = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "rigray"}


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, Any]:
        """Leave out what the package takes from the environment, which may be meant for another server."""
        return _HEADERS


class Endpoint:
    """A pool of connections to the server that a model's settings name, and to no other."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        url, key = urlsplit(settings["base_url"] or _OPENAI), (settings["api_key"] or "").strip()
        headers = {"authorization": f"Bearer {key}"} if key else {}
        headers |= {name.lower(): value.strip() for name, value in settings["headers"].items()}
        for name, value in headers.items():
            if not ((name + value).isascii() and (name + value).isprintable()):
                what = "api_key" if name == "authorization" else f"header {name!r}"
                raise StepError(f"its {what} has characters that cannot be sent", "model_denied", final=True)
        self._host = url.netloc.rpartition("@")[2]
        self._base = url._replace(path=url.path.rstrip("/"), query="", fragment="").geturl()
        self._query = f"?{url.query}" if url.query else ""
        self._options: Any = {"headers": {"authorization": openai.omit, **headers}}
        # Reading the trusted certificates is most of what a client costs to build.
        uses_tls = url.scheme == "https" or settings["proxy"]
        self._client = _Client(
            api_key="unused",
            base_url=self._base,
            max_retries=0,
            timeout=_TIMEOUT,
            http_client=openai.DefaultAioHttpClient(
                follow_redirects=False,
                trust_env=False,
                proxy=settings["proxy"],
                verify=httpx2.create_ssl_context() if uses_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                event_hooks={"response": [_check_status]},
                limits=_LIMITS,
            ),
        )

    async def post(self, path: str, body: dict[str, Any], take: Callable[[Any], None]) -> bool:
        """Hand `take` the reply's JSON, or that of each of its events. Return whether its end was seen."""
        url = self._base + path + self._query  # joining them is a tenth of the package's work for a request
        try:
            response = await self._client.post(
                url, cast_to=httpx2.Response, content=encode(body), options=self._options, stream=True
            )
            try:
                is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
                return await (_read_events if is_stream else _read_json)(response, take)
            finally:
                await response.aclose()  # which, before the reply's end, closes the connection
        except (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, TimeoutError) as error:
            cause = error.__cause__ or error
            raise failures.unavailable(f"no reply from {self._host}: {str(cause) or type(cause).__name__}") from None

    async def close(self) -> None:
        """Close its connections."""
        await self._client.close()


async def _check_status(response: httpx2.Response) -> None:
    """Name an error before the package does, which would read a body of any size."""
    if not response.is_success:
        text = (await _read(response, _MAX_ERROR_BYTES)).decode(errors="replace")
        body = text if (data := parse_json(text)) is NOT_JSON else data
        raise failures.from_status(response.status_code, body, response.headers)


async def _read(response: httpx2.Response, limit: int) -> bytearray:
    """Read a body, stopping just past the limit."""
    body = bytearray()
    async for part in response.aiter_bytes():
        body += part
        if len(body) > limit:
            break
    return body


async def _read_json(response: httpx2.Response, take: Callable[[Any], None]) -> bool:
    _check_size(len(body := await _read(response, MAX_VALUE_BYTES)))
    take(_decode(body))
    return True


async def _read_events(response: httpx2.Response, take: Callable[[Any], None]) -> bool:
    size, events = 0, aiter(httpx2.EventSource(response, max_event_size=MAX_VALUE_BYTES))
    async for event in events:
        if (data := event.data.strip()) == "[DONE]":
            # The body's end comes a moment later. Leaving before it would cost the next request a new connection.
            with contextlib.suppress(TimeoutError, httpx2.HTTPError, aiohttp.ClientError):
                async with asyncio.timeout(_LINGER_S):
                    await anext(events, None)
            return True
        _check_size(size := size + len(data))
        if event.event == "error":
            raise failures.from_body(data)
        if data and event.event != "ping":
            take(_decode(data.encode()))
    return False


def _check_size(size: int) -> None:
    if size > MAX_VALUE_BYTES:
        message = f"the reply is over {MAX_VALUE_BYTES // 2**20} MiB. Set max_tokens"
        raise StepError(message, "reply_too_large", final=True)


def _decode(data: bytes | bytearray) -> Any:
    try:
        return decode(data)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        raise failures.unavailable(f"the reply is not JSON: {data[:200].decode(errors='replace')!r}") from None
