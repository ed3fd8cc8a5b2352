"""The one event model, and reading it from a message: plain JSON, text, or a CloudEvent in either mode."""

import base64
import datetime
import email.message
import gc
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from rigray.errors import BadInput
from rigray.spec.values import decode

MAX_EVENT_BYTES = 16 * 2**20
MAX_ATTRIBUTE_LENGTH = 1000
_ATTRIBUTE_PREFIXES = ("ce-", "ce_", "cloudevents_", "cloudevents:")  # of HTTP, Kafka and AMQP
_ATTRIBUTE_HEADER = re.compile("|".join(_ATTRIBUTE_PREFIXES))
ID_HEADERS = (
    "webhook-id", "idempotency-key", "x-idempotency-key", "svix-id", "x-github-delivery", "x-shopify-webhook-id",
)  # fmt: skip
"""Those that are the same in each delivery of one event."""
_OTHER_HEADERS = frozenset(("content-type", "traceparent", *ID_HEADERS))
_REQUIRED = ("specversion", "id", "source", "type")
MAX_DEPTH = 200


class Undecodable(BadInput):
    """A message is not an event."""

    code = "undecodable"


@dataclass
class Event:
    """A message from the outside."""

    id: str
    type: str
    source: str
    """A CloudEvent's own `source`, or else the name of the source that took it in."""
    time: float
    """When it happened if it says so, or else when it was received, in seconds since 1970."""
    payload: Any
    attributes: dict[str, Any] = field(default_factory=dict)
    """A CloudEvent's other attributes, such as `subject`."""


def telling_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Keep the headers that say how to read a message, in lower case. No credential is among them."""
    kept = {}
    for given, text in headers.items():
        name = given.lower()
        if name in _OTHER_HEADERS or (name.startswith(_ATTRIBUTE_PREFIXES) and name.isascii()):
            kept[name] = text if text.isascii() else text.encode(errors="backslashreplace").decode()
    return kept


def read_message(body: bytes, headers: Mapping[str, str]) -> tuple[Any, dict[str, Any] | None]:
    """Return a message's payload and, if it is a CloudEvent, its attributes. Raises `Undecodable`."""
    if len(body) > MAX_EVENT_BYTES:
        raise Undecodable(f"the message is larger than {MAX_EVENT_BYTES // 2**20} MiB. Send the data's address instead")
    content_type = headers.get("content-type", "").lower()
    if content_type.startswith("application/cloudevents-batch"):
        raise Undecodable("a batch of CloudEvents cannot be taken. Send each event by itself")
    is_structured = content_type.startswith("application/cloudevents")
    attributes = {
        name[match.end() :]: unquote(text) if match[0] == "ce-" else text
        for name, text in headers.items()
        if (match := _ATTRIBUTE_HEADER.match(name))
    }
    if "specversion" in attributes and not is_structured:
        return _data(body, content_type) if body else None, _checked(attributes)
    data = _data(body, content_type)
    if not is_structured and not (isinstance(data, dict) and "specversion" in data and "id" in data):
        return data, None
    if not isinstance(data, dict):
        raise Undecodable("a structured CloudEvent is a JSON object")
    payload = data.pop("data", None)
    if (packed := data.pop("data_base64", None)) is not None:
        try:
            unpacked = base64.b64decode(packed, validate=True)
        except ValueError, TypeError:
            raise Undecodable("the CloudEvent's data_base64 is not base64") from None
        payload = _data(unpacked, str(data.get("datacontenttype", "")).lower())
    return payload, _checked(data)


def _checked(attributes: dict[str, Any]) -> dict[str, Any]:
    for name in _REQUIRED:
        if not isinstance(text := attributes.get(name), str) or not 0 < len(text) <= MAX_ATTRIBUTE_LENGTH:
            raise Undecodable(f'a CloudEvent needs "{name}", as text of up to {MAX_ATTRIBUTE_LENGTH} characters')
    if (given := attributes.pop("time", None)) is not None:
        try:
            time = datetime.datetime.fromisoformat(given.upper())
            attributes["time"] = time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
        except ValueError, AttributeError, OverflowError:
            raise Undecodable(f"the CloudEvent's time, {given!r:.60}, is not like 2030-01-31T09:30:00Z") from None
    return attributes


def _data(body: bytes, content_type: str) -> Any:
    """Read JSON, whatever the sender calls it. What it calls text stays text, unless it is an object or a list."""
    is_text = content_type.startswith("text/") and "json" not in content_type
    try:
        data = _json(body)
    except (ValueError, RecursionError) as error:
        if not is_text and not body.strip():
            raise Undecodable("the message is empty. Send JSON, such as {}") from None
        if not is_text:
            raise Undecodable(f"the message is not JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
        return _text(body, content_type)
    if is_text and not isinstance(data, dict | list):
        return _text(body, content_type)
    if is_too_deep(data):
        raise Undecodable(f"the message is nested more than {MAX_DEPTH} deep")
    return data


def is_too_deep(data: Any) -> bool:
    """Say whether decoded JSON is nested past the limit. Asking the collector for each level needs no Python loop."""
    level = [data]
    return all(level := gc.get_referents(*level) for _ in range(MAX_DEPTH + 1))


def _json(body: bytes) -> Any:
    encoding = json.detect_encoding(body)
    return decode(body if encoding == "utf-8" else body.decode(encoding))


def _text(body: bytes, content_type: str) -> str:
    header = email.message.Message()
    header["content-type"] = "".join(content_type.splitlines())
    try:
        charset = header.get_content_charset()
        text = body.decode(json.detect_encoding(body) if charset in (None, "utf-8") else charset or "")
        text.encode()
    except (LookupError, ValueError) as error:
        raise Undecodable(f"the message is not text in its charset: {error}") from None
    return text
