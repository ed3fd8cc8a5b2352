"""The sources' line to the inbox. Whatever arrives during one commit is sent together, and shares the next."""

from __future__ import annotations

import asyncio
import contextlib
import pkgutil
import threading
from collections import deque
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from rigray.client.connection import Connection
from rigray.errors import Overloaded, RigrayError, StoreError, Unavailable
from rigray.events.routing import Router
from rigray.journal.events import Arrival, Receipt, pack
from rigray.spec.events import Events

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment

BATCH = 500
_BATCH_BYTES = 8 * 2**20
_MAX_OFFERED = 10_000
_PAUSE_S = 0.25
_PATIENCE_S = 30.0
_SMALLEST_BATCH = 16
_FINISHING_S = 3.0


async def connect_to(name: str) -> Deployment:
    """Connect to another deployment, as `rigray.connect` does."""
    connect = pkgutil.resolve_name("rigray.app:connect")  # by name, since `app` assembles this package
    connecting: asyncio.Future[Deployment] = asyncio.get_running_loop().run_in_executor(None, connect, name)
    try:
        await asyncio.wait([connecting])
    except asyncio.CancelledError:  # which does not stop the thread
        connecting.add_done_callback(_close_unwanted)
        raise
    return connecting.result()


def _close_unwanted(connecting: asyncio.Future[Deployment]) -> None:
    if not connecting.exception():
        threading.Thread(target=connecting.result().close, daemon=True).start()


async def insist(connection: Connection, method: str, returns: Any, /, **arguments: Any) -> Any:
    """Make a request that may be repeated, until the scheduler takes it or is gone for good."""
    while True:
        try:
            return await connection.request_async(method, returns, **arguments)
        except Unavailable, StoreError:
            if connection.gone:
                raise
        await asyncio.sleep(_PAUSE_S)


async def unbroken[T](work: Coroutine[Any, Any, T]) -> T:
    """Await work that would be repeated if it were cut short. Being cancelled gives it a few seconds to finish."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task])  # `shield` would log an error that comes after the cancellation
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_FINISHING_S):
                await task
        raise
    return task.result()


def _size(arrival: Arrival) -> int:
    return len(arrival.payload) + len(arrival.input or b"")


class Intake:
    """What a source is given."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.rerouting = asyncio.Lock()
        """Held while a new revision's rules are being loaded."""
        self.latest_router = Router(Events(), {})
        self._offered: deque[tuple[Arrival, asyncio.Future[Receipt]]] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._window = BATCH
        """How many `deliver` sends at once. Behind a full queue, a whole batch would be sent again for each place."""

    async def router(self) -> Router:
        """Return the current revision's keys and rules, once they are loaded."""
        async with self.rerouting:
            return self.latest_router

    async def deliver(self, arrivals: Sequence[Arrival]) -> None:
        """Return once all are committed, in order. This waits out a full queue, and a scheduler that is down."""
        while arrivals := arrivals[await self.commit_first(arrivals) :]:
            await self.room()

    async def commit_first(self, arrivals: Sequence[Arrival]) -> int:
        """Commit as many of the first arrivals as there is room for, and say how many that was."""
        done = 0
        while done < len(arrivals):
            batch, size = list[Arrival](), 0
            for arrival in arrivals[done : done + self._window]:
                if size > _BATCH_BYTES:
                    break
                batch.append(arrival)
                size += _size(arrival)
            receipts = await insist(self.connection, "receive_events", list[Receipt], arrivals=pack(batch))
            taken = next((index for index, receipt in enumerate(receipts) if receipt.status == "full"), len(batch))
            done += taken
            if taken < len(batch):
                self._window = max(taken, _SMALLEST_BATCH)
                break
            self._window = min(2 * self._window, BATCH)
        return done

    async def room(self) -> None:
        """Return once another event would be taken."""
        await insist(self.connection, "event_room", None)

    async def offer(self, arrival: Arrival) -> Receipt:
        """Commit one arrival for a sender that is waiting, or raise `Overloaded` or `Unavailable`."""
        receipt = Receipt("full")
        if len(self._offered) < _MAX_OFFERED:
            future = asyncio.get_running_loop().create_future()
            self._offered.append((arrival, future))
            if self._sending is None or self._sending.done():
                self._sending = asyncio.create_task(self._send_offered())
            receipt = await future
        if receipt.status == "full":
            raise Overloaded("the event was not accepted: a queue or a quota is full. Send it again later.")
        return receipt

    async def _send_offered(self) -> None:
        while self._offered:
            batch, size = list[tuple[Arrival, asyncio.Future[Receipt]]](), 0
            while self._offered and len(batch) < BATCH and size <= _BATCH_BYTES:
                if not (entry := self._offered.popleft())[1].done():  # else its sender has hung up
                    batch.append(entry)
                    size += _size(entry[0])
            arrivals = pack([arrival for arrival, _ in batch])
            try:
                async with asyncio.timeout(_PATIENCE_S):
                    receipts = await self.connection.request_async("receive_events", list[Receipt], arrivals=arrivals)
            except (RigrayError, TimeoutError) as error:
                batch += self._offered
                self._offered.clear()
                why = str(error) or "the scheduler does not answer"
                receipts = [Unavailable(f"the event may not have been accepted: {why}") for _ in batch]
            for (_, future), receipt in zip(batch, receipts, strict=True):
                if not future.done():
                    (future.set_exception if isinstance(receipt, Exception) else future.set_result)(receipt)
