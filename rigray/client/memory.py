"""A topology's memory from outside its runs: filling it, searching it, and reviewing what nodes have written."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rigray.errors import BadInput, DeployFailed, NotFound, suggest
from rigray.memory import arguments, files
from rigray.memory.access import Embed, Memory
from rigray.memory.store import Document, Entry, Passage
from rigray.runtime import endpoints
from rigray.runtime.loops import LoopThread
from rigray.spec.secrets import reveal
from rigray.spec.values import digest

if TYPE_CHECKING:
    from rigray.models.roster import Models
    from rigray.topology.graph import TopologyGraph

_PASSAGES_A_COMMIT = {False: 4000, True: 500}
"""Without and with embeddings, which are slow to make again after an interruption."""
_TEXTS_A_STEP = 64
_FROM_A_FILE = "file"


@dataclass
class Added:
    """What adding did. Documents are counted, apart from `passages`, which counts those that were written."""

    added: int = 0
    unchanged: int = 0
    passages: int = 0
    empty: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The files in folders that do not have a text suffix."""
    gone: list[str] = field(default_factory=list)
    """The sources in those folders whose files are no longer there. With `prune`, they have been removed."""


def open_memory(graph: TopologyGraph | str | os.PathLike[str], name: str | None = None) -> MemoryClient:
    """Open a memory of a graph, or of a topology file, whether or not that is deployed. With one, leave out `name`."""
    from rigray.topology.documents import load
    from rigray.topology.freeze import freeze
    from rigray.topology.graph import TopologyGraph
    from rigray.topology.problems import snake

    whole = load(graph) if isinstance(graph, str | os.PathLike) else graph
    memories = whole.settings.get("memory") or {}
    name = arguments.choose(memories, name)
    # Only this memory and its model, so that the rest of the topology's variables need not be set.
    part, models = TopologyGraph(whole.id), whole.settings.get("models") or {}
    part.places = whole.places
    part.settings["memory"] = {name: memories[name]}
    embedding = str(memories[name].get("embedding"))
    if embedding in models:
        own = {key: setting for key, setting in models[embedding].items() if snake(key) != "fallback"}
        models = {embedding: own}
    if "embedding" in memories[name]:
        part.settings["models"] = models
    part.settings["environment"] = whole.settings.get("environment")
    part.add_node("memory", type="retriever", memory=name)
    package = freeze(part)
    [version] = package.revision.versions.values()
    try:
        return MemoryClient(name, reveal(version.uses, package.secrets))
    except DeployFailed as error:
        raise BadInput(str(error)) from None


def _of_source(entries: list[Entry], source: str | None) -> list[Entry]:
    if source and source.endswith("/"):
        return [entry for entry in entries if entry["source"].startswith(source)]
    return [entry for entry in entries if source in (None, entry["source"])]


class MemoryClient:
    """What `rigray.open_memory` returns. What it adds needs no review."""

    def __init__(self, name: str, uses: dict[str, dict[str, Any]]) -> None:
        self.name = name
        self._uses = uses
        self._memory = Memory(name, uses)
        self._store = self._memory.store
        self._models: Models | None = None
        self._thread = LoopThread(f"rigray-memory-{name}")

    def search(self, query: str, *, top_k: int = 5, min_score: float = 0.0, **filter: Any) -> list[Passage]:
        """Return the best passages. The filter's keys are `source`, `version`, `metadata` and `include_expired`."""
        arguments.check_limits(top_k, min_score)
        text, only = arguments.query_text(query), arguments.make_filter(**filter)
        return self._thread.run(self._memory.search(text, top_k, min_score, only, self._embedder()))

    def add(
        self,
        text: str,
        *,
        source: str | None = None,
        version: str | None = None,
        expires: arguments.Expiry = None,
        metadata: dict[str, Any] | None = None,
        markdown: bool = False,
    ) -> Added:
        """Add a text, in place of any with the same source and version. By default, the source is a hash of it."""
        source = f"texts/{digest(ascii(text), 12)}" if source is None else source
        options: dict[str, Any] = {"markdown": markdown, "version": version, "expires": expires, "metadata": metadata}
        return self._add([arguments.make_document(text, source, self._memory.chunk_tokens, **options)])

    def add_files(
        self,
        *paths: str | os.PathLike[str],
        version: str | None = None,
        expires: arguments.Expiry = None,
        metadata: dict[str, Any] | None = None,
        prune: bool = False,
        progress: bool = True,
    ) -> Added:
        """Add text and Markdown files, and those in folders. If one cannot be read, none is added.

        Each is stored whole or not at all, and one that has not changed is not embedded again. `prune` removes
        this version of the files that have left those folders.
        """
        from tqdm import tqdm

        def read(path: Path) -> Document:
            document = arguments.make_document(
                files.read_text(path), path.as_posix(), self._memory.chunk_tokens,
                markdown=path.suffix.lower() in files.MARKDOWN, version=version, expires=expires, metadata=metadata,
            )  # fmt: skip
            document.author = _FROM_A_FILE
            return document

        found, others = files.find_files(paths)
        total = sum(
            len(read(path).chunks) for path in tqdm(found, "reading", unit="file", delay=1, disable=not progress)
        )
        with tqdm(desc=self.name, total=total, unit="passage", delay=1, disable=not progress) as bar:
            added = self._add(map(read, found), bar.update)
        added.skipped = [path.as_posix() for path in others]
        folders = [Path(source) for source in map(files.source_of, paths) if os.path.isdir(source)]
        gone = [
            entry
            for entry in (self._store.entries() if folders else ())
            if entry["author"] == _FROM_A_FILE
            and entry["version"] == (version or None)
            and any(folder in Path(entry["source"]).parents for folder in folders)
            and not os.path.exists(entry["source"])
        ]
        added.gone = [entry["source"] for entry in gone]
        if prune:
            self._store.remove([entry["id"] for entry in gone])
        return added

    def _add(self, documents: Iterable[Document], advance: Callable[[int], object] = bool) -> Added:
        if Path(endpoints.HOME).resolve() in Path(self._uses["memory"][self.name].get("path", ""), "file").parents:
            endpoints.home()  # which keeps it private, and out of git
        added = Added()
        for batch in self._batches(documents):
            changed = self._thread.run(self._memory.add(batch, self._embedder(advance)))
            written = sum(len(document.chunks) for document in changed)
            added.added += sum(bool(document.chunks) for document in changed)
            added.unchanged += len(batch) - len(changed)
            added.passages += written
            added.empty += [document.source for document in changed if not document.chunks]
            advance(sum(len(document.chunks) for document in batch) - written * bool(self._memory.model))
        return added

    def _batches(self, documents: Iterable[Document]) -> Iterator[list[Document]]:
        batch, size = [], 0
        for document in documents:
            batch.append(document)
            if (size := size + len(document.chunks)) >= _PASSAGES_A_COMMIT[bool(self._memory.model)]:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _embedder(self, advance: Callable[[int], object] = bool) -> Embed:
        async def embed(texts: list[str]) -> list[list[float]]:
            from rigray.models.roster import Models

            self._models = self._models or Models(self._uses["models"])
            model, vectors = self._models.get(str(self._memory.embedding)), []
            for start in range(0, len(texts), _TEXTS_A_STEP):
                vectors += await model.embed(part := texts[start : start + _TEXTS_A_STEP])
                advance(len(part))
            return vectors

        return embed

    def documents(self, source: str | None = None) -> list[Entry]:
        """List the documents: all, or those of a source, or of a folder with `/` at its end."""
        return _of_source(self._store.entries(), source)

    def pending(self) -> list[dict[str, Any]]:
        """List what nodes have written that waits for review, each with its `text`."""
        return [
            {**entry, "text": "\n\n".join(chunk.searched for chunk in self._store.chunks(entry["id"]))}
            for entry in self._store.entries(pending=True)
        ]

    def approve(self, *ids: int) -> None:
        """Let pending documents be found, each in place of any with the same source and version."""
        self._store.review(ids, approve=True)

    def reject(self, *ids: int) -> None:
        """Delete pending documents."""
        self._store.review(ids, approve=False)

    def remove(self, *sources: str, version: str | None = None) -> int:
        """Delete sources, or folders with `/` at their end: every version, or one. Return how many documents went."""
        ids, everything = set[int](), self.documents()
        for source in sources:
            entries = _of_source(everything, source)
            if not (chosen := {entry["id"] for entry in entries if version in (None, entry["version"])}):
                what = f'version "{version}" of "{source}"' if entries else f'source "{source}"'
                known = {e["version"] or "" for e in entries} - {""} if entries else {e["source"] for e in everything}
                raise NotFound(f'memory "{self.name}" has no {what}.{suggest(version if entries else source, known)}')
            ids |= chosen
        self._store.remove(sorted(ids))
        return len(ids)

    def clear(self) -> int:
        """Delete every document, and return how many there were."""
        ids = [entry["id"] for entry in self._store.entries()]
        self._store.remove(ids)
        return len(ids)

    def reindex(self, *, progress: bool = True) -> int:
        """Embed every passage with the model that the memory has now, or drop the embeddings if it has none.

        The old ones serve until all the new ones are there. Return the number of passages.
        """
        from tqdm import tqdm

        documents = {e["id"]: Document(e["source"], self._store.chunks(e["id"])) for e in self._store.entries()}
        total = sum(len(document.chunks) for document in documents.values())
        with tqdm(desc=self.name, total=total, unit="passage", delay=1, disable=not progress) as bar:
            for batch in self._batches(documents.values()):
                self._thread.run(self._memory.give_vectors(batch, self._embedder(bar.update)))
        self._store.replace_vectors({id: document.vectors for id, document in documents.items()}, self._memory.model)
        return total

    def close(self) -> None:
        """Let go of the store and the model."""
        if models := self._models:
            self._models = None
            self._thread.run(models.close())
        self._store.close()
        self._thread.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
