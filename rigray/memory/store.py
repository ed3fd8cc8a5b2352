"""What a memory's store is given and gives back. A plugin's store implements `Store`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict

import numpy as np
from numpy.typing import NDArray

from rigray.errors import BadInput
from rigray.memory.chunks import Chunk

type Vectors = NDArray[np.float32]
"""Embeddings of length 1: a single one, or one in each row."""


class EmbeddingChanged(BadInput):
    """A memory is used with another embedding model, or dimension, than its passages have."""

    code = "embedding_changed"


@dataclass
class Document:
    """One version of a source, on its way into a store."""

    source: str
    chunks: list[Chunk]
    version: str | None = None
    expires: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    pending: bool = False
    """Whether it waits for review. Until then it is not found, and replaces nothing that is."""
    author: str = ""
    vectors: Vectors | None = None


@dataclass(frozen=True)
class Filter:
    """Which passages a search may find. None allows any source, and the version of each that was added last."""

    sources: list[str] | None = None
    versions: list[str] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    include_expired: bool = False


class Passage(TypedDict):
    """What a search finds. `score` is between 0 and 1, and `position` counts from 0 within the source."""

    text: str
    score: float
    source: str
    heading: str
    version: str | None
    position: int
    expires: str | None
    metadata: dict[str, Any]


class Entry(TypedDict):
    """A stored document. `status` is `current`, `superseded` by another version, `expired`, or `pending` review."""

    id: int
    source: str
    version: str | None
    status: str
    passages: int
    added: str
    expires: str | None
    author: str
    metadata: dict[str, Any]


class Store(Protocol):
    """Each method blocks, is atomic, may be called from any thread, and sees all that any process has written.

    `model` is the name of the embedding model, or None. A store whose passages have another raises `EmbeddingChanged`.
    """

    def search(self, query: str, vector: Vectors | None, model: str | None, top_k: int, only: Filter) -> list[Passage]:
        """Return the best passages, best first."""

    def refresh(self, documents: Sequence[Document], model: str | None) -> list[Document]:
        """Update the documents whose text is stored already. Return the others, which need `put`."""

    def put(self, documents: Sequence[Document], model: str | None) -> None:
        """Store documents, each in place of the one with its source and version."""

    def is_empty(self) -> bool:
        """Say whether there are no documents."""

    def entries(self, *, pending: bool = False) -> list[Entry]:
        """List the documents, or only those that wait for review."""

    def chunks(self, document: int) -> list[Chunk]:
        """Return a document's passages, in order."""

    def review(self, documents: Sequence[int], *, approve: bool) -> None:
        """Let pending documents be found, or delete them. If one is not pending, raise `NotFound` and do nothing."""

    def remove(self, documents: Sequence[int]) -> None:
        """Delete documents."""

    def replace_vectors(self, vectors: dict[int, Vectors | None], model: str | None) -> None:
        """Give every document new embeddings, or none. Raise `Conflict` if one is left out."""

    def close(self) -> None:
        """Let go of connections."""
