"""Describes the server in OpenAPI 3.1, from the routes' signatures and the revision that is served."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

import msgspec
from aiohttp import web

from rigray.server.answering import RUN_FAILED_STATUS, RunAnswer
from rigray.server.published import QUERY, Published
from rigray.server.replies import Refusal
from rigray.server.routes import ROUTES, Call, Name, Route, route

if TYPE_CHECKING:
    from rigray.server.main import Server

_SCHEMAS = "#/components/schemas/"
_TOKEN: list[dict[str, list[str]]] = [{"token": []}]


def _json(schema: Any) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _response(description: str, name: str) -> dict[str, Any]:
    return {"description": description, "content": _json({"$ref": _SCHEMAS + name})}


def _optional(name: str, where: str, description: str) -> dict[str, Any]:
    return {"name": name, "in": where, "description": description, "schema": msgspec.json.schema(Name)}


_REFUSALS = {
    "4XX": _response("The request is refused, and nothing was done. After 429, see Retry-After.", "Refusal"),
    "503": _response("The deployment is stopping, or its scheduler is out of reach.", "Refusal"),
}
_OUTPUT = _response("The output or, with `Accept: text/event-stream`, the run's progress.", "RunAnswer")
_OUTPUT["content"]["text/event-stream"] = {}
_PREFER = _optional("Prefer", "header", "`respond-async` for the run's id at once, or `wait=SECONDS`.")
_KEY = _optional("Idempotency-Key", "header", "A second request with the same key and input gets the first run.")

GIVES_RESULT: dict[str, Any] = {
    "parameters": [_PREFER],
    "responses": {
        "200": _OUTPUT,
        "202": _response("The run is under way. Its `url` gives the result.", "RunAnswer"),
        str(RUN_FAILED_STATUS): _response("The run failed, was cancelled, or waits for an operator.", "RunAnswer"),
    },
}
"""For a route that answers with how a run ended."""
STARTS_RUN: dict[str, Any] = {**GIVES_RESULT, "parameters": [_PREFER, _KEY]}
"""For a route that starts a run, and answers so."""


@route("GET", "/openapi.json", is_open=True)
async def openapi(call: Call) -> dict[str, Any]:
    """Describe this server."""
    return _document(call.server)


def _document(server: Server) -> dict[str, Any]:
    types = _Types()
    types.of(Refusal)
    types.of(RunAnswer)
    when_open = [{}, *_TOKEN] if server.access.is_local else _TOKEN
    paths: dict[str, dict[str, Any]] = {}
    published, settings = server.published, server.served.revision.settings
    if published.path:
        paths[published.path] = {published.method.lower(): _published(published) | {"security": when_open}}
    for path in server.events.webhook_paths:
        paths[path] = {"post": _webhook()}
    for name, each in ROUTES.items():
        if each.path and each.openapi is not None:
            head = {"operationId": name, "security": when_open if each.is_open else _TOKEN}
            paths.setdefault(each.path, {})[each.method.lower()] = head | _operation(each, types)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": settings.get("name") or server.connection.name,
            "version": settings.get("version") or str(server.served.number),
            "description": settings.get("description", ""),
        },
        "paths": paths,
        "components": {
            "schemas": types.finish() | {"ApiInput": _relocated(published.schema or {})},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


class _Types:
    """Collects types, so that their schemas are made together and share their parts."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, dict[str, Any]]] = []

    def of(self, kind: Any) -> dict[str, Any]:
        self._wanted.append((kind, schema := dict[str, Any]()))
        return schema

    def finish(self) -> dict[str, Any]:
        kinds = [kind for kind, _ in self._wanted]
        schemas, components = msgspec.json.schema_components(kinds, ref_template=_SCHEMAS + "{name}")
        for (_, empty), schema in zip(self._wanted, schemas, strict=True):
            empty.update(schema)
        return components


def _operation(each: Route, types: _Types) -> dict[str, Any]:
    own = each.openapi or {}
    parameters, in_body = [], []
    for parameter in each.parameters:
        is_in_path = f"{{{parameter.name}}}" in str(each.path)
        if each.has_body and not is_in_path:
            in_body.append(parameter)
        else:
            where, schema = "path" if is_in_path else "query", types.of(each.types[parameter.name])
            required = parameter.default is parameter.empty
            parameters.append({"name": parameter.name, "in": where, "required": required, "schema": schema})
    returns = each.types["return"]
    is_raw = inspect.isclass(returns) and issubclass(returns, web.StreamResponse)
    done = {"description": "Done."} | ({} if is_raw else {"content": _json(types.of(returns))})
    operation = {
        "summary": inspect.getdoc(each.handler),
        "parameters": [*parameters, *own.get("parameters", ())],
        "responses": {"200": done, **_REFUSALS, **own.get("responses", {})},
    }
    if in_body:
        required = any(parameter.default is parameter.empty for parameter in in_body)
        operation["requestBody"] = {"required": required, "content": _json(types.of(each.struct(in_body)))}
    return operation


def _published(published: Published) -> dict[str, Any]:
    return {
        "operationId": "api",
        "summary": "Run the topology.",
        "parameters": [*(_optional(name, "query", text) for name, text in QUERY.items()), _PREFER, _KEY],
        "requestBody": {"required": True, "content": _json({"$ref": _SCHEMAS + "ApiInput"})},
        "responses": _REFUSALS | GIVES_RESULT["responses"],
    }


def _webhook() -> dict[str, Any]:
    fields = dict.fromkeys(("id", "run_id", "status"), {"type": ["string", "null"]})  # noqa: RUF024
    receipt = {"description": "The event is committed.", "content": _json({"type": "object", "properties": fields})}
    return {
        "summary": "Send an event, with this webhook's own token or signature if it has one.",
        "requestBody": {"required": True, "content": _json({})},
        "responses": {"202": receipt, **_REFUSALS},
    }


def _relocated(schema: Any) -> Any:
    """Make a schema's references to its own parts hold where it now stands."""
    if isinstance(schema, list):
        return [_relocated(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _relocated(part) for key, part in schema.items()}
    if isinstance(target := schema.get("$ref"), str) and (target == "#" or target.startswith("#/")):
        moved["$ref"] = f"{_SCHEMAS}ApiInput{target[1:]}"
    return moved
