"""A worker: runs the attempts of one node version, and keeps each result until the scheduler has committed it."""

import asyncio
import contextvars
import inspect
import os
import socket
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rigray.errors import DeployFailed, Failure, StepError
from rigray.nodes.binding import Binding
from rigray.nodes.context import BlockingContext, Context, UnclearOutcome
from rigray.nodes.failures import describe
from rigray.nodes.setup import NodeSetup
from rigray.observe import export
from rigray.runtime.links import Link
from rigray.runtime.prints import Lines
from rigray.spec import secrets
from rigray.spec.messages import (
    ONCE,
    STOPPED,
    Ack,
    Alive,
    Answer,
    Call,
    Hello,
    Message,
    Printed,
    Progress,
    Report,
    Result,
    Stop,
    Work,
)  # fmt: skip
from rigray.spec.outcomes import is_unclear
from rigray.spec.revision import Bundle, Version
from rigray.spec.values import NULL, Value, join_list, split_list


@dataclass(frozen=True)
class Assignment:
    """All that a worker is given."""

    worker: str
    lane: str
    version: Version
    bundles: dict[str, Bundle]
    secrets: dict[str, str]


class _Attempt:
    __slots__ = ("batch", "context", "stopped", "task", "work")

    def __init__(self, work: Work) -> None:
        self.work = work
        self.stopped = False
        self.task: asyncio.Task[None] | None = None
        """Set once it has begun: a task that is cancelled before then never runs at all."""
        self.context: Context | None = None
        self.batch: list[_Attempt] | None = None


_running: contextvars.ContextVar[Sequence[_Attempt]] = contextvars.ContextVar("rigray_attempts", default=())
"""The attempts on whose behalf a task or a thread works."""


class Worker:
    _binding: Binding

    def __init__(self, assignment: Assignment, *, shared_process: bool) -> None:
        self.assignment = assignment
        self.epoch = 0
        self.link: Link | None = None
        self._setup = NodeSetup(
            assignment.version, assignment.bundles, assignment.secrets, shared_process=shared_process
        )
        self._loop = asyncio.get_running_loop()
        self._attempts: dict[tuple[str, str], _Attempt] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._unacknowledged: deque[Result | Report] = deque()
        self._calls: dict[tuple[str, str], dict[str, tuple[Call, asyncio.Future[Answer]]]] = {}
        """The calls that wait for an answer, by run and step, and then by key."""
        self._outbox: list[Message] = []
        self._printed: deque[Printed] = deque()
        """Any thread adds to it. It goes ahead of the outbox, so that no result overtakes what its step printed."""
        self.lines = Lines(self._writers, self._print)
        self._provider: object = None
        self._texts = secrets.Scrubber([*assignment.secrets.values(), *secrets.in_environment().values()])
        self._values = self._texts or None

    async def load(self) -> None:
        """Import and build the node's code. Raises `DeployFailed`, with the user's traceback."""
        try:
            runner = self._setup.runner_factory()(self._setup)
            runner = await runner if inspect.isawaitable(runner) else runner
            self._binding = runner if isinstance(runner, Binding) else Binding(runner)
            self.lines.flush_ended(self._is_running)
            export.set_up()  # only now, since the node's module may have set a provider of its own
        except (Exception, SystemExit) as error:
            await self._setup.close()
            failure = self._texts.failure(describe(error))
            details = f"\n\n{failure.traceback}" if failure.traceback else ""
            raise DeployFailed(f'node "{self._setup.node}" cannot start: {failure.message}{details}'.rstrip()) from None

    async def close(self) -> None:
        for attempt in list(self._attempts.values()):
            self._stop(attempt)
        if export.provider():
            await asyncio.to_thread(export.flush)
        await self._setup.close()

    # The scheduler's side.

    def attach(self, link: Link) -> None:
        """Serve a scheduler, and tell it all that an earlier one may not have committed.

        That includes attempts that were told to stop and have not: they may be inside a `once` call.
        """
        if self.link:
            self.link.on_messages = lambda messages: None
            self.link.abort()
        self.link = link
        link.on_messages = self._receive
        attempts = [(a.work.run, a.work.step, a.work.attempt) for a in self._attempts.values()]
        attempts += [
            (m.run, m.step, m.attempt)
            for m in self._unacknowledged
            if isinstance(m, Result) and m.failure is not STOPPED
        ]
        hello = Hello(self.assignment.worker, self.assignment.lane, attempts, os.getpid(), socket.gethostname())
        self._outbox = []
        calls = (call for of_step in self._calls.values() for call, _ in of_step.values())
        link.send([hello, *self._take_printed(), *self._unacknowledged, *calls])

    def _receive(self, messages: Sequence[Work | Stop | Answer | Ack]) -> None:
        batches: dict[int, list[_Attempt]] = {}
        self._provider = export.provider()
        for message in messages:
            if isinstance(message, Work):
                attempt = self._attempts[message.run, message.step] = _Attempt(message)
                if message.batch:
                    attempt.batch = batches.setdefault(message.batch, [])
                    attempt.batch.append(attempt)
                else:
                    self._tasks.add(self._loop.create_task(self._run(attempt)))
            elif isinstance(message, Ack):
                for _ in range(message.count):
                    self._unacknowledged.popleft()
            elif isinstance(message, Stop):
                self._send(Alive())
                if stopped := self._attempts.get((message.run, message.step)):
                    if stopped.context:
                        stopped.context.abandoned = message.for_good
                    self._stop(stopped)
            elif (answer := self._take_call(message.run, message.step, message.call)) and not answer.done():
                answer.set_result(message)
        for batch in batches.values():
            self._tasks.add(self._loop.create_task(self._run_batch(batch)))

    def _stop(self, attempt: _Attempt) -> None:
        attempt.stopped = True
        if attempt.context:
            attempt.context.halted = STOPPED
            self._cancel_calls(attempt.work)
        if attempt.batch and not all(other.stopped for other in attempt.batch):
            self._finish(attempt, NULL, STOPPED)
        elif attempt.task:
            attempt.task.cancel()

    def _take_call(self, run: str, step: str, key: str) -> asyncio.Future[Answer] | None:
        of_step = self._calls.get((run, step), {})
        waiting = of_step.pop(key, None)
        if not of_step:
            self._calls.pop((run, step), None)
        return waiting[1] if waiting else None

    def _cancel_calls(self, work: Work) -> None:
        for call, answer in list(self._calls.get((work.run, work.step), {}).values()):
            if call.attempt == work.attempt:
                self._take_call(call.run, call.step, call.call)
                answer.cancel()
                if call.kind == ONCE:
                    self._deliver(call.never_made())

    def _send(self, message: Message) -> None:
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append(message)

    def _flush(self) -> None:
        if self.link and (self._outbox or self._printed):
            messages, self._outbox = self._outbox, []
            self.link.send([*self._take_printed(), *messages] if self._printed else messages)

    # Attempts.

    async def _run(self, attempt: _Attempt) -> None:
        task = attempt.task = asyncio.current_task(self._loop)
        binding, context, given = self._binding, None, None
        value, failure = NULL, None
        _running.set((attempt,))
        if self._provider:
            self._enter_span(attempt)
        try:
            if attempt.stopped:
                raise asyncio.CancelledError
            if binding.takes_context:
                attempt.context = context = Context(attempt.work, self._setup, self)
                given = context if binding.is_async else BlockingContext(context, self._loop)
            value = await binding(attempt.work.value, given)
        except BaseException as error:  # even SystemExit fails its step, and no other
            failure = STOPPED if attempt.stopped else self._describe(error)
        self._tasks.discard(task)
        attempt.task = None  # which refers to the attempt, through `_running`
        if context is not None:
            if context.halted and context.halted is not STOPPED:
                failure = context.halted
            context.halted = STOPPED  # a task that the step left behind can make no more calls
            if context.made_requests:
                self._cancel_calls(attempt.work)
        self._finish(attempt, value, failure)
        if not self._attempts:  # no other result could share the frame
            self._flush()

    def _describe(self, error: BaseException) -> Failure:
        if self.assignment.version.effect == "once" and not isinstance(error, StepError) and is_unclear(error):
            return UnclearOutcome.after(error).failure
        return describe(error)

    def _enter_span(self, attempt: _Attempt) -> None:
        from rigray.observe.spans import enter_attempt

        enter_attempt(self._provider, attempt.work)

    async def _run_batch(self, batch: list[_Attempt]) -> None:
        task = asyncio.current_task()
        for attempt in batch:
            attempt.task = task
        _running.set(batch)
        if self._provider:
            self._enter_span(batch[0])
        await self._try_together(batch)
        for attempt in batch:
            self._finish(attempt, NULL, STOPPED)
        self._tasks.discard(task)

    async def _try_together(self, attempts: list[_Attempt]) -> None:
        """Call the function on all the inputs. If that fails, try each half, so that only a bad input fails."""
        if not (attempts := [attempt for attempt in attempts if not attempt.stopped]):
            return
        try:
            outputs = split_list(await self._binding(join_list(attempt.work.value for attempt in attempts), None))
            if outputs is None or len(outputs) != len(attempts):
                got = "no list" if outputs is None else len(outputs)
                raise StepError(f"a batch of {len(attempts)} inputs needs as many outputs, and got {got}", "bad_batch")
        except BaseException as error:
            failure = describe(error)
        else:
            for attempt, output in zip(attempts, outputs, strict=True):
                self._finish(attempt, bytes(output), None)
            return
        if len(attempts) > 1 and failure.code != "bad_batch" and not failure.transient:
            await self._try_together(attempts[: len(attempts) // 2])
            await self._try_together(attempts[len(attempts) // 2 :])
            return
        for attempt in attempts:
            self._finish(attempt, NULL, STOPPED if attempt.stopped else failure)

    def _is_running(self, attempt: _Attempt) -> bool:
        return self._attempts.get((attempt.work.run, attempt.work.step)) is attempt

    def _finish(self, attempt: _Attempt, value: Value, failure: Failure | None) -> None:
        work = attempt.work
        if self._is_running(attempt):
            del self._attempts[work.run, work.step]
            if self.lines.begun:
                self.lines.flush_ended(self._is_running)
            result = Result(work.run, work.step, work.attempt, value, failure)
            if context := attempt.context:
                result.route = context.route
                result.emitted = list(map(self._values.value, context.emitted)) if self._values else context.emitted
            self._deliver(result)

    def _deliver(self, message: Result | Report) -> None:
        if self._values is not None:
            message.value = self._values.value(message.value)
        if message.failure is not None and message.failure is not STOPPED:
            message.failure = self._texts.failure(message.failure)
        self._unacknowledged.append(message)
        self._send(message)

    # A Context's channel.

    def request(self, call: Call) -> asyncio.Future[Answer]:
        if self._values is not None:
            call.value = self._values.value(call.value)
        answer: asyncio.Future[Answer] = self._loop.create_future()
        self._calls.setdefault((call.run, call.step), {})[call.call] = (call, answer)
        self._send(call)
        return answer

    def report(self, report: Report) -> None:
        report.target = self._texts.text(report.target)
        report.detail = report.detail and self._texts.value(report.detail)
        self._deliver(report)

    def progress(self, progress: Progress) -> None:
        progress.text = self._texts.text(progress.text)
        self._send(progress)

    # What the node prints.

    def _writers(self) -> tuple[_Attempt | None, Collection[_Attempt]]:
        """A thread that the node has started itself could be working for any attempt."""
        attempts = _running.get()
        return (attempts[0], attempts) if attempts else (None, self._attempts.copy().values())

    def _print(self, attempts: Collection[_Attempt], text: str, stderr: bool) -> None:
        text = self._texts.text(text).encode(errors="backslashreplace").decode()
        for attempt in attempts:
            if attempt.context and attempt.context.masker:
                text = attempt.context.masker.text(text)
        runs = list({attempt.work.root or attempt.work.run for attempt in attempts})
        self._printed.append(Printed(self._setup.node, text, stderr, runs))
        self._loop.call_soon_threadsafe(self._flush)

    def _take_printed(self) -> list[Printed]:
        return [self._printed.popleft() for _ in range(len(self._printed))]
