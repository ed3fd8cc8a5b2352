"""JSON Schemas for data: their short form, and checking a value against one, offline."""

from collections.abc import Iterable
from typing import Any

from rigray.errors import suggest

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_COMBINING = ("anyOf", "oneOf", "allOf", "enum")
_KEYWORDS = frozenset(
    """type properties required additionalProperties patternProperties propertyNames minProperties maxProperties
    items prefixItems contains minItems maxItems uniqueItems minLength maxLength pattern format minimum maximum
    exclusiveMinimum exclusiveMaximum multipleOf title description default examples nullable const not if then else
    definitions dependentRequired deprecated""".split()  # noqa: SIM905
)


def expand_schema(given: Any) -> dict[str, Any]:
    """Turn a schema, its short form or a Python type into a valid JSON Schema.

    In the short form `{name: string, tags: [string], note: string | null}` every field is required.
    """
    schema = _expand(given)
    SchemaCheck(schema)
    return schema


def _expand(given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        names = [name.strip() for name in given.split("|")]
        if names == ["any"]:
            return {}
        for name in names:
            if name not in _TYPES:
                raise ValueError(f'"{name}" is not a type.{suggest(name, _TYPES)}')
        return {"type": names[0] if len(names) == 1 else names}
    if isinstance(given, list):
        if len(given) != 1:
            raise ValueError("a list in a short schema holds one item type, as in [string]; for choices write enum")
        item = _expand(given[0])
        return {"type": "array", "items": item, **_lift_definitions([item])}
    if isinstance(given, dict):
        if _is_full(given):
            return dict(given)
        fields = {name: _expand(part) for name, part in given.items()}
        return {"type": "object", "properties": fields, "required": list(fields), **_lift_definitions(fields.values())}
    if given is None or isinstance(given, int | float):
        raise ValueError(f"{given!r} is not a schema")
    import pydantic

    try:
        return pydantic.TypeAdapter(given).json_schema()
    except pydantic.PydanticUserError:
        raise ValueError(f"{given!r} is not a schema, nor a type that has one") from None


def _lift_definitions(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Take the `$defs` out of the parts, since their references are looked up from the root."""
    lifted: dict[str, Any] = {}
    for part in parts:
        for name, definition in part.pop("$defs", {}).items():
            if lifted.setdefault(name, definition) != definition:
                raise ValueError(f'two different types are both named "{name}"')
    return {"$defs": lifted} if lifted else {}


def _is_full(given: dict[str, Any]) -> bool:
    """Tell a JSON Schema from a short form that happens to have a field such as `type` or `title`."""
    if not given or "const" in given or any(str(key).startswith("$") for key in given):
        return True
    if any(isinstance(given.get(key), list) for key in _COMBINING) or isinstance(given.get("properties"), dict):
        return True
    if "type" not in given or not all(key in _KEYWORDS or str(key).startswith("x-") for key in given):
        return False
    return not any(given.get(key) in _TYPES for key in ("title", "description", "format", "pattern"))


class SchemaCheck:
    """A compiled schema. It never fetches a remote `$ref`. With a `mask`, its messages quote no part of a value.

    `options` are those of `jsonschema_rs.validator_for`.
    """

    def __init__(self, schema: dict[str, Any], *, mask: str | None = None, **options: Any) -> None:
        import jsonschema_rs

        try:
            self._validator = jsonschema_rs.validator_for(schema, retriever=_refuse_remote, mask=mask, **options)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"not a valid JSON Schema: {str(error).splitlines()[0]}") from None

    def problem(self, data: Any, name: str = "value") -> str | None:
        """Describe how `data` breaks the schema, naming the fields, or return None."""
        if self._validator.is_valid(data):
            return None
        found = []
        for error in self._validator.iter_errors(data):
            path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.instance_path)
            message = error.message if len(error.message) < 200 else f"{error.message[:80]}…{error.message[-100:]}"
            found.append(f"{name}{path}: {message}")
            if len(found) == 5:
                break
        return "; ".join(found)


def _refuse_remote(uri: str) -> Any:
    raise ValueError(f"{uri} is outside the schema, and is not fetched")
