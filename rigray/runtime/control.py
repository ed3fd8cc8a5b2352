"""The requests that a caller can make of a scheduler, apart from submitting runs and waiting for them."""

from __future__ import annotations

import asyncio
import functools
import inspect
import time
import typing
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from rigray.core.records import Reopened, Spent
from rigray.core.state import CODE, RUNNING
from rigray.errors import BadInput, Failure, NotFound, RigrayError, StoreError, Unavailable
from rigray.journal.writer import Superseded
from rigray.runtime import status
from rigray.runtime.audit import Audit
from rigray.runtime.browsing import Browsing
from rigray.runtime.callers import Caller
from rigray.runtime.waits import Waits
from rigray.spec.messages import Reply, Request, Usage
from rigray.spec.reports import Applied, Moved, Status
from rigray.spec.revision import Bundle, Change, Package, Revision
from rigray.spec.values import decode

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler


@functools.cache
def _parameter_types(function: Callable[..., Any]) -> dict[str, Any]:
    return typing.get_type_hints(function)


class Control:
    """Each `on_NAME` method is a request. It sees an up-to-date journal, and is answered after its own commit."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._journal = scheduler.journal
        self._readers = 0
        self._read = asyncio.Event()

    async def no_readers(self) -> None:
        """Return once no request is halfway through reading runs, which must not be deleted under it."""
        while self._readers:
            self._read.clear()
            await self._read.wait()

    async def _awaited(self, part: object, result: Awaitable[Any]) -> Any:
        if not isinstance(part, Browsing | Audit | Waits):
            return await result
        self._readers += 1
        try:
            return await result
        finally:
            self._readers -= 1
            self._read.set()

    async def serve(self, caller: Caller, request: Request) -> None:
        scheduler = self._scheduler
        scheduler.tick()
        try:
            parts = (self, *scheduler.extensions)
            method = next(filter(None, (getattr(part, f"on_{request.method}", None) for part in parts)), None)
            if method is None:
                raise NotFound(f'this deployment does not know the request "{request.method}". Is it an older rigray?')
            types = _parameter_types(method.__func__)
            own = {"caller": caller} if "caller" in types else {}
            try:
                inspect.signature(method).bind(**request.arguments, **own)
                arguments = {name: msgspec.convert(part, types[name]) for name, part in request.arguments.items()}
            except (TypeError, msgspec.ValidationError) as error:
                raise BadInput(f"{request.method}: {error}") from None
            result = method(**arguments, **own)
            if inspect.isawaitable(result):
                result = await self._awaited(method.__self__, result)
            reply = Reply(request.ticket, msgspec.json.encode(result))
        except (StoreError, Superseded) as error:
            caller.link.send([Reply(request.ticket, None, error.to_failure())])
            raise
        except RigrayError as error:
            reply = Reply(request.ticket, None, scheduler.scrubber.failure(error.to_failure()))
        except Exception as error:  # answered first, or its caller would ask the reloaded scheduler again, for ever
            failure = Failure("internal_error", f"{request.method} failed inside rigray: {error!r}")
            caller.link.send([Reply(request.ticket, None, scheduler.scrubber.failure(failure))])
            raise
        scheduler.callers.post(caller, reply)
        scheduler.stir()

    def on_status(self) -> Status:
        return status.snapshot(self._scheduler)

    def on_listen(self, caller: Caller, process: str) -> None:
        """Send this caller what nodes print."""
        if self._engine.draining:
            raise Unavailable(f'"{self._scheduler.name}" is stopping')
        caller.process = process

    async def on_last_out(self, caller: Caller) -> None:
        """Wait for the other processes that listen to have gone, as commands that joined do, and take no more runs."""
        callers = self._scheduler.callers
        while any(other.process not in (None, caller.process) for other in callers.all):
            callers.one_has_left.clear()
            await callers.one_has_left.wait()
        self._engine.draining = True

    async def on_shutdown(self, drain_s: float) -> None:
        """Take no more runs, let running steps finish, and leave the rest to resume."""
        await asyncio.gather(*(extension.shutting_down() for extension in self._scheduler.extensions))
        self._engine.draining = True
        give_up = time.monotonic() + drain_s
        workers = self._engine.workers
        while time.monotonic() < give_up and any(s.state is RUNNING for w in workers.values() for s in w.steps):
            await asyncio.sleep(0.01)
        self._scheduler.tick()
        await asyncio.gather(*(extension.drained() for extension in self._scheduler.extensions))
        self._scheduler.tick()
        self._scheduler.end(None)

    # Revisions.

    def on_revision(self, number: int | None = None) -> tuple[int, Revision]:
        catalog = self._engine.catalog
        return (catalog.number, catalog.current) if number is None else (number, self._journal.revision(number))

    def on_bundles(self, digests: list[str]) -> dict[str, Bundle]:
        return {digest: bundle for digest in digests if (bundle := self._journal.bundle(digest))}

    async def on_edit(self, package: Package, change: Change, expect: int, withdraw: list[str]) -> Applied:
        return await self._scheduler.revisions.edit(package, change, expect, withdraw)

    async def on_apply(
        self, package: Package, change: Change, expect: int | None, force: bool, dry_run: bool
    ) -> Applied:
        applied = await self._scheduler.revisions.replace_graph(package, change, expect, force=force, dry_run=dry_run)
        resumed, self._scheduler.resumed = self._scheduler.resumed, 0
        return replace(applied, resumed=resumed)

    async def on_rollback(self, change: Change, to: int | None) -> Applied:
        return await self._scheduler.revisions.rollback(change, to)

    # Runs.

    def on_spent(self, run_id: str) -> Usage:
        """Return what a run with a budget has used since it was last opened."""
        spent: list[Spent] = []
        for record in self._journal.records(self._journal.require_run(run_id).header):
            if isinstance(record, Reopened):
                spent.clear()
            elif isinstance(record, Spent):
                spent.append(record)
        return Usage(**{name: sum(getattr(each, name) for each in spent) for name in Spent.__struct_fields__})

    def on_cancel(self, run_id: str) -> bool:
        return self._scheduler.cancel(run_id)

    async def on_move(self, run_ids: list[str] | None) -> Moved:
        """Move these runs, or all paused ones, to the current revision."""
        if run_ids is None:
            behind = "status != 'succeeded' AND status IN ('parked', 'queued') AND root IS NULL AND revision < ?"
            run_ids = [run.header.id for run in self._journal.runs(behind, [self._engine.catalog.number], values=False)]
        obstacles = {}
        for count, run_id in enumerate(dict.fromkeys(run_ids), 1):
            obstacles[run_id] = self._scheduler.store.move(self._journal.require_run(run_id))
            if count % 100 == 0:
                await asyncio.sleep(0)
                self._scheduler.tick()
        refused = {run_id: why for run_id, why in obstacles.items() if why}
        return Moved(moved=[run_id for run_id in obstacles if run_id not in refused], refused=refused)

    def on_answer(self, question_id: str, value: bytes | None, by: str = "") -> None:
        """Answer a question, or with None have its call made again."""
        question = next(iter(self._journal.questions("id = ?", [question_id])), None)
        if question is None:
            raise NotFound(
                f'no question "{question_id}" is pending: it may have been answered, or its run may have ended'
            )
        if question.kind == (CODE if value is not None else "question"):
            raise BadInput(f'"{question_id}" can only be {"answered" if value is None else "retried"}')
        if value is not None and question.schema is not None:
            from rigray.spec.schemas import SchemaCheck

            if problem := SchemaCheck(decode(question.schema)).problem(decode(value), "answer"):
                raise BadInput(problem)
        run = self._scheduler.store.wake(self._journal.require_run(question.run_id))
        step = run.steps.get(question.step)
        if step is None or question.call not in (step.calls or ()):
            raise NotFound(f'the run no longer waits for question "{question_id}"')
        self._scheduler.stir()
        Audit.of(self._scheduler).answered(question, value, by)
        self._engine.steps.calls.settle(step, question.call, value and self._scheduler.scrubber.value(value))
