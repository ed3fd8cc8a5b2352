"""A `Run`: a handle to one input's trip through a topology."""

import asyncio
import concurrent.futures
import contextlib
import queue
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rigray.client.connection import Connection
from rigray.client.submitting import submission
from rigray.errors import run_error
from rigray.journal.history import RunDetail, RunInfo, StepInfo
from rigray.spec.messages import Outcome, Progress, Wait
from rigray.spec.values import decode

_STREAM_BUFFER = 10_000


def output_of(outcome: Outcome) -> Any:
    if outcome.failure is not None:
        raise run_error(outcome.failure, outcome.run)
    return decode(outcome.value)


@dataclass(frozen=True)
class Update:
    """Something that happened in a run.

    `kind` is `started`, `finished` or `failed` for a step; `token` for provisional text; `reset` when a step's text
    so far is void; `lagged`, where a slow reader has missed some; or a `Question`'s kind, with its id as `text`.
    """

    kind: str
    node: str
    step: str
    text: str


class Run:
    """A handle to a run. The run goes on whether or not anyone holds one."""

    def __init__(self, connection: Connection, id: str, revision: int) -> None:
        self.id = id
        self.revision = revision
        """The revision that it started on."""
        self._connection = connection

    @property
    def connection(self) -> Connection:
        """The line to the scheduler, for rigray's own parts. It is not a stable interface."""
        return self._connection

    @property
    def status(self) -> str:
        """`queued`, `running`, `parked`, `succeeded`, `failed` or `cancelled`."""
        return self._connection.request("run", RunInfo, run_id=self.id).status

    @property
    def warnings(self) -> list[str]:
        """The failures that `on_error` absorbed."""
        return self.detail().warnings

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the output. Raises `RunFailed`, or `TimeoutError`, after which the run goes on."""
        try:
            return output_of(self._connection.ask(Wait(self._connection.next_ticket(), self.id), timeout))
        except TimeoutError:
            raise TimeoutError(
                f"run {self.id} has not ended after {timeout:g} s. It goes on; app.pending() says if it needs an answer"
            ) from None

    async def aresult(self) -> Any:
        """Await the output."""
        return output_of(await self._connection.ask_async(Wait(self._connection.next_ticket(), self.id)))

    def cancel(self) -> bool:
        """Stop the run's steps and end it. Return False if it had already ended."""
        return self._connection.request("cancel", bool, run_id=self.id)

    def fork(self, from_node: str | Sequence[str], *, latest: bool = False) -> Run:
        """Start a new run that reuses this one's results, but runs `from_node` and all that follows from it again.

        Those steps run for real, with their effects. `draft@2` names a later pass of a loop. The new run is on this
        one's revision or, with `latest`, on the current one.
        """
        id, revision = self._connection.request(
            "fork",
            tuple[str, int],
            run_id=self.id,
            from_nodes=[from_node] if isinstance(from_node, str) else from_node,
            latest=latest,
            new_id=submission(self._connection, None, wait=False).run,
        )
        return Run(self._connection, id, revision)

    def steps(self) -> list[StepInfo]:
        """Return its steps so far, each with its input, output, version, attempts and calls."""
        return self.detail().steps

    def detail(self) -> RunDetail:
        """Return all that the journal holds about it."""
        return self._connection.request("run_detail", RunDetail, run_id=self.id)

    def stream(self) -> Iterator[Update]:
        """Yield the text streamed so far and the open questions, then what happens until the run ends."""
        updates, ended = queue.SimpleQueue[Update | None](), concurrent.futures.Future[Outcome]()
        with self._followed(updates, ended):
            yield from iter(updates.get, None)
        ended.result()

    async def astream(self) -> AsyncIterator[Update]:
        """Like `stream`, for `async for`."""
        updates, ended = queue.SimpleQueue[Update | None](), concurrent.futures.Future[Outcome]()
        loop, stirred = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the reader has gone, and its loop with it
                loop.call_soon_threadsafe(stirred.set)

        with self._followed(updates, ended, wake):
            while True:
                while updates.empty():
                    await stirred.wait()
                    stirred.clear()
                if (update := updates.get()) is None:
                    break
                yield update
        ended.result()

    @contextlib.contextmanager
    def _followed(
        self,
        updates: queue.SimpleQueue[Update | None],
        ended: concurrent.futures.Future[Outcome],
        wake: Callable[[], None] = lambda: None,
    ) -> Iterator[None]:
        """Fill a queue from the connection's thread, and end it with None."""
        connection, is_lagging = self._connection, False

        def put(update: Update | None) -> None:
            updates.put(update)
            wake()

        def take(new: Progress) -> None:
            nonlocal is_lagging
            was_lagging, is_lagging = is_lagging, updates.qsize() >= _STREAM_BUFFER
            if not (is_lagging and was_lagging):
                put(Update("lagged", "", "", "") if is_lagging else Update(new.kind, new.node, new.step, new.text))

        connection.followers[ticket := connection.next_ticket()] = take
        ended.add_done_callback(lambda _: put(None))
        try:
            connection.send(Wait(ticket, self.id, follow=True), ended)
            yield
        finally:
            connection.abandon(ticket, cancel=False)

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def _repr_html_(self) -> str | None:
        from rigray.client.display import run_html

        return run_html(self)
