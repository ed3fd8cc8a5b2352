"""Finds the values of a tool's `sensitive` fields, and masks them, by value, in text and in data."""

import json
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from rigray.errors import Failure
from rigray.spec.secrets import MASK
from rigray.spec.values import Value, decode, encode

_SHORT = 6
"""A value shorter than this is masked only where it stands as a word of its own."""
_FEW = 100
"""Up to so many values are each looked for. With more, it is quicker to look each place in a text up."""


class Masker:
    """Masks the values that it has been shown in sensitive fields, wherever else they turn up."""

    def __init__(self) -> None:
        self._texts: set[str] = set()
        self._lengths: dict[str, tuple[int, ...]] = {}
        """The lengths of the values that begin with each few characters."""
        self._beginnings: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._texts)

    def __contains__(self, text: str) -> bool:
        return text in self._texts

    def size(self) -> int:
        """Count the characters that it holds."""
        return sum(map(len, self._texts))

    def add(self, other: Masker) -> None:
        """Mask the other's values too."""
        self._remember(other._texts)

    def _remember(self, texts: set[str]) -> None:
        for text in texts - self._texts:
            self._texts.add(text)
            self._beginnings.add(len(beginning := text[:_SHORT]))
            if len(text) not in (lengths := self._lengths.get(beginning, ())):
                self._lengths[beginning] = (*lengths, len(text))

    def learn(self, fields: Collection[str], data: Any) -> None:
        """Remember what `data` holds in fields of these names, at any depth."""
        for text in _values(data, fields, inside=False) if fields else ():
            if text in self._texts:
                continue
            escaped = (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1])
            self._remember({text, quote(text, safe=""), *escaped})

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
        for at in range(len(text) - _SHORT + 1):
            if text[at : at + _SHORT] in self._lengths and any(one.startswith(text[at:]) for one in self._texts):
                return text[:at] + MASK
        return text

    def text(self, text: str) -> str:
        """Mask text, in which a value may be quoted as JSON, as Python or in a URL. Overlapping values go as one."""
        parts, done = [], 0
        for start, end in sorted(self._places(text), key=lambda place: (place[0], -place[1])) if self._texts else ():
            if end - start < _SHORT and (_is_wordy(text[start - 1 : start]) or _is_wordy(text[end : end + 1])):
                continue
            if start >= done:
                parts += [text[done:start], self.stand_in(text[start:end])]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def stand_in(self, value: str) -> str:
        """Return what is shown in place of a value."""
        return MASK

    def _places(self, text: str) -> Iterator[tuple[int, int]]:
        """The sets are copied, since a node's thread may print while its step learns."""
        if len(self._texts) <= _FEW:
            for one in tuple(self._texts):
                at = text.find(one)
                while at >= 0:
                    yield at, at + len(one)
                    at = text.find(one, at + len(one))
            return
        lengths = self._lengths
        for size in tuple(self._beginnings):
            for at in [at for at in range(len(text) - size + 1) if text[at : at + size] in lengths]:
                ends = (at + length for length in lengths[text[at : at + size]])
                yield from ((at, end) for end in ends if end <= len(text) and text[at:end] in self._texts)

    def data(self, data: Any) -> Any:
        """Mask JSON data."""
        if isinstance(data, dict):
            return {self.text(key): self.data(part) for key, part in data.items()}
        if isinstance(data, list):
            return [self.data(part) for part in data]
        if isinstance(data, str):
            return self.text(data)
        return MASK if type(data) in (int, float) and str(data) in self._texts else data


def _is_wordy(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _values(data: Any, fields: Collection[str], *, inside: bool) -> Iterator[str]:
    if isinstance(data, dict):
        for key, part in data.items():
            yield from _values(part, fields, inside=inside or key in fields)
    elif isinstance(data, list):
        for part in data:
            yield from _values(part, fields, inside=inside)
    elif inside and type(data) in (str, int, float) and str(data).strip():
        yield str(data)
