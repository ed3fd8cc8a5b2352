"""The keyword index: for each term and block, a packed list of the passages that have it. Scoring is BM25, in numpy.

FTS5 and PostgreSQL's text search score a row at a time, so a query with a common word takes too long in a large
memory. They also rank differently from each other.
"""

import math
import secrets
import struct
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rigray.journal.database import Database, select_among
from rigray.memory.tables import BLOCK
from rigray.memory.terms import query_terms

_ENTRY = np.dtype([("offset", "<u2"), ("count", "<u2"), ("length", "<u2")])
_pack = struct.Struct("<HHH").pack
_MAX_COUNT = 2**16 - 1
_K1, _B = 1.2, 0.75

Ids = NDArray[np.int64]


def update(database: Database, added: Mapping[int, Counter[str]], removed: Mapping[int, Counter[str]]) -> None:
    """Index some passages and forget others. Each is given as its id and its terms."""
    for block in {id // BLOCK for id in (*added, *removed)}:
        new, gone = ({id % BLOCK: terms for id, terms in p.items() if id // BLOCK == block} for p in (added, removed))
        _update_postings(database, block, new, gone)
        length = sum(terms.total() for terms in new.values()) - sum(terms.total() for terms in gone.values())
        database.execute(
            "INSERT INTO blocks VALUES (?, ?, ?, ?) ON CONFLICT (block) DO UPDATE SET stamp = excluded.stamp, "
            "passages = blocks.passages + excluded.passages, terms = blocks.terms + excluded.terms",
            [block, len(new) - len(gone), length, secrets.randbits(62)],
        )
    database.execute("DELETE FROM blocks WHERE passages = 0")


def _update_postings(
    database: Database, block: int, new: dict[int, Counter[str]], gone: dict[int, Counter[str]]
) -> None:
    appended: defaultdict[str, bytearray] = defaultdict(bytearray)
    for offset, terms in new.items():
        length = min(terms.total(), _MAX_COUNT)
        for term, count in terms.items():
            appended[term] += _pack(offset, count, length)
    shrunk = set[str]().union(*gone.values())
    touched = sorted(shrunk.union(appended))
    postings: dict[str, bytes] = dict(
        select_among(database, "SELECT term, entries FROM postings WHERE block = ? AND term IN", touched, [block])
    )
    stays = np.ones(BLOCK, bool)
    stays[list(gone)] = False
    for term in shrunk:
        entries = np.frombuffer(postings.get(term, b""), _ENTRY)
        postings[term] = entries[stays[entries["offset"]]].tobytes()
    rows = [(term, block, postings.get(term, b"") + appended.get(term, b"")) for term in touched]
    database.execute_many(
        "INSERT INTO postings VALUES (?, ?, ?) ON CONFLICT (term, block) DO UPDATE SET entries = excluded.entries",
        [row for row in rows if row[2]],
    )
    database.execute_many("DELETE FROM postings WHERE term = ? AND block = ?", [row[:2] for row in rows if not row[2]])


class KeywordScores:
    """Every passage's score for a query, from 0 to 1. An average passage that has each term once gets 0.76."""

    def __init__(self, database: Database, query: str) -> None:
        blocks = database.query("SELECT block, passages, terms FROM blocks ORDER BY block")
        total, rows = sum(block[1] for block in blocks), {block[0]: row for row, block in enumerate(blocks)}
        slope = np.float32(_K1 * _B * total / max(sum(block[2] for block in blocks), 1))
        weights = query_terms(query)
        postings: dict[str, list[tuple[int, bytes]]] = {term: [] for term in weights}
        for term, block, data in select_among(
            database, "SELECT term, block, entries FROM postings WHERE term IN", weights
        ):
            if block in rows:
                postings[term].append((rows[block] * BLOCK, data))
        self._blocks = np.array(list(rows), np.int64)
        self._scores = np.zeros(len(rows) * BLOCK, np.float32)
        self._full = 1e-9
        for term, parts in postings.items():
            entries = np.frombuffer(b"".join(data for _, data in parts), _ENTRY)
            weight = weights[term] * math.log(1 + (total - len(entries) + 0.5) / (len(entries) + 0.5))
            self._full += weight
            if parts:
                starts = np.repeat([start for start, _ in parts], [len(data) // _ENTRY.itemsize for _, data in parts])
                count = entries["count"].astype(np.float32)
                damping = count + _K1 * (1 - _B) + slope * entries["length"]
                self._scores[starts + entries["offset"]] += weight * (_K1 + 1) * count / damping

    def of(self, ids: Ids) -> NDArray[np.float64]:
        """Return the scores of these passages."""
        raw = self._scores[np.searchsorted(self._blocks, ids // BLOCK) * BLOCK + ids % BLOCK]
        return np.asarray(np.tanh(raw.astype(np.float64) / self._full))

    def best(self, limit: int, among: Ids | None) -> Ids:
        """Return the ids with the highest scores above 0."""
        if among is not None:
            among = among[self.of(among) > 0]
            return among[highest(self.of(among), limit)]
        places = np.flatnonzero(self._scores)
        places = places[highest(self._scores[places], limit)]
        ids: Ids = self._blocks[places // BLOCK] * BLOCK + places % BLOCK
        return ids


def highest(scores: NDArray[np.floating], limit: int) -> Ids:
    """Return the places of the highest scores, highest first. Among equals, the earlier place wins."""
    places = np.arange(len(scores))
    if len(scores) > limit:
        places = places[scores >= np.partition(scores, -limit)[-limit]]
    return places[np.argsort(-scores[places], kind="stable")[:limit]]
