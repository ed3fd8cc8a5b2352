"""How alike two texts are: by their embeddings or, with no model, by their wording."""

from __future__ import annotations

import math
import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORDS = re.compile(rf"([{_UNSPACED}]+)|([^\W{_UNSPACED}]+)")


def features(text: str) -> Counter[str]:
    """Count the runs of three letters in a text's words; in scripts without spaces, single characters and pairs."""
    found: Counter[str] = Counter()
    for unspaced, word in _WORDS.findall(unicodedata.normalize("NFKC", text).casefold()):
        found.update([*unspaced, *map(operator.add, unspaced, unspaced[1:])])
        padded = f" {word} "
        found.update(padded[at : at + 3] for at in range(len(word)))
    return found


def by_wording(one: Counter[str], other: Counter[str]) -> float:
    """Return the cosine of two texts' `features`."""
    shared = sum(count * other[feature] for feature, count in one.items())
    return shared and shared / (math.hypot(*one.values()) * math.hypot(*other.values()))


def cosine(one: Sequence[float], other: Sequence[float]) -> float:
    """Return the cosine of two vectors."""
    shared: float = sum(map(operator.mul, one, other))
    return shared and shared / (math.hypot(*one) * math.hypot(*other))
