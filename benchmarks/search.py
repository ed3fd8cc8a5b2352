"""Times searches of a large memory, by keyword and hybrid: `python -m benchmarks.search`.

Words follow Zipf's law, so the commonest are in nearly every passage. Each query is drawn from one passage, which
has to be found. The embeddings are made up: the time is the store's, without a model's.
"""

import argparse
import contextlib
import itertools
import secrets
import statistics
import tempfile
import time
from collections.abc import Iterator

import numpy as np

from rigray.memory import pgvector, sqlite
from rigray.memory.chunks import Chunk
from rigray.memory.store import Document, Filter, Store

TARGET_MS = 50
_VOCABULARY = 50_000
_WORDS_A_PASSAGE = 120
_PASSAGES_A_DOCUMENT = 10
_TOPICS = 500


class Corpus:
    def __init__(self, size: int, dimension: int) -> None:
        self.random = random = np.random.default_rng(0)
        syllables = [a + b for a in "bdfgklmnprtvz" for b in "aiou"]
        words = ["".join(parts) + "k" for parts in itertools.product(syllables, repeat=3)]
        self.words = np.array(words[:_VOCABULARY], object)
        weights = 1 / np.arange(1, _VOCABULARY + 1)
        self.ranks = random.choice(_VOCABULARY, (size, _WORDS_A_PASSAGE), p=weights / weights.sum())
        topics = random.standard_normal((_TOPICS, dimension), np.float32)
        self.vectors = topics[random.integers(_TOPICS, size=size)] + random.standard_normal(
            (size, dimension), np.float32
        )
        self.vectors /= np.linalg.norm(self.vectors, axis=1, keepdims=True)

    def text(self, ranks: np.ndarray) -> str:
        return " ".join(self.words[ranks])

    def documents(self, *, embedded: bool) -> Iterator[Document]:
        for start in range(0, len(self.ranks), _PASSAGES_A_DOCUMENT):
            rows = slice(start, start + _PASSAGES_A_DOCUMENT)
            chunks = [Chunk("", self.text(ranks)) for ranks in self.ranks[rows]]
            metadata = {"team": start // _PASSAGES_A_DOCUMENT % 100}
            yield Document(f"{start}.md", chunks, metadata=metadata, vectors=self.vectors[rows] if embedded else None)

    def queries(self, passage: int) -> dict[str, tuple[str, Filter]]:
        ranks = np.unique(self.ranks[passage])
        sentence = self.text(np.concatenate([ranks[:9], ranks[-3:]]))
        return {
            "3 rare words": (self.text(ranks[-3:]), Filter()),
            "9 common and 3 rare words": (sentence, Filter()),
            "5 common words": (self.text(ranks[:5]), Filter()),
            "12 words, filtered to 1%": (sentence, Filter(metadata={"team": passage // _PASSAGES_A_DOCUMENT % 100})),
        }


def measure(store: Store, corpus: Corpus, model: str | None, count: int) -> bool:
    """Print a row for each kind of query. Say whether all met the target."""
    started, documents = time.perf_counter(), corpus.documents(embedded=bool(model))
    while batch := list(itertools.islice(documents, 400)):
        store.put(batch, model)
    built = time.perf_counter()
    store.search("first", corpus.vectors[0] if model else None, model, 5, Filter())
    print(
        f"\n{'hybrid' if model else 'keyword'}: {len(corpus.ranks):,} passages stored in {built - started:.0f} s; "
        f"the first search took {(time.perf_counter() - built) * 1000:.0f} ms"
    )
    times: dict[str, list[float]] = {}
    for passage in corpus.random.integers(len(corpus.ranks), size=count).tolist():
        for kind, (query, only) in corpus.queries(passage).items():
            started = time.perf_counter()
            found = store.search(query, corpus.vectors[passage] if model else None, model, 5, only)
            times.setdefault(kind, []).append((time.perf_counter() - started) * 1000)
            is_there = corpus.text(corpus.ranks[passage]) in [result["text"] for result in found]
            if not (len(found) == 5 if kind == "5 common words" else is_there):
                raise SystemExit(f"{kind}: passage {passage} was not found")
    for kind, taken in times.items():
        print(f"  {kind:28} median {statistics.median(taken):5.1f} ms   p95 {np.percentile(taken, 95):5.1f} ms")
    return all(statistics.median(taken) < TARGET_MS for taken in times.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--dimension", type=int, default=384)
    parser.add_argument("--queries", type=int, default=50, help="of each kind")
    parser.add_argument("--postgres", metavar="URL", help="a scratch database with pgvector, in place of SQLite")
    arguments = parser.parse_args()
    corpus, met = Corpus(arguments.passages, arguments.dimension), []
    for model in (None, "made-up"):
        with tempfile.TemporaryDirectory() as folder:
            settings = {"path": folder, "url": arguments.postgres, "collection": f"benchmark_{secrets.token_hex(4)}"}
            opener = pgvector.open_store if arguments.postgres else sqlite.open_store
            with contextlib.closing(opener("benchmark", settings)) as store:
                met.append(measure(store, corpus, model, arguments.queries))
    print(f"\nEvery median is under {TARGET_MS} ms: {'yes' if all(met) else 'NO'}")


if __name__ == "__main__":
    main()
