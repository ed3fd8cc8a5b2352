"""`ctx.memory`: a step's searches of a memory, and its writes to one."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from rigray.errors import BadInput, StepError, StoreError
from rigray.memory import arguments
from rigray.memory.access import Embed, Memory
from rigray.memory.store import Passage
from rigray.nodes.context import CallNotes, Context
from rigray.nodes.setup import NodeSetup
from rigray.spec.secrets import Scrubber, in_environment
from rigray.spec.values import digest

MEMORY = "memory"
log = logging.getLogger("rigray")


class Memories:
    """An actor's memories, each opened when it is first used."""

    def __init__(self, setup: NodeSetup) -> None:
        self._setup = setup
        self._open: dict[str, Memory] = {}
        self._looked_at: set[str] = set()

    def get(self, name: str | None) -> Memory:
        name = arguments.choose(self._setup.uses.get("memory", {}), name)
        if name not in self._open:
            memory = self._open[name] = Memory(name, self._setup.uses)
            self._setup.on_close(lambda: asyncio.to_thread(memory.store.close))
        return self._open[name]

    async def warn_if_empty(self, memory: Memory) -> None:
        if memory.name not in self._looked_at:
            self._looked_at.add(memory.name)
            if await asyncio.to_thread(memory.store.is_empty):
                log.warning('memory "%s" is empty, so nothing is found. Fill it with: rigray memory add', memory.name)


@contextlib.contextmanager
def _as_step_errors() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise StepError(str(error), error.code, final=True) from None
    except StoreError as error:
        raise StepError(str(error), error.code, transient=True) from None


class MemoryHandle:
    """What `ctx.memory()` returns. Its calls are journaled: a step that runs again finds what it found before."""

    def __init__(self, ctx: Context, name: str | None) -> None:
        self._ctx = ctx
        self._memories = ctx.setup.service(Memories)
        with _as_step_errors():
            self._memory = self._memories.get(name)

    async def search(self, query: Any, *, top_k: int = 5, min_score: float = 0.0, **filter: Any) -> list[Passage]:
        """Return the best passages. The filter's keys are `source`, `version`, `metadata` and `include_expired`."""
        memory = self._memory
        with _as_step_errors():
            arguments.check_limits(top_k, min_score)
            text, only = arguments.query_text(query), arguments.make_filter(**filter)

        async def perform(notes: CallNotes) -> list[Passage]:
            notes.detail = {"search": text, **filter}
            with _as_step_errors():
                if not (found := await memory.search(text, top_k, min_score, only, self._embedder(notes))):
                    await self._memories.warn_if_empty(memory)
            return found

        passages: list[Passage] = await self._ctx.journaled(
            MEMORY, memory.name, [text, top_k, min_score, only], perform
        )
        return passages

    async def add(
        self,
        text: str,
        *,
        source: str | None = None,
        version: str | None = None,
        expires: arguments.Expiry = None,
        metadata: dict[str, Any] | None = None,
        markdown: bool = False,
    ) -> dict[str, Any]:
        """Add a text. It waits for a person's review, unless the memory has `review: false`.

        It then takes the place of any with the same source and version. Returns `source`, `passages` and `pending`.
        """
        ctx, memory = self._ctx, self._memory
        if ctx.is_rehearsal:
            raise StepError(f'a shadow or a replay cannot write to memory "{memory.name}"', "call_refused", final=True)
        if isinstance(text, str):
            text = Scrubber(in_environment().values()).text(text)
        source = f"notes/{digest(ascii([text, metadata]), 12)}" if source is None else source
        options: dict[str, Any] = {"markdown": markdown, "version": version, "expires": expires, "metadata": metadata}
        with _as_step_errors():
            document = arguments.make_document(text, source, memory.chunk_tokens, **options)
            if not document.chunks:  # which would delete its source, with nothing to review
                raise BadInput(f'the text for memory "{memory.name}" is empty')
        document.pending, document.author = memory.needs_review, f"node {ctx.node} in run {ctx.run_id}"

        async def perform(notes: CallNotes) -> dict[str, Any]:
            notes.detail = {"add": document.source}
            with _as_step_errors():
                await memory.add([document], self._embedder(notes))
            return {"source": document.source, "passages": len(document.chunks), "pending": document.pending}

        added: dict[str, Any] = await ctx.journaled(MEMORY, memory.name, [text, source, version, metadata], perform)
        return added

    def _embedder(self, notes: CallNotes) -> Embed:
        async def embed(texts: list[str]) -> list[list[float]]:
            from rigray.nodes import model_calls

            return await model_calls.embed(self._ctx, notes, str(self._memory.embedding), texts)

        return embed
