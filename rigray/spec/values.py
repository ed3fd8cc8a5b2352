"""Values: JSON data, carried and stored as immutable UTF-8 bytes and decoded only where it is read."""

import dataclasses
import hashlib
import marshal
import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

Value = bytes
NULL: Value = b"null"
MAX_VALUE_BYTES = 64 * 2**20
_MAX_DEPTH = 200

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_SCALARS = frozenset({int, str, bool, type(None)})


class Unstorable(ValueError):
    """An object has no JSON form, or too large a one."""


def to_value(data: object, name: str) -> Value:
    """Encode a user's object. `name` is what an error calls it, such as "output"."""
    try:
        value = encode(data) if type(data) in _SCALARS else _encode_rich(data, name)
    except Unstorable:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        raise Unstorable(find_unstorable(data, name) or f"{name} is not JSON data: {error}") from None
    return within_limit(value, name)


def within_limit(value: Value, name: str) -> Value:
    if len(value) > MAX_VALUE_BYTES:
        raise Unstorable(
            f"{name} takes {len(value) / 2**20:.0f} MiB, and a value may take {MAX_VALUE_BYTES // 2**20} MiB. "
            "Store the data elsewhere and pass its address."
        )
    return value


def _encode_rich(data: object, name: str) -> Value:
    import pydantic_core

    value = pydantic_core.to_json(data, by_alias=False)  # a model may read other aliases than it writes
    if _may_have_lost(data, value) and (problem := find_unstorable(data, name)):
        raise Unstorable(problem)
    return value


def _may_have_lost(data: Any, value: Value) -> bool:
    """Rule out, without going through the data in Python, a float that JSON cannot hold and a secret."""
    if b"NaN" in value or b"Infinity" in value:
        return True
    if b"null" in value or b"**********" in value:  # which is how a pydantic model writes those
        try:
            marshal.dumps(data, 2)  # the quickest way to learn that it is made of built-in types alone
        except ValueError:
            return True
    return False


def find_unstorable(data: object, path: str, depth: int = 0) -> str | None:
    """Describe the first part of `data` that JSON cannot hold, if there is one."""
    parts: Iterable[tuple[object, object]]
    if depth > _MAX_DEPTH:
        return f"{path[:60]}… holds itself, or is nested more than {_MAX_DEPTH} deep"
    if isinstance(data, float):
        return None if math.isfinite(data) else f"{path} is {data}, which JSON cannot hold"
    if isinstance(data, Mapping):
        parts = data.items()
    elif isinstance(data, list | tuple | set | frozenset):
        parts = enumerate(data)
    elif hasattr(data, "__pydantic_serializer__") and hasattr(data, "model_dump"):
        return find_unstorable(data.model_dump(), path, depth + 1)
    elif dataclasses.is_dataclass(data):
        parts = ((field.name, getattr(data, field.name)) for field in dataclasses.fields(data))
    else:
        return _unstorable_leaf(data, path)
    for key, part in parts:
        if part is None or type(part) is int or (type(part) is str and part.isascii()):
            continue
        if problem := find_unstorable(part, f"{path}[{key}]" if type(key) is int else f"{path}.{key}", depth + 1):
            return problem
    return None


def _unstorable_leaf(data: object, path: str) -> str | None:
    import pydantic_core

    if hasattr(data, "get_secret_value"):
        return f"{path} is a secret, which would be stored. Give a credential to the node that needs it, in its args"
    try:
        pydantic_core.to_json(data)
    except ValueError:
        if isinstance(data, str | bytes):
            return f"{path} is not valid UTF-8 text"
        if type(data).__module__ == "numpy":
            return f"{path} is a numpy.{type(data).__name__}, which is not JSON data. Convert it with .tolist()"
        return f"{path} is a {type(data).__name__}, which is not JSON data"
    return None


def split_list(value: Value) -> list[msgspec.Raw] | None:
    """Return a list's items, still encoded, or None if the value is not a list."""
    try:
        return _decode_items(value)
    except msgspec.ValidationError:
        return None


def join_list(values: Iterable[Value]) -> Value:
    return b"[" + b",".join(values) + b"]"


def join_dict(values: Mapping[str, Value]) -> Value:
    return encode({key: msgspec.Raw(value) for key, value in values.items()})


def are_equal(one: Value, other: Value) -> bool:
    """Say whether two values hold the same data, in whatever order their keys come."""
    return one == other or digest(decode(one), 64) == digest(decode(other), 64)


def as_text(data: Any) -> str:
    """Write data as it appears inside text: null is empty, and anything but a string is JSON."""
    if isinstance(data, str):
        return data
    return "" if data is None else msgspec.json.format(encode(data), indent=0).decode()


def digest(data: object, length: int = 16) -> str:
    """Name data by its content."""
    content = data if isinstance(data, bytes) else msgspec.json.encode(data, order="deterministic")
    return hashlib.sha256(content).hexdigest()[:length]
