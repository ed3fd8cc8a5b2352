"""Answers a search: takes candidates by keyword and by embedding, applies the filter, and ranks them by both."""

import datetime
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from rigray.journal.database import Database, marks, select_among
from rigray.memory.keywords import Ids, KeywordScores, highest
from rigray.memory.store import Filter, Passage, Vectors
from rigray.spec.values import decode, digest, encode

Nearest = Callable[[int, Ids | None], tuple[Ids, Vectors]]
"""Gives up to so many passages, of all or of the given ones, that are nearest to the query, with their cosines."""

_MEANING_SHARE = 0.6
_CANDIDATES = 100


def search(database: Database, query: str, nearest: Nearest | None, top_k: int, only: Filter) -> list[Passage]:
    keywords, allowed = KeywordScores(database, query), _Allowed(database, only)
    ids = allowed.best(keywords.best, top_k, is_exact=True)
    scores = keywords.of(ids)
    if nearest is not None:
        ids = np.union1d(ids, allowed.best(lambda limit, among: nearest(limit, among)[0], top_k, is_exact=False))
        ids, cosines = nearest(len(ids), ids)
        scores = _MEANING_SHARE * np.clip(cosines, 0, 1) + (1 - _MEANING_SHARE) * keywords.of(ids)
    best = {int(ids[place]): round(float(scores[place]), 4) for place in highest(scores, top_k)}
    return _passages(database, best)


def _passages(database: Database, scores: dict[int, float]) -> list[Passage]:
    rows = list(select_among(database, "SELECT id, document, heading, text FROM passages WHERE id IN", scores))
    sql = "SELECT id, source, version, expires, metadata FROM documents WHERE id IN"
    documents = {id: rest for id, *rest in select_among(database, sql, {row[1] for row in rows})}
    found = {}
    for id, document, heading, text in rows:
        source, version, expires, metadata = documents[document]
        found[id] = Passage(
            text=text, score=scores[id], source=source, heading=heading, version=version or None,
            position=id - document, expires=iso_time(expires), metadata=decode(metadata),
        )  # fmt: skip
    return [found[id] for id in scores]


class _Allowed:
    """The passages that a filter lets through. They are listed only if too few of the best overall are among them."""

    def __init__(self, database: Database, only: Filter) -> None:
        self._database = database
        self._where, self._parameters = _condition(only)
        self._all: Ids | None = None

    def best(self, rank: Callable[[int, Ids | None], Ids], top_k: int, *, is_exact: bool) -> Ids:
        """An approximate index can come up with nothing, where all that is near has been deleted."""
        limit = max(_CANDIDATES, 2 * top_k)
        if self._all is None:
            ranked = rank(limit, None)
            # Not a join, which a planner without statistics may start from the documents.
            document = f"SELECT 1 FROM documents d WHERE d.id = p.document AND {self._where}"
            sql = f"SELECT id FROM passages p WHERE ({document}) = 1 AND id IN"
            passing = select_among(self._database, sql, ranked.tolist(), self._parameters)
            ids = ranked[np.isin(ranked, [id for (id,) in passing])]
            if len(ids) >= top_k or (is_exact and len(ranked) < limit):
                return ids
            spans = self._database.query(f"SELECT id, size FROM documents d WHERE {self._where}", self._parameters)
            firsts, sizes = np.array(sorted(spans), np.int64).reshape(-1, 2).T
            self._all = np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return rank(limit, self._all)


def _condition(only: Filter) -> tuple[str, list[Any]]:
    parts, parameters = ["d.pending = 0"], list[Any]()
    if only.versions is None:
        parts.append("d.latest = 1")
    else:
        parts.append(f"d.version IN ({marks(only.versions)})")
        parameters += only.versions
    if only.sources is not None:
        folders = [source for source in only.sources if source.endswith("/")]
        tests = [f"d.source IN ({marks(only.sources)})", *["substr(d.source, 1, ?) = ?"] * len(folders)]
        parts.append(f"({' OR '.join(tests)})")
        parameters += [*only.sources, *(part for folder in folders for part in (len(folder), folder))]
    for key, value in only.metadata.items():
        wanted = labels({key: value})
        parts.append(f"EXISTS (SELECT 1 FROM labels WHERE document = d.id AND label IN ({marks(wanted)}))")
        parameters += wanted
    if not only.include_expired:
        parts.append("(d.expires IS NULL OR d.expires > ?)")
        parameters.append(time.time())
    return " AND ".join(parts), parameters


def labels(metadata: dict[str, Any]) -> list[str]:
    """Give what metadata is matched by: a label for each value, or item of a list. `7` and `"7"` have the same."""
    return sorted(
        {
            digest([key, item if isinstance(item, str) else encode(item).decode()], 32)
            for key, value in metadata.items()
            for item in (value if isinstance(value, list) else [value])
        }
    )


def iso_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="seconds")
