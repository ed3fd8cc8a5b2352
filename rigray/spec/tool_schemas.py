"""Reads a tool's JSON Schemas: closes them to unknown arguments, spells them out, and lists their fields."""

import copy
from typing import Any

MAX_RESULT_CHARS = 20_000
"""How much of a result a model is shown, unless a contract says otherwise."""
_CHOICES = ("anyOf", "oneOf")
_ADDING_FIELDS = ("allOf", "if", "dependentSchemas", "unevaluatedProperties")


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """Refuse unnamed fields in each object that names some, unless it says otherwise.

    A schema that builds an object from several parts is left as it is, since each part would refuse the others' fields.
    """
    parts = _parts(schema)
    if any(_is_composed(part) for part in parts):
        return schema
    result: dict[str, Any] = _closed(schema)
    return result


def _is_composed(schema: dict[str, Any]) -> bool:
    branches = [branch for key in _CHOICES for branch in schema.get(key, ()) if isinstance(branch, dict)]
    extends = "$ref" in schema or any("properties" in branch or "$ref" in branch for branch in branches)
    return any(key in schema for key in _ADDING_FIELDS) or ("properties" in schema and extends)


def _closed(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for key, part in schema.items():
        if key in ("properties", "$defs", "definitions"):
            result[key] = {name: _closed(inner) for name, inner in part.items()}
        elif key in (*_CHOICES, "prefixItems"):
            result[key] = [_closed(inner) for inner in part]
        elif key in ("items", "additionalProperties"):
            result[key] = _closed(part)
    if "properties" in schema:
        result.setdefault("additionalProperties", False)
    return result


def _parts(schema: Any) -> list[dict[str, Any]]:
    """List a schema and all that are inside it."""
    if not isinstance(schema, dict):
        return []
    inner = [schema.get("items"), schema.get("additionalProperties")]
    inner += [part for key in ("properties", "$defs", "definitions") for part in schema.get(key, {}).values()]
    inner += [part for key in (*_CHOICES, "allOf", "prefixItems") for part in schema.get(key, ())]
    return [schema, *(part for one in inner for part in _parts(one))]


def spelled_out(schema: dict[str, Any]) -> dict[str, Any]:
    """Write out what a schema implies and OpenAI demands: the arguments' `properties`, and each array's `items`."""
    schema = copy.deepcopy(schema)
    if "properties" not in schema:
        schema = {"properties": {}, "additionalProperties": True, **schema}
    for part in _parts(schema):
        if "array" in part.get("type", ()):
            part.setdefault("items", {"anyOf": part["prefixItems"]} if part.get("prefixItems") else {})
    return schema


def field_names(schema: dict[str, Any]) -> set[str]:
    """Name the fields at every depth, with `*` if some object may have any."""
    parts = _parts(schema)
    is_open = any(
        not part or part.get("additionalProperties") or (part.get("type") == "object" and "properties" not in part)
        for part in parts
    )
    return {name for part in parts for name in part.get("properties", ())} | ({"*"} if is_open else set())


def expects_data(schema: dict[str, Any] | None) -> bool:
    """Say whether a schema rules out text, so that a reply in text has to be read as JSON."""
    if not schema:
        return False
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return all(isinstance(branch, dict) and expects_data(branch) for branch in branches)
    return "string" not in schema.get("type", "object" if "$ref" in schema or "properties" in schema else "string")
