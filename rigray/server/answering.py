"""Starts a run for a request, and answers as it asks: with the output, with the run's id, or as server-sent events."""

import asyncio
import contextlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from aiohttp import web

from rigray.errors import BadInput, Failure, RigrayError, Unavailable
from rigray.observe import traceparent
from rigray.server.following import Follower
from rigray.server.replies import cause, reply
from rigray.server.routes import PATIENCE_S, Call
from rigray.spec.messages import Outcome, Request, Submit, Wait

RUN_FAILED_STATUS = 424
"""Not a 5xx, which clients and proxies repeat by themselves: the run has been made, and may have had effects."""
_HOLD_AGAIN_S = 30.0
_PREFERRED_WAIT = re.compile(r"\bwait\s*=\s*([^,;]*)")


class RunAnswer(msgspec.Struct, omit_defaults=True):
    """How a run stands: with its `output` or `error` once it has ended, and until then the `url` that gives those."""

    run_id: str
    status: str
    output: Any = msgspec.UNSET
    error: Failure | None = None
    url: str | None = None


def wants_events(request: web.BaseRequest) -> bool:
    """Say whether a request asks for server-sent events."""
    return "text/event-stream" in request.headers.get("Accept", "")


def preferred_wait_s(request: web.BaseRequest, default: float | None) -> float | None:
    """Read how long the caller will wait for the output, from RFC 7240's `Prefer`. None is no limit."""
    if not (prefer := ",".join(request.headers.getall("Prefer", ())).lower()):
        return default
    if match := _PREFERRED_WAIT.search(prefer):
        if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", seconds := match[1].strip(' "')):
            raise BadInput(f'"Prefer: wait=" takes a number of seconds, not "{seconds[:20]}"')
        return float(seconds)
    return 0 if "respond-async" in prefer else default


class Answering:
    """Answers one request about one run. If it is `published`, it gets what the `api` section names, no traceback."""

    def __init__(self, call: Call, *, published: bool) -> None:
        self._call = call
        self._connection = call.server.connection
        self._published = published

    async def start(self, submit: Submit) -> web.StreamResponse:
        """Submit a run, and answer. It goes on if the caller hangs up."""
        request = self._call.request
        submit.trace = traceparent.checked(request.headers.get("traceparent"))
        if wants_events(request):
            with Follower(self._connection) as follower:
                accepted = self._submit(submit)
                follower.follow(submit.run)  # in the same frame, so as not to miss the first step
                run_id = (await self._accepted(submit, accepted)).run
                return await self._stream(follower, run_id)
        wait_s = preferred_wait_s(request, None)
        if wait_s is None and submit.key is None:  # the usual case takes one exchange with the scheduler
            submit.wait = True
            try:
                with self._held(submit):
                    outcome = await self._connection.ask_async(submit)
            except Unavailable as error:
                return self._interrupted(submit.run, error)
            return await self._ended(outcome)
        outcome = await self._accepted(submit, self._submit(submit))
        if wait_s == 0:
            return self._under_way(outcome.run, outcome.status)
        return await self._wait(outcome.run, outcome.status, wait_s)

    async def result(self, run_id: str) -> web.StreamResponse:
        """Answer about a run that exists already. By default, this does not wait."""
        wait_s = preferred_wait_s(self._call.request, 0)
        status = await self._status(run_id)
        if wants_events(self._call.request):
            with Follower(self._connection) as follower:
                return await self._stream(follower, run_id)
        return await self._wait(run_id, status, wait_s)

    def _submit(self, submit: Submit) -> asyncio.Future[Outcome]:
        accepted = asyncio.get_running_loop().create_future()
        self._connection.send(submit, accepted)
        return accepted

    async def _accepted(self, submit: Submit, accepted: asyncio.Future[Outcome]) -> Outcome:
        try:
            with self._held(submit):
                async with asyncio.timeout(self._call.server.published.hold_s + PATIENCE_S):
                    outcome = await accepted
        except TimeoutError:
            raise Unavailable("the run may not have been accepted: the scheduler does not answer") from None
        finally:
            self._connection.abandon(submit.ticket, cancel=False)
        return outcome

    @contextlib.contextmanager
    def _held(self, submit: Submit) -> Iterator[None]:
        """Have the scheduler refuse a submission that has waited too long for room. Only it knows whether one has."""
        loop, connection = asyncio.get_running_loop(), self._connection
        timer: asyncio.TimerHandle

        def stop_holding() -> None:
            nonlocal timer
            timer = loop.call_later(_HOLD_AGAIN_S, stop_holding)  # for a scheduler that restarts, and holds it anew
            connection.post(Request(0, "stop_holding", {"ticket": submit.ticket}))

        timer = loop.call_later(self._call.server.published.hold_s, stop_holding)
        try:
            yield
        finally:
            timer.cancel()

    async def _status(self, run_id: str) -> str:
        return str((await self._call.ask("run", dict, run_id=run_id))["status"])

    async def _wait(self, run_id: str, status: str, wait_s: float | None) -> web.Response:
        if status in ("succeeded", "failed", "cancelled"):
            wait_s = None
        elif wait_s == 0:
            return self._under_way(run_id, status)
        try:
            async with asyncio.timeout(wait_s):
                outcome = await self._connection.ask_async(Wait(self._connection.next_ticket(), run_id))
        except TimeoutError:
            return await self._wait(run_id, await self._status(run_id), 0)
        except Unavailable as error:
            return self._interrupted(run_id, error)
        return await self._ended(outcome)

    async def _stream(self, follower: Follower, run_id: str) -> web.StreamResponse:
        async with follower.events(self._call.request, RunAnswer(run_id, "running", url=self._url(run_id))) as events:
            try:
                answer = await self._answer(await events.relay(run_id))
            except RigrayError as error:
                await events.send("error", {"error": cause(error)})
            else:
                await events.send("result", answer)
        return events.response

    def _url(self, run_id: str) -> str:
        if self._published:
            return f"/v1/results/{run_id}?signature={self._call.server.access.signature(run_id)}"
        return f"/v1/runs/{run_id}/result"

    def _under_way(self, run_id: str, status: str) -> web.Response:
        url = self._url(run_id)
        return reply(RunAnswer(run_id, status, url=url), 202, {"Location": url})

    def _interrupted(self, run_id: str, error: Unavailable) -> web.Response:
        """The run resumes at the next deploy, so say where its result will be."""
        if not self._connection.gone:  # it was refused
            raise error
        return reply({"error": cause(error), "run_id": run_id, "url": self._url(run_id)}, 503)

    async def _ended(self, outcome: Outcome) -> web.Response:
        try:
            return reply(await self._answer(outcome), RUN_FAILED_STATUS if outcome.failure else 200)
        except Unavailable as error:
            return self._interrupted(outcome.run, error)

    async def _answer(self, outcome: Outcome) -> RunAnswer:
        if failure := outcome.failure:
            failure = Failure(failure.code, failure.message, failure.node) if self._published else failure
            return RunAnswer(outcome.run, outcome.status, error=failure)
        if self._published and not self._call.server.published.gives_whole_output(outcome.revision):
            output = await self._call.ask("api_output", msgspec.Raw, run_id=outcome.run)
            return RunAnswer(outcome.run, outcome.status, output)
        return RunAnswer(outcome.run, outcome.status, msgspec.Raw(outcome.value))
