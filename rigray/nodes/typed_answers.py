"""Gives a step the answer of a model or a person as the Python type that it asked for."""

import functools
from typing import Any

from rigray.errors import StepError
from rigray.spec.values import encode


def as_schema(schema: Any) -> Any:
    """Return the JSON Schema of a class, worked out once. Anything else stays as it is."""
    return _schema_of(schema) if isinstance(schema, type) else schema


@functools.lru_cache(maxsize=256)
def _schema_of(kind: type) -> Any:
    from rigray.spec.schemas import expand_schema

    try:
        return expand_schema(kind)
    except ValueError:  # which is reported where the option is checked
        return kind


def as_type(schema: Any, data: Any, code: str) -> Any:
    """Convert data that fits a type's JSON Schema to the type. For a schema that is no type, it stays as it is."""
    if schema is None or isinstance(schema, str | list | dict):
        return data
    import pydantic

    try:
        return pydantic.TypeAdapter(schema).validate_json(encode(data))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, ["answer", *problem["loc"]]))
        # Final, since a step that runs again gets the same answer from the journal.
        raise StepError(f"{field} is refused by {error.title}: {problem['msg']}", code, final=True) from None
