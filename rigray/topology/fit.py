"""Says when no value of one annotated type could be accepted as another. In doubt, it says nothing."""

from typing import Any

Schema = dict[str, Any]
_MAX_DEPTH = 8


def misfit(given: Schema, wanted: Schema) -> str | None:
    """Describe why what `given` describes can never be what `wanted` does, or return None."""
    return _misfit(given, wanted, (given, wanted), "", 0)


def item_schema(schema: Schema) -> Schema | None:
    items = schema.get("items")
    return {**items, "$defs": schema.get("$defs", {})} if isinstance(items, dict) else None


def _misfit(given: Any, wanted: Any, roots: tuple[Schema, Schema], path: str, depth: int) -> str | None:
    if depth > _MAX_DEPTH:
        return None
    reasons = [
        _single_misfit(one, other, roots, path, depth)
        for one in _choices(given, roots[0])
        for other in _choices(wanted, roots[1])
    ]
    return reasons[0] if reasons and all(reasons) else None


def _choices(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH or schema.get("x-or-first"):
        return [{}]
    if "$ref" in schema:
        return _choices(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), root, depth + 1)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [choice for option in options for choice in _choices(option, root, depth + 1)]
    kinds = schema.get("type")
    return [{**schema, "type": kind} for kind in kinds] if isinstance(kinds, list) else [schema]


def _single_misfit(given: Schema, wanted: Schema, roots: tuple[Schema, Schema], path: str, depth: int) -> str | None:
    one, other = given.get("type"), wanted.get("type")
    if one is None or other is None or {one, other} <= {"integer", "number"}:
        return None
    if one != other:
        return f"{path or 'it'} is {_named(one)}, not {_named(other)}"
    if one == "array":
        return _misfit(given.get("items"), wanted.get("items"), roots, f"{path}[]" if path else "each item", depth + 1)
    fields = given.get("properties")
    if one != "object" or fields is None:
        return None
    for name in wanted.get("required", ()):
        if name not in fields and not given.get("additionalProperties"):
            return f'{path or "it"} has no field "{name}"'
        inner = f"{path}.{name}" if path else f'its field "{name}"'
        if reason := _misfit(fields.get(name), wanted.get("properties", {}).get(name), roots, inner, depth + 1):
            return reason
    return None


def _named(kind: str) -> str:
    return {"array": "a list", "object": "a dict", "integer": "an integer", "null": "null"}.get(kind, f"a {kind}")
