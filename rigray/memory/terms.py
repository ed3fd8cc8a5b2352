"""Turns text into the terms that it is found by, in scripts with spaces and without.

The terms are part of the stored format: a change here needs a new `tables.FORMAT`.
"""

import functools
import re
import threading
import unicodedata
from collections import Counter

import Stemmer

_UNSPACED = (  # Thai and Lao, Myanmar, Khmer, kana, Han, Hangul
    "\u0e01-\u0eff\u1000-\u1049\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
_RUN = re.compile(f"([{_UNSPACED}]+)")
_WORD = re.compile(r"[\w\u0900-\u0963\u0966-\u0dff]+")  # \w leaves out the vowel signs of Indic scripts
_IGNORED = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u200c\u200d\u2060\ufeff]")  # accents, joiners
_MAX_TERM_LENGTH = 64
_PART_OF_A_WORD = 0.25
_FILLERS = frozenset(
    """a an the and or but of to in on at by for from with as is are was were be been am do does did have has had
    i me my we our you your it its this that these those there what which who when where why how can could should
    would will s t about if so please""".split()  # noqa: SIM905
)
_stemmer, _stemming = Stemmer.Stemmer("english", 0), threading.Lock()


@functools.lru_cache(maxsize=200_000)
def _stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word[:_MAX_TERM_LENGTH]))


def _split(text: str) -> tuple[list[str], list[str]]:
    """Return a text's words, and its runs of scripts that put no space between words."""
    if text.isascii():
        return _WORD.findall(text.lower().replace("_", " ")), []
    plain = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    parts = _RUN.split(unicodedata.normalize("NFC", plain).replace("_", " "))
    return _WORD.findall(" ".join(parts[::2])), parts[1::2]


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]


def passage_terms(text: str) -> Counter[str]:
    """Count a text's stemmed words and, where there are no spaces, its characters and their pairs."""
    words, runs = _split(text)
    return Counter([*map(_stem, words), *(term for run in runs for term in (*run, *_pairs(run)))])


def query_terms(query: str) -> dict[str, float]:
    """Weigh a query's terms. Nothing in it is syntax, and English filler words count only if it has no others."""
    words, runs = _split(query)
    telling = [word for word in words if word not in _FILLERS]
    weights = {character: _PART_OF_A_WORD for run in runs if len(run) > 2 for character in run}
    weights.update(dict.fromkeys((pair for run in runs for pair in _pairs(run) or [run]), 1.0))
    return weights | dict.fromkeys(map(_stem, telling if telling or runs else words), 1.0)
