"""Checks what a caller gives a memory, and turns it into the documents and filters that a store takes."""

import contextlib
import datetime
import time
from collections.abc import Collection
from typing import Any

from rigray.errors import BadInput, NotFound, suggest
from rigray.memory.chunks import split
from rigray.memory.store import Document, Filter
from rigray.spec.units import parse_duration
from rigray.spec.values import Unstorable, as_text, decode, to_value

MAX_QUERY_LENGTH = 20_000
MAX_TOP_K = 1000
_MAX_NAME_BYTES = 1000
_MAX_CHOICES = 400
_LAST_TIME = datetime.datetime(9999, 1, 1, tzinfo=datetime.UTC).timestamp()

Expiry = str | datetime.date | datetime.timedelta | None


def choose(memories: Collection[str], name: str | None) -> str:
    """Return the name of the memory that is meant: the given one, or the only one."""
    if not memories:
        raise NotFound("the topology has no memory. Add one, as in memory: {notes: {type: sqlite}}")
    if name is None and len(memories) > 1:
        raise BadInput(f"the topology has several memories. Name one of them: {', '.join(memories)}")
    if name is not None and name not in memories:
        raise NotFound(f'the topology has no memory "{name}".{suggest(name, memories)}')
    return next(iter(memories)) if name is None else name


def _data(given: Any, what: str) -> Any:
    try:
        return decode(to_value(given, what))
    except Unstorable as error:
        raise BadInput(str(error)) from None


def _name(given: Any, what: str) -> str:
    if type(given) not in (str, int, float) or len((name := as_text(_data(given, what))).encode()) > _MAX_NAME_BYTES:
        raise BadInput(f"{what} must be text of up to {_MAX_NAME_BYTES} bytes, not {given!r:.60}")
    return name


def _names(given: Any, what: str) -> list[str] | None:
    if given is None:
        return None
    return [_name(name, what) for name in (given if isinstance(given, list | tuple | set) else [given])]


def _metadata(given: Any) -> dict[str, Any]:
    if not isinstance(metadata := _data({} if given is None else given, "metadata"), dict):
        raise BadInput(f"metadata must be a dict, not {given!r:.60}")
    return metadata


def _expiry(given: Expiry) -> float | None:
    """A bare number is refused: it could be seconds, a year or a timestamp."""
    if given is None:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        if isinstance(given, datetime.timedelta) or (isinstance(given, str) and given[-1:].islower()):
            return min(time.time() + parse_duration(given), _LAST_TIME)
        moment = datetime.datetime.fromisoformat(str(given))
        return min(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp(), _LAST_TIME)
    raise BadInput(f"expires must be a duration such as 30d, or a time such as 2030-01-31 (UTC), not {given!r:.60}")


def query_text(given: Any) -> str:
    """Return a query as text. Of a dict or a list, the values are searched for."""
    data = _data(given, "the query")
    if isinstance(data, dict | list):
        text = " ".join(map(query_text, data.values() if isinstance(data, dict) else data))
    else:
        text = as_text(data)
    if len(text) > MAX_QUERY_LENGTH:
        raise BadInput(f"the query has {len(text):,} characters, and may have {MAX_QUERY_LENGTH:,}. Shorten it first.")
    return text


def check_limits(top_k: Any, min_score: Any) -> None:
    if type(top_k) is not int or not 1 <= top_k <= MAX_TOP_K:
        raise BadInput(f"top_k must be a whole number from 1 to {MAX_TOP_K}, not {top_k!r:.40}")
    if type(min_score) not in (int, float) or not 0 <= min_score <= 1:
        raise BadInput(f"min_score must be a number from 0 to 1, not {min_score!r:.40}")


def make_filter(source: Any = None, version: Any = None, metadata: Any = None, include_expired: bool = False) -> Filter:
    only = Filter(_names(source, "source"), _names(version, "version"), _metadata(metadata), bool(include_expired))
    choices = (only.sources, only.versions, *only.metadata.values())
    if sum(len(choice) if isinstance(choice, list) else 1 for choice in choices if choice is not None) > _MAX_CHOICES:
        raise BadInput(f"a filter may name {_MAX_CHOICES} values. Name a folder, or give the documents metadata.")
    return only


def make_document(
    text: Any, source: Any, tokens: int, *, markdown: bool, version: Any, expires: Expiry, metadata: Any
) -> Document:
    if not isinstance(text, str):
        raise BadInput(f"a memory holds text, not {text!r:.60}")
    if not (name := _name(source, "source")) or name.endswith("/"):
        raise BadInput(f'a source needs a name that does not end with /, and has "{name}"')
    return Document(
        name,
        split(_data(text, name), tokens, markdown=markdown),
        None if version is None else _name(version, "version"),
        _expiry(expires),
        _metadata(metadata),
    )
