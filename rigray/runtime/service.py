"""Keeps a deployment's scheduler going: after a commit error it starts afresh from the journal, as after a crash."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from rigray.errors import AlreadyOwned, RigrayError
from rigray.journal.database import open_database
from rigray.journal.sqlite import IN_MEMORY
from rigray.journal.writer import Journal, Superseded
from rigray.runtime.hosts import Host
from rigray.runtime.links import Link
from rigray.runtime.scheduler import Scheduler

log = logging.getLogger("rigray")
_MAX_PAUSE_S = 2.0


@dataclass(frozen=True)
class Launch:
    """What a scheduler is started with, each time."""

    name: str
    store: str
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    endpoint_file: str | None = None
    """Where to write the scheduler's address, for `connect` from the same folder."""
    start_timeout_s: float | None = None


class Service:
    def __init__(self, launch: Launch, host: Host) -> None:
        self.scheduler: Scheduler | None = None
        self.on_closed: Callable[[], None] = lambda: None
        """Called before callers are told that the deployment is gone."""
        self._launch = launch
        self._host = host
        self._secrets = dict(launch.secrets)

    async def open(self, *, serve: bool) -> None:
        """Take the lease and resume. Raises if the store is owned or cannot be used."""
        launch = self._launch
        journal = await asyncio.to_thread(
            lambda: Journal(open_database(launch.store, launch.name, create=True), launch.name)
        )
        scheduler = None
        try:
            self.scheduler = scheduler = Scheduler(launch.name, journal, self._host, self._secrets)
            await scheduler.start(serve=serve)
        except BaseException as error:
            if scheduler:
                scheduler.end(error)
            journal.close()
            raise

    def accept(self, link: Link) -> None:
        if self.scheduler and not self.scheduler.is_closed:
            self.scheduler.accept(link)
        else:
            link.close()

    async def run(self) -> None:
        """Serve until the deployment is shut down or superseded. Its workers are then gone, and its store is free."""
        while True:
            scheduler = self.scheduler
            assert scheduler is not None
            error = await scheduler.ended
            if error is None or isinstance(error, Superseded) or self._launch.store == IN_MEMORY:
                break
            log.error(
                "the scheduler reloads after an error: %s",
                error,
                exc_info=None if isinstance(error, RigrayError) else error,
            )
            scheduler.callers.close(for_good=False)
            scheduler.journal.close()
            if not await self.reopen(serve=scheduler.fleet.is_active):
                return
        if error is not None:
            log.error("the scheduler stops: %s", error, exc_info=None if isinstance(error, RigrayError) else error)
        if not isinstance(error, Superseded):  # else the workers may be the new owner's by now
            await self._host.close()
        scheduler.journal.close()
        self.on_closed()
        scheduler.callers.close(for_good=True)

    async def reopen(self, *, serve: bool) -> bool:
        """Try until the store works again. Return False if someone else has taken it."""
        pause_s = 0.05
        while True:
            await asyncio.sleep(pause_s)
            try:
                await self.open(serve=serve)
            except AlreadyOwned as error:
                log.error("the scheduler stops: %s", error)
                return False
            except RigrayError as error:
                log.warning("%s", error)
                pause_s = min(pause_s * 2, _MAX_PAUSE_S)
            else:
                return True
