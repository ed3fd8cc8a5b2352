"""What an author may say about memories, and about the `retriever` node."""

import os
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, computed_field

from rigray.spec.fields import Flag, Identifier, Number, Positive, ServiceSpec, Spec, Text
from rigray.spec.nodes import NodeSpec


class MemorySpec(ServiceSpec):
    """The base of every memory type's spec. A plugin subclasses it, and names the function that opens its store."""

    opener: ClassVar[str]
    """`module:function`. Given the memory's name and settings, it returns a `rigray.memory.store.Store`."""

    type: str
    embedding: Text | None = None
    """The entry under `models` that makes embeddings. Without one, search is by keyword alone."""
    chunk_tokens: Annotated[Positive, Field(ge=20, le=8000)] = 300
    """The most tokens in a passage, at three bytes each."""
    review: Flag = True
    """Whether what a node writes waits for a person's approval before it is found."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def opened_by(self) -> str:
        """The `opener`, among the settings, so that an actor need not import the spec."""
        return self.opener

    def needs(self) -> dict[str, list[str]]:
        return {"models": [self.embedding]} if self.embedding else {}


def _absolute(path: str) -> str:
    """An actor's working directory is not the deployer's."""
    if not path or "\0" in path:
        raise ValueError("name a file, or a folder with / at its end")
    if path.startswith("${"):  # a variable that is filled in later
        return path
    return os.path.abspath(os.path.expanduser(path)) + "/" * path.endswith("/")


class SqliteMemorySpec(MemorySpec):
    """A memory in one SQLite file."""

    opener = "rigray.memory.sqlite:open_store"

    path: Annotated[str, AfterValidator(_absolute)] = Field(".rigray/memory/", validate_default=True)
    """The file or, with `/` at its end, a folder in which the file is `NAME.sqlite`."""

    def pinned(self) -> dict[str, Any]:
        """Give the keys that a revision stores as resolved, so that an edit from another folder keeps them."""
        return {"path": self.path}


class PgvectorMemorySpec(MemorySpec):
    """A memory in PostgreSQL, with the pgvector extension for its embeddings."""

    opener = "rigray.memory.pgvector:open_store"

    url: Text
    """Such as `postgresql://user@host/database`."""
    collection: Identifier | None = None
    """Its name in the database. By default, its name under `memory`."""


class FilterSpec(Spec):
    """Which passages a search may find. Texts are templates."""

    source: Text | list[Text] | None = None
    """A source, a folder with `/` at its end, or a list of those."""
    version: Text | list[Text] | None = None
    """By default, the version of each source that was added last."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """For each key, the value that a document must have, or a list of which it must have one."""
    include_expired: Flag = False


class RetrieverSpec(NodeSpec):
    """Searches a memory, and gives the best passages with their scores and metadata."""

    runner = "rigray.nodes.retriever:build"
    template_keys = ("query", "filter")
    takes_value = False
    only_reads = True

    memory: Text | None = None
    """With one memory, it can be left out."""
    query: Text = "{{ value }}"
    top_k: Annotated[Positive, Field(le=1000)] = 5
    min_score: Annotated[Number, Field(le=1)] = 0.0
    filter: FilterSpec = Field(default_factory=FilterSpec)

    def uses(self) -> dict[str, list[str] | None]:
        return {"memory": None if self.memory is None else [self.memory]}

    def check_uses(self, uses: dict[str, dict[str, Any]]) -> Iterator[tuple[str, str]]:
        if self.memory is None and len(names := list(uses.get("memory", ()))) != 1:
            remedy = (
                f"Name one of them: {', '.join(names)}" if names else "Add one, as in memory: {notes: {type: sqlite}}"
            )
            yield "memory", f"has {'several memories' if names else 'no memory'} to search. {remedy}"

    def templates(self) -> Iterator[tuple[str, Any]]:
        yield "query", self.query
        yield "filter", self.filter.model_dump()

    def input_json_schema(self) -> dict[str, Any] | None:
        return {"type": "string", "description": "What to search for."} if self.query == "{{ value }}" else None

    def output_json_schema(self) -> dict[str, Any] | None:
        text, optional = {"type": "string"}, {"type": ["string", "null"]}
        fields = {"text": text, "score": {"type": "number"}, "source": text, "heading": text, "version": optional}
        fields |= {"position": {"type": "integer"}, "expires": optional, "metadata": {"type": "object"}}
        return {"type": "array", "items": {"type": "object", "properties": fields, "required": list(fields)}}
