"""A `Memory`: a store together with its embedding model. Steps and outside callers both go through it."""

import asyncio
import pkgutil
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import numpy as np

from rigray.errors import StepError
from rigray.memory.store import Document, Filter, Passage, Store, Vectors
from rigray.models.tokens import split_text

Embed = Callable[[list[str]], Awaitable[list[list[float]]]]


class Memory:
    """`uses` holds the settings of the memory and of its model, as `NodeSetup.uses` does."""

    def __init__(self, name: str, uses: dict[str, dict[str, Any]]) -> None:
        settings = uses["memory"][name]
        self.name = name
        self.chunk_tokens: int = settings["chunk_tokens"]
        self.needs_review: bool = settings["review"]
        self.embedding: str | None = settings["embedding"]
        self.model: str | None = uses["models"][self.embedding]["model"] if self.embedding else None
        self.store: Store = pkgutil.resolve_name(settings["opened_by"])(name, settings)

    async def search(self, query: str, top_k: int, min_score: float, only: Filter, embed: Embed) -> list[Passage]:
        if not query.strip():
            return []
        vector = None
        if self.model:  # a query longer than a passage is embedded in parts, since the model may take no more
            parts = [part for part in split_text(query, self.chunk_tokens) if part.strip()]
            vector = _unit(np.average(self._checked(await embed(parts)), 0, list(map(len, parts))))
        found = await asyncio.to_thread(self.store.search, query, vector, self.model, top_k, only)
        return [passage for passage in found if passage["score"] >= min_score]

    async def add(self, documents: Sequence[Document], embed: Embed) -> list[Document]:
        """Store documents. Return those whose text was new or had changed: only they are embedded."""
        changed = await asyncio.to_thread(self.store.refresh, documents, self.model)
        if changed:
            await self.give_vectors(changed, embed)
            await asyncio.to_thread(self.store.put, changed, self.model)
        return changed

    async def give_vectors(self, documents: Sequence[Document], embed: Embed) -> None:
        if self.model and (texts := [chunk.searched for document in documents for chunk in document.chunks]):
            ends = np.cumsum([len(document.chunks) for document in documents])
            for document, vectors in zip(documents, np.split(self._checked(await embed(texts)), ends), strict=False):
                document.vectors = vectors

    def _checked(self, embeddings: list[list[float]]) -> Vectors:
        if (
            len(set(map(len, embeddings))) > 1
            or not embeddings[0]
            or not np.isfinite(rows := np.array(embeddings)).all()
        ):
            raise StepError(f'model "{self.embedding}" gave embeddings that cannot be compared', "bad_reply")
        return _unit(rows)


def _unit(vectors: Any) -> Vectors:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30), np.float32)
