"""What the scheduler needs from a host, and the `local` host, which runs workers in the scheduler's own event loop."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from rigray.runtime.links import Link, memory_pair
from rigray.runtime.worker import Assignment, Worker


class Host(Protocol):
    async def start(self, assignment: Assignment, epoch: int) -> None:
        """Start a worker, load its code, and have it connect. Raises `DeployFailed`."""

    async def survivors(self) -> list[str]:
        """Return the ids of the workers that an earlier scheduler left."""

    async def reattach(self, worker: str, epoch: int) -> dict[str, str]:
        """Have a survivor connect. Return the credentials that it was given."""

    async def stop(self, worker: str, *, force: bool) -> None:
        """End a worker. Unless forced, it first closes what it has open. If forced, wait until it must be dead."""

    def settled(self) -> None:
        """No worker is being started, so there is time to prepare for the next."""

    async def close(self) -> None: ...


class LocalHost:
    accept: Callable[[Link], None]

    def __init__(self) -> None:
        self._workers: dict[str, Worker] = {}

    async def start(self, assignment: Assignment, epoch: int) -> None:
        worker = Worker(assignment, shared_process=True)
        await worker.load()
        self._workers[assignment.worker] = worker
        await self.reattach(assignment.worker, epoch)

    async def survivors(self) -> list[str]:
        return list(self._workers)

    async def reattach(self, worker: str, epoch: int) -> dict[str, str]:
        ours, theirs = memory_pair()
        self.accept(theirs)
        self._workers[worker].attach(ours)
        return {}

    async def stop(self, worker: str, *, force: bool) -> None:
        """A thread that will not stop can only be abandoned."""
        if stopped := self._workers.pop(worker, None):
            if stopped.link:
                stopped.link.close()
            await stopped.close()

    def settled(self) -> None:
        pass

    async def close(self) -> None:
        await asyncio.gather(*(self.stop(worker, force=False) for worker in list(self._workers)))
