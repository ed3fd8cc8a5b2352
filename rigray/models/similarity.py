"""How alike two texts are by their wording, which needs no model."""

import math
import operator
import re
import unicodedata
from collections import Counter

_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORDS = re.compile(rf"([{_UNSPACED}]+)|([^\W{_UNSPACED}]+)")


def features(text: str) -> Counter[str]:
    """Count the runs of three letters in a text's words; in scripts without spaces, single characters and pairs."""
    found: list[str] = []
    for unspaced, word in _WORDS.findall(unicodedata.normalize("NFKC", text).casefold()):
        if word:
            padded = f" {word} "
            found += [padded[at : at + 3] for at in range(len(word))]
        else:
            found += [*unspaced, *map(operator.add, unspaced, unspaced[1:], strict=False)]
    return Counter(found)


class Wordings:
    """Texts with which others are compared."""

    def __init__(self, texts: list[str]) -> None:
        self._count = len(texts)
        self._weights: dict[str, list[tuple[int, float]]] = {}
        for number, text in enumerate(texts):
            for feature, weight in _normalised(text).items():
                self._weights.setdefault(feature, []).append((number, weight))

    def scores(self, text: str) -> list[float]:
        """Return the cosine of a text's `features` with those of each."""
        scores = [0.0] * self._count
        for feature, weight in _normalised(text).items():
            for number, other in self._weights.get(feature, ()):
                scores[number] += weight * other
        return scores


def _normalised(text: str) -> dict[str, float]:
    length = math.hypot(*(counts := features(text)).values())
    return {feature: count / length for feature, count in counts.items()}
