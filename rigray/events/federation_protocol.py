"""What federated deployments say to each other, and how a request becomes exactly one run of the callee."""

import asyncio
import contextlib
import re
import time
from typing import Annotated, Any, Literal

import msgspec

from rigray.client.connection import Connection
from rigray.client.submitting import submission
from rigray.errors import BadInput, Failure, NotFound
from rigray.journal.events import EVENT_PREFIX
from rigray.journal.history import RunInfo
from rigray.spec.messages import Usage, Wait
from rigray.spec.revision import Revision
from rigray.spec.schemas import SchemaCheck
from rigray.spec.values import decode, digest

MAX_HOPS = 32
RETRY_DELAY_S = 0.25
_EXPORTS_FRESH_S = 1.0

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e13)]


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """A call, or its cancellation. Any number of requests with one `key` are about one run."""

    kind: Literal["call", "cancel"]
    key: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_.-]{1,200}\Z")]
    input: Any = None
    hops: Annotated[int, msgspec.Meta(ge=1, le=MAX_HOPS)] = 1
    reply_to: str | None = None
    expires: _Amount | None = None
    """The caller's deadline, in Unix time."""
    reopen: bool = False
    """Whether a run that has failed is tried again. Only an attempt's first request says so."""
    attempt: Annotated[int, msgspec.Meta(ge=1, le=10**12)] = 1
    trace: Annotated[str, msgspec.Meta(max_length=200)] | None = None
    budget: dict[Literal["steps", "tool_calls", "tokens", "cost", "time"], _Amount] | None = None
    """What is left of the caller's budget. It binds the run, besides the callee's own."""

    @property
    def run_id(self) -> str:
        """The callee's run. It begins as the caller's does, so it sorts by time, and ends with the hops so far."""
        start = re.sub(f"^({EVENT_PREFIX})+", "", self.key)  # or the callee would take it for the run of an event
        return f"{start[:11]}{digest(self.key, 16)}-hop{self.hops}"

    def failed(self, code: str, message: str, *, final: bool = True) -> Reply:
        """Return the reply which says that this call has failed."""
        return Reply(self.key, failure=Failure(code, message, final=final), attempt=self.attempt)


def hops_of(run_id: str) -> int:
    """Return how many federated calls led to a run."""
    return int(found[1]) if (found := re.search(r"-hop(\d+)$", run_id)) else 0


class Reply(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a call ended."""

    key: str
    output: Any = None
    failure: Failure | None = None
    attempt: int = 1
    usage: Usage | None = None
    """What the run has used of the budget that came with the request."""


def replies_topic(topic: str) -> str:
    """Return how the name of every topic for replies to this one begins."""
    return f"{topic}.replies"


class Callee:
    """A deployment that is being called, held to the schemas that it exports. Raises `Unavailable` while it is down."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._checks: dict[str, SchemaCheck] = {}
        self._checks_read = -_EXPORTS_FRESH_S
        self._reading = asyncio.Lock()

    @property
    def is_gone(self) -> bool:
        """Whether this handle will never work again."""
        return self._connection.gone is not None

    async def start(self, request: Request) -> Reply | None:
        """See that the request's run is committed, or return the reply that refuses it."""
        if (problem := await self._problem("input", request.input)) and not await self._has_run(request):
            return request.failed("peer_refused", f"it refuses the input: {problem}")
        try:
            if await self._submit(request, again=False) in ("failed", "cancelled") and request.reopen:
                await self._submit(request, again=True)
        except BadInput as error:
            return request.failed("peer_refused", f"it refuses the input: {error}")
        return None

    async def _submit(self, request: Request, *, again: bool) -> str:
        """Under the run's own id, a submission reopens nothing, but does wait for an ending that is under way."""
        submit = submission(self._connection, request.input, wait=False, idempotency_key=f"federation:{request.key}")
        submit.trace, submit.reopen = request.trace, request.reopen
        if not again:
            submit.run = request.run_id
        if request.budget:
            submit.budget = {str(name): limit for name, limit in request.budget.items()}
        return str((await self._connection.ask_async(submit)).status)

    async def _has_run(self, request: Request) -> bool:
        try:
            await self._connection.request_async("run", RunInfo, run_id=request.run_id)
        except NotFound:
            return False
        return True

    async def result(self, request: Request) -> Reply:
        """Wait for the run to end. One that is parked on an unknown outcome ends after its own operator settles it."""
        reply = await self._ending(request)
        if not request.budget:
            return reply
        usage = await self._connection.request_async("spent", Usage, run_id=request.run_id)
        return msgspec.structs.replace(reply, usage=usage)

    async def _ending(self, request: Request) -> Reply:
        connection, run_id = self._connection, request.run_id
        while (outcome := await connection.ask_async(Wait(connection.next_ticket(), run_id))).status == "parked":
            await connection.request_async("run_end", None, run_id=run_id)
        if failure := outcome.failure:  # without the traceback, which shows the callee's code
            message = f"its run {run_id} ended with {failure.code}: {failure}"
            return request.failed("peer_failed", message, final=failure.final or failure.code == "cancelled")
        if problem := await self._problem("output", output := decode(outcome.value)):
            message = f"its run {run_id} broke the schema that it exports: {problem}"
            return request.failed("peer_failed", message)
        return Reply(request.key, output, attempt=request.attempt)

    async def cancel(self, request: Request) -> None:
        """Cancel the request's run, if there is one."""
        with contextlib.suppress(NotFound):
            await self._connection.request_async("cancel", bool, run_id=request.run_id)

    async def _problem(self, side: str, data: Any) -> str | None:
        """Check data against the exports. Nothing is refused on schemas that a live edit may have replaced."""
        now = time.monotonic()
        problem = None
        for read_since in (now - _EXPORTS_FRESH_S, now):
            await self._read_exports(read_since)
            if side not in self._checks or not (problem := self._checks[side].problem(data, side)):
                return None
        return problem

    async def _read_exports(self, since: float) -> None:
        async with self._reading:
            if self._checks_read < since:
                asked = time.monotonic()
                _, revision = await self._connection.request_async("revision", tuple[int, Revision | None])
                exports = (revision and revision.settings.get("exports")) or {}
                self._checks = {side: SchemaCheck(exports[side]) for side in ("input", "output") if exports.get(side)}
                self._checks_read = asked if revision else self._checks_read
