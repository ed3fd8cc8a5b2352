"""One named model: its requests, under its rate limits, timeout and circuit breaker, and what they cost."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from rigray.errors import CallFailed, StepError
from rigray.models import failures
from rigray.models.breaker import Breaker
from rigray.models.dialect import Chat, Dialect
from rigray.models.replies import Reply, ReplyReader, read_usage
from rigray.models.tokens import count_messages, count_tokens
from rigray.spec.messages import Usage
from rigray.spec.values import as_text, digest

if TYPE_CHECKING:
    from rigray.models.endpoint import Endpoint

_EMBEDDING_BATCH = 32
_DEFAULT_BUDGET = 8000


class Meter:
    """Stands between one call and its step: gets permits, passes tokens on, and adds up what is spent."""

    def __init__(
        self,
        permit: Callable[[str, int], Awaitable[None]] | None = None,
        show: Callable[..., None] | None = None,
        usage: Usage | None = None,
    ) -> None:
        self.permit = permit
        self.usage = usage
        self.requests = 0
        self.model: str | None = None
        """The server's name for the model that was asked last."""
        self.passed_over: list[str] = []
        """Why each model that gave way to its fallback did so."""
        self._show = show
        self._has_shown = False

    def token(self, text: str) -> None:
        """Pass on streamed text."""
        if self._show:
            self._has_shown = True
            self._show(text)

    def reset(self) -> None:
        """Declare the text so far void."""
        if self._show and self._has_shown:
            self._has_shown = False
            self._show("", kind="reset")

    def spend(self, more: Usage) -> None:
        """Add one request's usage. A count that is unknown for any request is unknown for all."""
        if (usage := self.usage) is not None:
            counts = [(usage.input_tokens, more.input_tokens), (usage.output_tokens, more.output_tokens)]
            sums = [None if one is None or other is None else one + other for one, other in counts]
            more = Usage(usage.tokens + more.tokens, usage.cost + more.cost, sums[0], sums[1])
        self.usage = more


class _TimedOut(StepError):
    """A request has outlasted the model's own timeout."""


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int | None = None


class Model:
    """A model, built from the settings of a `ModelSpec`. Its errors are `StepError`s that name it."""

    def __init__(self, name: str, settings: Mapping[str, Any], step_timeout_s: float | None = None) -> None:
        self.name: str = settings.get("entry", name)
        self.id: str = settings["model"]
        """The server's name for it."""
        self.fallback: str | None = settings["fallback"]
        self._settings = settings
        self._patience_s = step_timeout_s / 2 if step_timeout_s and self.fallback else None
        """How long a reply may take to begin, so that a model which hangs leaves time for its fallback."""
        breaker = settings["circuit_breaker"]
        self._breaker = Breaker(breaker["failures"], breaker["cooldown"]) if breaker else None
        self._dialect = Dialect()
        self._endpoint: Endpoint | None = None
        self._unbooked_tokens = 0

    def prompt_budget(self, max_tokens: int | None) -> int:
        """Return the tokens that a request may take, if its reply is to fit in the context window too."""
        if (window := self._settings["context_window"]) is None:
            return _DEFAULT_BUDGET
        return int(window - (max_tokens or min(window // 4, 8000)))

    async def open(self) -> Endpoint:
        """Import `openai`, without holding up the event loop, and build the client. Nothing is sent."""
        if self._endpoint is None:
            if not (self._settings["base_url"] or self._settings["api_key"]):
                message = "it has no key and no endpoint. Set OPENAI_API_KEY or OPENAI_BASE_URL, and deploy again"
                raise StepError(message, "model_denied", final=True)
            module = await asyncio.to_thread(importlib.import_module, "rigray.models.endpoint")
            self._endpoint = self._endpoint or module.Endpoint(self._settings)
        return self._endpoint

    async def close(self) -> None:
        """Close its connections."""
        if self._endpoint:
            await self._endpoint.close()

    async def chat(self, chat: Chat, meter: Meter) -> Reply:
        """Ask once or, if the server refuses the request's form, again in a plainer one."""
        dialect = first = self._dialect
        offered = None if chat.tools is None else [tool["name"] for tool in chat.tools]
        while True:
            body = dialect.write(chat, self.id, self._settings["params"])
            try:
                reply = await self._guarded(self._complete, body, meter, offered)
            except StepError as error:
                plainer = error.code == "request_refused" and dialect.after_refusal(body, str(error))
                if not plainer:
                    raise
                dialect = plainer
            else:
                if dialect is not first:  # only a form that has worked is remembered
                    self._dialect = dialect
                return reply

    async def embed(self, texts: Sequence[str], meter: Meter | None = None) -> list[list[float]]:
        """Return a vector for each text. The fallback is never asked: its vectors would mean something else."""
        vectors: list[list[float]] = []
        for start in range(0, len(texts), _EMBEDDING_BATCH):
            body = {
                "model": self.id,
                "input": list(texts[start : start + _EMBEDDING_BATCH]),
                "encoding_format": "float",
            }
            vectors += await self._guarded(self._embed, body | self._settings["params"], meter or Meter())
        return vectors

    async def _guarded[T](self, request: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Make a request if the circuit breaker allows it, tell that how it went, and name the model in any error."""
        breaker = self._breaker
        try:
            if breaker and (wait_s := breaker.refuses()):
                message = f"it keeps failing, so it is left alone for another {wait_s:.1f} s"
                raise StepError(message, "circuit_open", transient=True, retry_after_s=wait_s)
            result = await request(*arguments)
        except StepError as error:
            if isinstance(error, CallFailed):  # the scheduler's word on a permit
                raise
            if breaker and error.code != "circuit_open":  # a model that refuses one request is working
                breaker.record(ok=error.code not in failures.OUT_OF_REACH)
            named = replace(error.failure, message=f'model "{self.name}": {error}')
            raise StepError.from_failure(named) from None
        if breaker:
            breaker.record(ok=True)
        return result

    async def _complete(self, body: dict[str, Any], meter: Meter, offered: list[str] | None) -> Reply:
        def estimate() -> int:
            return count_messages(body["messages"]) + count_tokens(as_text(body.get("tools")))

        reader = ReplyReader(meter.token if body.get("stream") else None)
        longest = body.get("max_tokens") or body.get("max_completion_tokens") or 0
        booked = await self._book(meter, lambda: estimate() + longest)
        is_given_up = False
        try:
            is_whole = await self._post("/chat/completions", body, reader.take, meter, self._patience_s)
        except asyncio.CancelledError, _TimedOut:
            is_given_up = True  # the server may go on with it, and charge for it
            raise
        finally:
            if reader.has_begun or is_given_up:
                given, made = reader.input_tokens, reader.output_tokens
                usage = self._usage(given or estimate(), made or reader.estimated_output_tokens(), booked)
                meter.spend(Usage(usage.tokens, usage.cost, given, made))
        salt = digest([len(body["messages"]), body["messages"][-1]]) if offered else ""
        return reader.finish(is_whole=is_whole, offered=offered, salt=salt)

    async def _embed(self, body: dict[str, Any], meter: Meter) -> list[list[float]]:
        replies: list[Any] = []
        estimate = sum(map(count_tokens, body["input"]))
        booked = await self._book(meter, lambda: estimate)
        await self._post("/embeddings", body, replies.append, meter)
        reply = replies[0] if replies and isinstance(replies[0], dict) else {}
        if reply.get("error"):
            raise failures.from_body(reply["error"])
        given = read_usage(reply.get("usage"))[0]
        usage = self._usage(given or estimate, 0, booked)
        meter.spend(Usage(usage.tokens, usage.cost, given, 0))
        try:
            items = msgspec.convert(reply.get("data"), list[_Embedding])
        except msgspec.ValidationError:
            items = []
        vectors = [item.embedding for item in sorted(items, key=lambda item: item.index or 0)]
        if len(vectors) != len(body["input"]) or len(set(map(len, vectors))) != 1 or not vectors[0]:
            raise StepError("the reply does not have one vector for each text", "empty_reply", transient=True)
        return vectors

    async def _book(self, meter: Meter, estimate: Callable[[], int]) -> int:
        """Wait for room under the rate limits. What earlier requests used beyond their bookings is booked now."""
        tokens = 0
        if meter.permit and self._settings["token_rate_limit"]:
            tokens, earlier, self._unbooked_tokens = estimate(), self._unbooked_tokens, 0
            await meter.permit(f"tokens:{self.name}", tokens + earlier)
        if meter.permit and self._settings["rate_limit"]:
            await meter.permit(f"model:{self.name}", 1)
        return tokens

    def _usage(self, given: int, made: int, booked: int) -> Usage:
        self._unbooked_tokens += max(given + made - booked, 0)
        price = self._settings["price"]
        return Usage(given + made, (given * price["input"] + made * price["output"]) / 1e6 if price else 0.0)

    async def _post(
        self,
        path: str,
        body: dict[str, Any],
        take: Callable[[Any], None],
        meter: Meter,
        patience_s: float | None = None,
    ) -> bool:
        endpoint = self._endpoint or await self.open()
        meter.reset()
        meter.requests += 1
        meter.model = self.id
        timeout_s = self._settings["timeout"]
        limit = asyncio.timeout(timeout_s or patience_s)

        def take_without_hurry(data: Any) -> None:
            if limit.when() and not limit.expired():
                limit.reschedule(None)
            take(data)

        try:
            async with limit:
                return await endpoint.post(path, body, take_without_hurry if patience_s and not timeout_s else take)
        except TimeoutError:
            message = f"no whole reply within its timeout of {timeout_s or patience_s:g} s"
            raise _TimedOut.from_failure(failures.unavailable(message).failure) from None
