"""Declares routes. A function's signature gives its checked parameters, its OpenAPI entry and its name on the stream.

    @route("GET", "/v1/runs/{run_id}")
    async def run(call: Call, run_id: Name) -> RunInfo:
        \"""Say how a run stands.\"""

Parameters that are not in the path come from the query of a GET or DELETE, and otherwise from a JSON body.
A function returns data, which is sent as JSON, or an aiohttp response.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import re
import typing
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import unquote

import msgspec
from aiohttp import web

from rigray.client.submitting import submission
from rigray.errors import BadInput, Unavailable, suggest
from rigray.server.bodies import read_json
from rigray.server.replies import Refused
from rigray.spec.messages import Submit
from rigray.spec.values import Unstorable, encode, within_limit

if TYPE_CHECKING:
    from rigray.server.main import Server

PATIENCE_S = 30.0
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]
Note = Annotated[str, msgspec.Meta(max_length=2000, pattern=r"^[^\x00]*$")]
Limit = Annotated[int, msgspec.Meta(ge=0, le=1000)]
Ordinal = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]


@dataclass(slots=True)
class Call:
    """What a route is given."""

    server: Server
    request: web.BaseRequest

    def signed(self, name: str) -> str:
        """Say who is calling: what the server has checked, and then the name that it cannot check."""
        known = f"{self.server.access.credential(self.request)}@{self.request.remote}"
        return f"{known} (says {encode(name).decode()})" if name else known

    def submission(self, data: Any, **keys: str | None) -> Submit:
        """Make the message that starts a run. Data that was read from JSON needs no search for what JSON lacks."""
        submit = submission(self.server.connection, None, wait=False, **keys)
        try:
            submit.value = within_limit(encode(data), "input")
        except Unstorable as error:
            raise BadInput(str(error)) from None
        return submit

    async def ask[T](self, method: str, returns: type[T], /, **arguments: Any) -> T:
        """Make a request of the scheduler, which has so long to answer."""
        try:
            async with asyncio.timeout(PATIENCE_S):
                result: T = await self.server.connection.request_async(method, returns, **arguments)
                return result
        except TimeoutError:
            raise Unavailable(f"the scheduler has not answered in {PATIENCE_S:g} s") from None


@dataclass
class Route:
    """One operation. Without a `path`, only `rigray.connect` reaches it."""

    method: str
    path: str | None
    handler: Callable[..., Awaitable[Any]]
    is_open: bool = False
    """Whether this machine's programs need no token for it."""
    on_stream: bool = True
    openapi: dict[str, Any] | None = field(default_factory=dict)
    """What is laid over its OpenAPI entry, or None to leave it out."""

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        """The annotations of its function."""
        return typing.get_type_hints(self.handler, include_extras=True)

    @functools.cached_property
    def parameters(self) -> list[inspect.Parameter]:
        """All that its function takes, after the call."""
        return list(inspect.signature(self.handler).parameters.values())[1:]

    @property
    def has_body(self) -> bool:
        """Whether its parameters come as JSON."""
        return self.method not in ("GET", "DELETE")

    def struct(self, parameters: list[inspect.Parameter]) -> type[msgspec.Struct]:
        """Build the type of some of its parameters."""
        fields: list[Any] = [
            (p.name, self.types[p.name], *([] if p.default is p.empty else [p.default])) for p in parameters
        ]
        name = self.handler.__name__.title().replace("_", "") + "Request"
        return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)

    @functools.cached_property
    def _all(self) -> type[msgspec.Struct]:
        return self.struct(self.parameters)

    async def invoke(self, call: Call, given: dict[str, Any], *, from_text: bool = False) -> Any:
        """Check the arguments, and run it."""
        known = self._all.__struct_fields__
        for name in given.keys() - known:
            raise BadInput(f'there is no parameter "{name[:80]}".{suggest(name[:80], known)}')
        try:
            arguments = msgspec.convert(given, self._all, strict=not from_text)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise BadInput(f"a parameter is wrong: {str(error).replace('$.', '')}") from None
        return await self.handler(call, **msgspec.structs.asdict(arguments))

    async def answer(self, call: Call, in_path: dict[str, str]) -> Any:
        """Run it with the arguments of an HTTP request."""
        request = call.request
        if not self.has_body:
            return await self.invoke(call, {**query_of(request), **in_path}, from_text=True)
        for name in query_of(request):
            raise BadInput(f'"{name[:80]}" is in the query, but this path takes its parameters in a JSON body')
        given = await read_json(request) if request.body_exists else {}
        if not isinstance(given, dict):
            raise BadInput("the body must be a JSON object")
        for name in given.keys() & in_path.keys():
            raise BadInput(f'"{name}" belongs in the path, not in the body')
        return await self.invoke(call, given | in_path)


def query_of(request: web.BaseRequest) -> dict[str, str]:
    """Return the query's parameters, of which none may be repeated."""
    query = dict(request.query)
    if len(query) != len(request.query):
        repeated = next(name for name in query if len(request.query.getall(name)) > 1)
        raise BadInput(f'the query has "{repeated[:80]}" more than once')
    return query


ROUTES: dict[str, Route] = {}
"""By their functions' names."""
_FIXED: dict[str, dict[str, Route]] = {}
_PATTERNS: dict[re.Pattern[str], dict[str, Route]] = {}


def route[T: Callable[..., Awaitable[Any]]](
    method: str = "", path: str | None = None, **options: Any
) -> Callable[[T], T]:
    """Declare a route, which needs the token unless it `is_open`. The options are the fields of `Route`."""

    def declare(handler: T) -> T:
        ROUTES[handler.__name__] = declared = Route(method, path, handler, **options)
        if path and "{" in path:
            pattern = re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(path)))
            _PATTERNS.setdefault(pattern, {})[method] = declared
        elif path:
            _FIXED.setdefault(path.rstrip("/"), {})[method] = declared
        return handler

    return declare


def find(raw_path: str) -> tuple[dict[str, Route], dict[str, str]]:
    """Return the routes at a path by their method, and the parameters that the path holds."""
    if methods := _FIXED.get(raw_path):
        return methods, {}
    for pattern, methods in _PATTERNS.items():
        if match := pattern.fullmatch(raw_path):
            return methods, {name: unquote(text) for name, text in match.groupdict().items()}
    return {}, {}


def wrong_method(request: web.BaseRequest, *allowed: str) -> Refused:
    """Build the refusal of a method that a path does not have."""
    message = f"this path takes {' or '.join(allowed)}, not {request.method}"
    return Refused(405, "method_not_allowed", message, {"Allow": ", ".join(allowed)})
