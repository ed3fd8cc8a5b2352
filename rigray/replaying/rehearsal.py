"""The throwaway deployment of a replay: in this process, on a store in memory, with no sources, sinks or server."""

import asyncio
import time

from msgspec.structs import replace

from rigray.client.editing import change_by_us
from rigray.core.board import Commands
from rigray.core.engine import FINISHED
from rigray.core.records import Header
from rigray.errors import Unavailable
from rigray.journal.cases import read_case
from rigray.journal.sqlite import IN_MEMORY
from rigray.replaying.context import Stage
from rigray.replaying.standins import RUNNER, current_stage
from rigray.runtime.extension import Extension
from rigray.runtime.hosts import LocalHost
from rigray.runtime.masks import Masks
from rigray.runtime.scheduler import Scheduler
from rigray.runtime.service import Launch, Service
from rigray.spec.cases import Case
from rigray.spec.messages import TOOL
from rigray.spec.revision import Graph, Limits, Package, Revision
from rigray.spec.values import encode

_AT_ONCE = 32


async def rehearse(package: Package, stage: Stage) -> list[Case]:
    """Run the stage's cases, and return the new runs as cases."""
    current_stage.set(stage)
    host = LocalHost()
    service = Service(Launch(package.revision.name, IN_MEMORY, package.secrets), host)
    host.accept = service.accept
    await service.open(serve=False)
    scheduler, serving = service.scheduler, asyncio.create_task(service.run())
    assert scheduler is not None
    try:
        runs = _Runs(scheduler)
        scheduler.extend([Masks.of(scheduler), runs])  # the others reach the world outside
        await scheduler.revisions.commit(replace(package, revision=_harmless(package.revision)), change_by_us("deploy"))
        return await asyncio.gather(*(runs.run(script.case) for script in stage.scripts.values()))
    finally:
        scheduler.end(None)
        await serving


def _harmless(revision: Revision) -> Revision:
    versions = {
        id: replace(v, runner=RUNNER, effect="none", batch_size=None, child=v.child and _stable(v.child))
        for id, v in revision.versions.items()
    }
    return replace(
        revision,
        graph=_stable(revision.graph),
        versions=versions,
        settings={"budget": revision.settings.get("budget")},
        rates={name: rate for name, rate in revision.rates.items() if name != "runs" and not name.startswith(TOOL)},
    )


def _stable(graph: Graph) -> Graph:
    """Leave out canaries, replicas and queues' limits. A pool stays, since a node may count on it."""
    nodes = [replace(node, candidate=None, limits=Limits(pool=node.limits.pool)) for node in graph.nodes]
    return replace(graph, nodes=tuple(nodes))


class _Runs(Extension):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._ended: dict[str, asyncio.Future[BaseException | None]] = {}
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def run(self, case: Case) -> Case:
        """The run has the recorded one's id, so that whatever is made from that comes out the same."""
        async with self._room:
            ended = self._ended[case.id] = asyncio.Future()
            header = Header(case.id, encode(case.input), time.time(), entry=case.entry, budget=case.budget)
            self._scheduler.stir()
            self._engine.accept(header, history=encode(case.history or []))
            await asyncio.wait([ended, self._scheduler.ended], return_when=asyncio.FIRST_COMPLETED)
            if not ended.done():
                raise Unavailable(f"the replay's scheduler has stopped: {self._scheduler.ended.result()}")
            return read_case(self._journal, case.id, mask=False)

    def committed(self, commands: Commands) -> None:
        for run in commands.statuses:
            if run.status in FINISHED and run.id in self._ended:
                self._ended.pop(run.id).set_result(None)
