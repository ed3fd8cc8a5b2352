"""Asks for JSON that fits a schema, and finds it in what a model wrote."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from datetime import datetime, time
from typing import Any

from rigray.spec.schemas import SchemaCheck
from rigray.spec.values import as_text, decode, encode

WRAPPER = "value"
MAX_DEPTH = 100
_HOLDERS = (dict, list)
_DEFINITIONS = ("$defs", "definitions")
_FENCE = re.compile(r"```[\w-]*+[ \t]*+\r?\n?(.*?)```", re.S)
_OPENING = re.compile(r"""\{\s*(["'}]|\w+\s*:)|\[\s*([\[\]{"'\d-]|true|false|null)""")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+(?:"|\\?\Z)|[\[\]{}]', re.S)
_END_OF_REASONING = re.compile(r"</(?:think|thinking|reasoning)>")
NOT_JSON = object()


def _parsed_by(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def fits(text: str) -> bool:
        with contextlib.suppress(ValueError):
            return parse(text) is not None
        return False

    return fits


_LOCAL_TIMES = {"date-time": _parsed_by(datetime.fromisoformat), "time": _parsed_by(time.fromisoformat)}
"""JSON Schema demands a time zone in these formats, which a model would have to invent."""


def parse_json(text: str) -> Any:
    """Return the data that a text holds, or `NOT_JSON`."""
    try:
        data = decode(text)
    except ValueError, RecursionError:
        return NOT_JSON
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        if not (holders := [part.values() if type(part) is dict else part for part in level if type(part) in _HOLDERS]):
            return data
        level = list(itertools.chain.from_iterable(holders))
    return NOT_JSON


def _step(token: str) -> int:
    return (token in ("[", "{")) - (token in ("]", "}"))


def outermost_json(text: str) -> Iterator[tuple[int, str]]:
    """Yield each outermost span of a text that looks like JSON, with its start. An unclosed one is the last."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth, end = 0, len(text)
        for token in _TOKEN.finditer(text, opening.start()):
            if not (depth := depth + _step(token[0])):
                end = token.end()
                break
        yield opening.start(), text[opening.start() : end]


def unfenced(text: str) -> str:
    """Return what is inside a text that is one Markdown fence, or else the text."""
    whole = _FENCE.fullmatch(text := text.strip())
    return whole[1].strip() if whole else text


class ResponseFormat:
    """A `response_schema`. Servers take only objects, so any other is sent as the one field of an object."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._check = SchemaCheck(schema, validate_formats=True, formats=_LOCAL_TIMES)
        self._is_wrapped = schema.get("type") != "object"
        self._words = [word for word in schema.get("enum", ()) if isinstance(word, str)]
        self._is_text = schema.get("type") == "string" and "enum" not in schema
        self.sent = _wrap(schema) if self._is_wrapped else schema
        """The schema that the server is given."""
        self.instruction = (
            f"Give your answer as JSON, and nothing else, that fits this JSON Schema: {as_text(self.sent)}"
        )

    def read(self, text: str) -> tuple[Any, str | None]:
        """Return the data in a reply, or the reason why there is none that fits."""
        fitting, problem = [], None
        for data in self._candidates(text):
            if self._is_wrapped and isinstance(data, dict) and WRAPPER in data:
                bare_fits = self._check.problem(data[WRAPPER]) and not self._check.problem(data)
                data = data if bare_fits else data[WRAPPER]
            if data is NOT_JSON:
                return None, "it is not valid JSON"  # and the broken part may be the one that was meant
            if found := self._check.problem(data, WRAPPER if self._is_wrapped else "reply"):
                problem = found
            elif data not in fitting:
                fitting.append(data)
            if len(fitting) > 1:
                return None, "it holds several different answers"
        return (fitting[0], None) if fitting else (None, problem or "it holds no JSON")

    def _candidates(self, text: str) -> list[Any]:
        """List what may be the answer. A part of broken JSON never is, even if it would fit."""
        if (whole := parse_json(unfenced(text))) is NOT_JSON:
            text = _after_reasoning(text)
            whole = parse_json(unfenced(text))
        bare = unfenced(text)
        words = [word for word in self._words if word.casefold() == bare.strip("\"'`*.。 ").casefold()]
        if bare in self._words or len(words) == 1:
            return [bare] if bare in self._words else words
        if whole is not NOT_JSON:
            return [bare if self._is_text and type(whole) in (int, float, bool) else whole]
        # A list in the middle of a sentence is more likely a citation than the answer.
        spans = [span for at, span in outermost_json(text) if span[0] == "{" or _stands_apart(text, at)]
        if not spans and self._is_text:
            return [bare]
        return list(map(parse_json, spans or _FENCE.findall(text)))


def _after_reasoning(text: str) -> str:
    """Drop reasoning that has an end tag but no start, as when the server's template wrote that."""
    ending = _END_OF_REASONING.search(text)
    if ending is None:
        return text
    in_json = any(
        at < ending.start() < at + len(span) and parse_json(span) is not NOT_JSON for at, span in outermost_json(text)
    )
    return text if in_json else text[ending.end() :]


def _stands_apart(text: str, at: int) -> bool:
    before = text[max(at - 20, 0) : at].rstrip(" \t")
    return not before or before.endswith(("\n", ":", "：", "`", "```json")) or text[at + 1 : at + 2] in '{"'


def _wrap(schema: dict[str, Any]) -> dict[str, Any]:
    inner = _rerooted(schema)
    outer = {key: inner.pop(key) for key in ("$schema", "$id", *_DEFINITIONS) if key in inner}
    wrapper = {"type": "object", "properties": {WRAPPER: inner}, "required": [WRAPPER], "additionalProperties": False}
    return wrapper | outer


def _rerooted(part: Any) -> Any:
    """Copy a schema so that its references to itself hold inside the wrapper."""
    if isinstance(part, list):
        return [_rerooted(item) for item in part]
    if not isinstance(part, dict):
        return part
    copy = {key: _rerooted(item) for key, item in part.items()}
    if isinstance(target := copy.get("$ref"), str) and re.match(r"#($|/(?!\$defs/|definitions/))", target):
        copy["$ref"] = f"#/properties/{WRAPPER}{target[1:]}"
    return copy


def response_format(schema: dict[str, Any]) -> ResponseFormat:
    """Return a schema's format, compiled once."""
    return _compiled(encode(schema))


@functools.lru_cache(maxsize=256)
def _compiled(schema: bytes) -> ResponseFormat:
    return ResponseFormat(decode(schema))
