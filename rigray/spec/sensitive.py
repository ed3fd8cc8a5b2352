"""Finds the values of a tool's `sensitive` fields, and masks them, by value, in text and in data."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from rigray.errors import Failure
from rigray.spec.secrets import MASK
from rigray.spec.values import Value, decode, encode

_SHORT = 6
"""A value shorter than this is masked only where it stands as a word of its own."""


class Masker:
    """Masks the values that it has been shown in sensitive fields, wherever else they turn up."""

    def __init__(self) -> None:
        self._texts: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def __bool__(self) -> bool:
        return bool(self._texts)

    def learn(self, fields: Collection[str], data: Any) -> None:
        """Remember what `data` holds in fields of these names, at any depth."""
        for text in _values(data, fields, inside=False) if fields else ():
            if text in self._texts:
                continue
            escaped = (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1])
            self._texts.update((text, quote(text, safe=""), *escaped))
            self._pattern = None

    def learn_encoded(self, fields: Collection[str], value: Value) -> None:
        """Like `learn`, but a value that names none of the fields is not decoded."""
        if any(encode(name) in value for name in fields) or (fields and b"\\u" in value):
            self.learn(fields, decode(value))

    def failure(self, failure: Failure) -> Failure:
        """Mask an error's message and traceback."""
        traceback = failure.traceback and self.text(failure.traceback)
        return replace(failure, message=self.text(failure.message), traceback=traceback)

    def excerpt(self, text: str) -> str:
        """Mask text that may have been cut in the middle of a value."""
        text = self.text(text)
        ends = [size for one in self._texts for size in range(_SHORT, len(one)) if text.endswith(one[:size])]
        return text[: -max(ends)] + MASK if ends else text

    def text(self, text: str) -> str:
        """Mask text, in which a value may be quoted as JSON, as Python or in a URL."""
        if not self._texts:
            return text
        if self._pattern is None:
            self._pattern = re.compile(
                "|".join(
                    rf"(?<![A-Za-z0-9]){re.escape(one)}(?![A-Za-z0-9])" if len(one) < _SHORT else re.escape(one)
                    for one in sorted(self._texts, key=len, reverse=True)
                )
            )
        return self._pattern.sub(MASK, text)

    def data(self, data: Any) -> Any:
        """Mask JSON data."""
        if isinstance(data, dict):
            return {self.text(key): self.data(part) for key, part in data.items()}
        if isinstance(data, list):
            return [self.data(part) for part in data]
        if isinstance(data, str):
            return self.text(data)
        return MASK if type(data) in (int, float) and str(data) in self._texts else data


def _values(data: Any, fields: Collection[str], *, inside: bool) -> Iterator[str]:
    if isinstance(data, dict):
        for key, part in data.items():
            yield from _values(part, fields, inside=inside or key in fields)
    elif isinstance(data, list):
        for part in data:
            yield from _values(part, fields, inside=inside)
    elif inside and type(data) in (str, int, float) and str(data).strip():
        yield str(data)
