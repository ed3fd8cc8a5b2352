"""The `Context`: what a step can ask of rigray while it runs."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from rigray.errors import CallFailed, Diverged, Failure, StepError
from rigray.nodes.failures import describe
from rigray.nodes.setup import NodeSetup
from rigray.nodes.threads import in_thread
from rigray.nodes.typed_answers import as_type
from rigray.observe import export, traceparent
from rigray.spec.messages import (
    ASK,
    BUDGET,
    CHILD,
    INTERRUPTED,
    MODEL,
    ONCE,
    PERMIT,
    REFUSAL,
    SPOKE,
    STOPPED,
    TOOL,
    WAIT,
    WAKE,
    Answer,
    Call,
    Progress,
    Recorded,
    Report,
    Usage,
    Work,
)
from rigray.spec.outcomes import is_unclear
from rigray.spec.sensitive import Masker
from rigray.spec.units import parse_duration
from rigray.spec.values import NULL, Unstorable, Value, decode, digest, encode, to_value

if TYPE_CHECKING:
    from rigray.nodes.memory_calls import MemoryHandle
    from rigray.spec.expressions import Template

_REPLAY_PATIENCE_S = 0.25
"""How long a new call lets the step's other tasks reach their recorded ones before it counts as diverged."""


class Channel(Protocol):
    """A step's line to the scheduler."""

    def request(self, call: Call) -> Awaitable[Answer]: ...
    def report(self, report: Report) -> None: ...
    def progress(self, progress: Progress) -> None: ...


@dataclass
class CallNotes:
    """What a journaled call says about itself as it goes, for budgets and the audit trail."""

    usage: Usage | None = None
    detail: Any = None


class UnclearOutcome(StepError):
    """Raised inside a `once` call that may or may not have taken effect. The run then waits for an operator."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "outcome_unknown", final=True)

    @classmethod
    def after(cls, error: BaseException) -> UnclearOutcome:
        """Describe the exception, such as a timeout, that has left a call's outcome open."""
        return cls(f"it ended with {error!r}")


class Context:
    """Given to a node's function if it has a parameter named `ctx`, or annotated `rigray.Context`.

    Calls made through it are journaled: a step that runs again starts from the top and gets the recorded answers.
    In a function that is not `async`, the same methods block instead of being awaited.
    """

    route: str | None = None
    """Set by a routing node to the one of its routes that is taken."""
    masker: Masker | None = None
    """Knows the sensitive values of this attempt's tool calls, before the scheduler does."""
    abandoned = False
    """True once the attempt has been cancelled for good, as when its run is: the step will not run again."""

    def __init__(self, work: Work, setup: NodeSetup, channel: Channel) -> None:
        self.run_id = work.run
        self.root_run_id = work.root or work.run
        self.node = setup.node
        self.step = work.step
        self.attempt = work.attempt
        self.is_rehearsal = work.rehearsal
        """Whether this is a shadow's or a replay's copy of a step, which must change nothing."""
        self.setup = setup
        self._work = work
        self._channel = channel
        self._recorded = dict(work.recorded or {})
        self._task_id: int | None = id(asyncio.current_task()) if work.recorded else None
        self._occurrences: Counter[str] = Counter()
        self._scope: dict[str, Any] | None = None
        self.made_requests = False
        self.emitted: list[Value] = []
        self.halted: Failure | None = None
        """An error that fails the attempt even if the step catches it."""

    @property
    def trace(self) -> str | None:
        """The `traceparent` header under which a request made now belongs, if the run is part of a trace."""
        return (traceparent.current() if export.provider() else None) or self._work.trace

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt of this step, and for no other step."""
        return f"{self.run_id}-{digest(self.step.encode(), 12)}"

    async def call(self, spoke: str, value: Any = None) -> Any:
        """Run a node to which this one has a call edge, and return its output. Raises `CallFailed`."""
        return decode(await self._through_scheduler(SPOKE, spoke, encode_argument(value)))

    async def call_child(self, value: Any) -> Any:
        """Run the topology that this node includes, and return its output."""
        return decode(await self._through_scheduler(CHILD, CHILD, encode_argument(value)))

    async def ask(self, prompt: str, schema: Any = None, *, deadline: str | float | None = None) -> Any:
        """Ask a person, and return the answer. The run is parked, and holds nothing, until `app.answer`."""
        from rigray.spec.schemas import expand_schema

        question = {
            "prompt": str(prompt),
            "schema": None if schema is None else expand_schema(schema),
            "deadline_s": None if deadline is None else parse_duration(deadline),
        }
        return as_type(schema, decode(await self._through_scheduler(ASK, ASK, encode_argument(question))), "bad_answer")

    async def once(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function whose effect must never happen twice, and return its result as JSON data.

        The call is known by the function's name and its arguments, which must be JSON data too.
        """
        name = getattr(function, "__name__", type(function).__name__)

        async def perform(notes: CallNotes) -> Any:
            try:
                if inspect.iscoroutinefunction(function):
                    return await function(*args, **kwargs)
                result = await in_thread(function, *args, **kwargs)
                return await result if inspect.isawaitable(result) else result
            except Exception as error:
                if is_unclear(error):
                    raise UnclearOutcome.after(error) from error
                raise

        return await self.journaled(ONCE, name, [args, kwargs], perform, once=True)

    async def llm(self, prompt: Any, **options: Any) -> Any:
        """Ask a model. Return its text, or data that fits `response_schema`. The options are an `llm` node's keys."""
        from rigray.nodes.model_calls import ask_model

        return await ask_model(self, prompt, **options)

    async def tool(self, name: str, arguments: dict[str, Any] | None = None, /, **keywords: Any) -> Any:
        """Call one of the node's `tools`, under its contract, and return its validated result."""
        from rigray.nodes.tool_calls import call_tool

        return await call_tool(self, name, {**(arguments or {}), **keywords})

    def memory(self, name: str | None = None) -> MemoryHandle:
        """Return one of the topology's memories, to search or add to. With only one, its name can be left out."""
        from rigray.nodes.memory_calls import MemoryHandle

        return MemoryHandle(self, name)

    def emit(self, type: str, payload: Any = None, *, to: str | None = None) -> None:
        """Publish an event, to the sink named `to` or to those that take its type, if this attempt succeeds."""
        self.emitted.append(encode_argument({"type": type, "payload": payload, "to": to}))

    @contextlib.asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Wait for something slow, inside this block, without holding a pool slot or spending the timeout."""
        key = self._key(WAIT, NULL)
        self.made_requests = True
        resumed = self._channel.request(Call(self.run_id, self.step, self.attempt, key, WAIT, WAIT, NULL))
        try:
            yield
        finally:
            if not self.halted:
                self._channel.request(Call(self.run_id, self.step, self.attempt, f"{key}!", WAKE, key, NULL))
                await resumed

    async def journaled(
        self,
        kind: str,
        target: str,
        arguments: Any,
        perform: Callable[[CallNotes], Awaitable[Any]],
        *,
        once: bool = False,
        before: Callable[[], Awaitable[None]] | None = None,
    ) -> Any:
        """Make a call unless its answer is on record, and record how it ends. Model and tool calls are built on this.

        With `once`, the intent is committed first, and `perform` raises `UnclearOutcome` if in doubt.
        `before` is awaited ahead of both, unless the answer is on record.
        """
        argument = encode_argument(arguments)
        key = self._key(target, argument)
        if answer := self._recorded.pop(key, None):
            if answer.failure:
                raise StepError.from_failure(answer.failure)
            return decode(answer.value)
        if kind == TOOL and (fields := self.setup.uses.get("tools", {}).get(target, {}).get("sensitive")):
            self.masker = self.masker or Masker()
            self.masker.learn_encoded(fields, argument)
        if before:
            await before()
        if once:
            await self._check_not_diverged(target)
            await self._commit_intent(key, target, argument)
        if provider := export.provider():
            from rigray.nodes.call_spans import traced

            perform = traced(provider, self, kind, target, perform)
        notes, started = CallNotes(), time.perf_counter()
        try:
            value = _result(await perform(notes), target, once=once)
        except UnclearOutcome as error:
            self.halted = error.failure
            raise
        except asyncio.CancelledError:
            if (notes.usage or kind in (MODEL, TOOL)) and not once:  # it may have cost, or be why time ran out
                shown = INTERRUPTED if kind == TOOL else kind
                self._report(f"cut:{key}", shown, target, NULL, STOPPED, started, notes, replay=False)
            raise
        except Exception as error:
            self._report(key, kind, target, NULL, describe(error), started, notes)
            raise
        self._report(key, kind, target, value, None, started, notes)
        return decode(value)

    def note(self, kind: str, target: str, detail: Any = None, failure: Failure | None = None) -> None:
        """Put something on the run's record that is never replayed, such as a refused call."""
        notes = CallNotes(detail=detail)
        self._report(
            f"note:{digest(target, 12)}", kind, target, NULL, failure, time.perf_counter(), notes, replay=False
        )

    async def permit(self, name: str, amount: int = 1) -> None:
        """Wait for room under a rate limit of the whole deployment. A name that begins `tool:` also spends budget."""
        answer = await self._request(self._key(PERMIT, NULL), PERMIT, name, encode(amount))
        await asyncio.sleep(decode(answer))

    async def budget_left(self) -> dict[str, float]:
        """Return what remains of each limit in the run's `budget`."""
        left: dict[str, float] = decode(await self._request(self._key(BUDGET, NULL), BUDGET, BUDGET, NULL))
        return left

    def stream(self, text: str, *, kind: str = "token") -> None:
        """Send provisional text to whoever reads `run.stream()`. It is not journaled."""
        self._channel.progress(Progress(self.run_id, self.node, self.step, kind, text))

    def render(self, template: Template, value: Any = None, **names: Any) -> Any:
        """Render one of the node's templates, for a step whose input is `value`."""
        from rigray.spec.expressions import open_scope

        if self._scope is None:
            self._scope = open_scope(self._work.scope or {})
        return template.render({**self._scope, "value": value, **names})

    def _key(self, target: str, argument: Value) -> str:
        if self.halted:
            raise StepError.from_failure(self.halted)
        name = f"{target}:{digest(decode(argument), 12)}"
        self._occurrences[name] += 1
        return f"{name}:{self._occurrences[name]}"

    async def _through_scheduler(self, kind: str, target: str, argument: Value) -> Value:
        key = self._key(target, argument)
        if answer := self._recorded.pop(key, None):
            if answer.failure:
                raise CallFailed.from_failure(answer.failure)
            return answer.value
        if kind == ASK:
            await self._check_answers_are_used()
        return await self._request(key, kind, target, argument)

    async def _commit_intent(self, key: str, target: str, argument: Value) -> None:
        try:
            await self._request(key, ONCE, target, argument)
        except asyncio.CancelledError:
            if not self.halted:  # else the attempt is ending, and its worker sees to it
                self._channel.report(Call(self.run_id, self.step, self.attempt, key, ONCE, target, NULL).never_made())
            raise

    async def _request(self, key: str, kind: str, target: str, argument: Value) -> Value:
        self.made_requests = True
        answer = await self._channel.request(Call(self.run_id, self.step, self.attempt, key, kind, target, argument))
        if answer.failure:
            if answer.failure.code == "call_refused" and not (answer.failure.node or self.is_rehearsal):
                self.note(REFUSAL, str(target)[:100], failure=answer.failure)
            raise CallFailed.from_failure(answer.failure)
        return answer.value

    def _report(
        self,
        key: str,
        kind: str,
        target: str,
        value: Value,
        failure: Failure | None,
        started: float,
        notes: CallNotes,
        *,
        replay: bool = True,
    ) -> None:
        detail = None if notes.detail is None else to_value(notes.detail, "detail")
        elapsed_s = time.perf_counter() - started
        self._channel.report(
            Report(
                self.run_id, self.step, self.attempt, key, kind, target,
                value, failure, elapsed_s, notes.usage, detail, replay,
            )
        )  # fmt: skip

    async def _check_not_diverged(self, target: str) -> None:
        if made := await self._passed_over(lambda _, answer: answer.once and not answer.failure):
            self._diverge(
                f'an earlier attempt made a once call to "{made[0].rsplit(":", 2)[0]}", and this one makes a '
                f'different call, to "{target}". Up to such a call, a step must do the same each time it runs'
            )

    async def _check_answers_are_used(self) -> None:
        """New code may word a question anew, once. Code that does so each time would go on asking for ever."""
        if self._task_id not in (None, id(asyncio.current_task())):  # one of several tasks, which may be the quickest
            return
        if len(await self._passed_over(lambda key, _: key.startswith(f"{ASK}:"))) > 1:
            self._diverge(
                "the step asks a different question each time it runs, so no answer reaches it. "
                "Keep times and random values out of the prompt, or get them through ctx.once"
            )

    async def _passed_over(self, counts: Callable[[str, Recorded], bool]) -> list[str]:
        """Return the keys of recorded calls that this attempt has not made, after giving its other tasks time to."""
        if any(counts(*entry) for entry in self._recorded.items()):
            await asyncio.sleep(_REPLAY_PATIENCE_S)
        return [key for key, answer in self._recorded.items() if counts(key, answer)]

    def _diverge(self, message: str) -> NoReturn:
        error = Diverged(message, "diverged", final=True)
        self.halted = error.failure
        raise error


def encode_argument(data: Any) -> Value:
    try:
        return to_value(data, "the call's argument")
    except Unstorable as error:
        raise StepError(str(error), "bad_value", final=True) from None


def _result(data: Any, target: str, *, once: bool) -> Value:
    try:
        return to_value(data, f'the result of "{target}"')
    except Unstorable as error:
        raise UnclearOutcome(str(error)) if once else StepError(str(error), "bad_value", final=True) from None


class BlockingContext:
    """A `Context` for a function that runs in a thread: each method runs on the worker's event loop, and blocks."""

    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._target = target
        self._loop = loop
        if isinstance(target, Context):
            target._task_id = None  # each call has a task of its own, though they come in turn

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        if not inspect.ismethod(attribute):
            return attribute

        async def on_loop(*args: Any, **kwargs: Any) -> Any:
            result = attribute(*args, **kwargs)
            if inspect.isawaitable(result):
                return await result
            # A handle such as ctx.memory(name) has methods to be awaited too.
            return BlockingContext(result, self._loop) if type(result).__module__.startswith("rigray.") else result

        return lambda *args, **kwargs: asyncio.run_coroutine_threadsafe(on_loop(*args, **kwargs), self._loop).result()
