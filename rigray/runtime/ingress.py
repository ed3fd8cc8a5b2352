"""The scheduler's side of the ingress: starting it, telling it about revisions, and answering what only it asks."""

from __future__ import annotations

import asyncio
import weakref
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from rigray.core.board import Commands
from rigray.core.engine import FINISHED
from rigray.core.restore import restore
from rigray.core.state import Run
from rigray.errors import BadInput, Conflict, Overloaded, RigrayError
from rigray.runtime.callers import Caller
from rigray.runtime.extension import Extension
from rigray.runtime.hosts import Host, LocalHost
from rigray.runtime.ingress_places import (
    IN_USE,
    STOP_TIMEOUT_S,
    Address,
    InProcess,
    Place,
    Served,
    Wanted,
    api_node,
    listening_socket,
)
from rigray.spec.messages import Reply
from rigray.spec.revision import Revision
from rigray.spec.values import NULL, digest

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

_places: weakref.WeakKeyDictionary[Host, Place] = weakref.WeakKeyDictionary()
"""By host, since the ingress outlives a scheduler that reloads."""


class Ingress(Extension):
    """Has the ingress started on request, and stops its intake before a shutdown."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._changed: asyncio.Event | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._endings: dict[str, asyncio.Event] = {}

    def _place(self) -> Place:
        host = self._scheduler.host
        if host not in _places:
            if isinstance(host, LocalHost):
                _places[host] = InProcess(self._scheduler.name, weakref.proxy(host))
            else:
                from rigray.runtime.ingress_actor import OnRay
                from rigray.runtime.ray_host import RayHost

                assert isinstance(host, RayHost)
                _places[host] = OnRay(host.launch)
        return _places[host]

    async def on_serve(self, wanted: Wanted) -> str:
        """Start the ingress, unless it is there already. Return its URL."""
        place = self._place()
        async with place.lock:
            current = await place.address()
            address = wanted.given(current)
            if current is None:
                current = await _start(place, address)
            elif current != address:
                raise Conflict(
                    f'"{self._scheduler.name}" is already served at {current.url}, with another address or token. '
                    "Shut it down to change those."
                )
        return current.url

    async def is_up(self) -> bool:
        """Say whether the deployment is served."""
        try:
            return await self._place().address() is not None
        except RigrayError:
            return False

    async def shutting_down(self) -> None:
        self._stopping = self._stopping or self._scheduler.spawn(self._place().stop_intake(), reported=True)
        await asyncio.wait([self._stopping], timeout=STOP_TIMEOUT_S)  # an ingress that hangs ends with the deployment

    def serving(self, revision: Revision) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None

    async def on_served(self, unlike: str) -> Served:
        """Return what the ingress is to serve, once that is not what it has."""
        catalog, secrets = self._engine.catalog, self._scheduler.secrets
        while (mark := digest([catalog.number, secrets])) == unlike or not catalog.number:
            self._changed = self._changed or asyncio.Event()
            await self._changed.wait()
        return Served(mark, catalog.number, catalog.current, secrets)

    def on_is_ready(self) -> bool:
        """Say whether runs are being taken."""
        return bool(self._engine.catalog.number) and not self._engine.draining

    def on_stop_holding(self, ticket: int, caller: Caller) -> None:
        """Refuse a submission if it is still waiting for room."""
        callers = self._scheduler.callers
        if callers.held.pop((caller, ticket), None):
            crowding = self._engine.crowding()
            reason = crowding.reason if crowding else "others are waiting before it"
            error = Overloaded(f"the run was not accepted: {reason}. Try again later.")
            callers.post(caller, Reply(ticket, None, error.to_failure()))

    async def on_run_end(self, run_id: str) -> None:
        """Answer once a run has ended, even if it has to wait for an operator first."""
        if self._journal.require_run(run_id).status not in FINISHED:
            await self._endings.setdefault(run_id, asyncio.Event()).wait()

    def committed(self, commands: Commands) -> None:
        for run in commands.statuses if self._endings else ():
            if run.status in FINISHED and (ending := self._endings.pop(run.id, None)):
                ending.set()

    def on_api_output(self, run_id: str) -> msgspec.Raw:
        """Return what the `api` section of a finished run's revision names as the reply. A skipped node gives null."""
        stored, catalog = self._journal.require_run(run_id), self._engine.catalog
        records = self._scheduler.store.records(stored.header)
        if (node := api_node(catalog.revisions[stored.header.revision])) is None:
            return msgspec.Raw(stored.output)
        restore(run := Run(stored.header, catalog.plan(stored.header)), records, catalog)
        return msgspec.Raw(run.outputs.get(node, NULL))


async def _start(place: Place, address: Address) -> Address:
    chosen = replace(address, port=address.port or await asyncio.to_thread(_free_port, address))
    try:
        await place.start(chosen)
    except BadInput as error:
        if address.port or IN_USE not in str(error):
            raise
        return await _start(place, address)  # another process took the free port while the ingress was starting
    return chosen


def _free_port(address: Address) -> int:
    """Choose the port here, so that an ingress that is restarted comes back on the same one."""
    with listening_socket(address) as probe:
        return int(probe.getsockname()[1])
