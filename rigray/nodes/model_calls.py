"""A step's calls to models: journaled, under the deployment's rate limits, and charged to the run's budget."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from rigray.errors import StepError, suggest
from rigray.models.dialect import Chat
from rigray.models.images import image_parts
from rigray.models.long_prompts import condense, find_frame
from rigray.models.model import Meter
from rigray.models.replies import Reply
from rigray.models.roster import Models
from rigray.models.structured import response_format
from rigray.models.tokens import MESSAGE_TOKENS, Message, count_messages, count_tokens, latest_turns, turn_messages
from rigray.nodes.context import CallNotes, Context
from rigray.nodes.setup import NodeSetup
from rigray.nodes.typed_answers import as_schema, as_type
from rigray.spec.messages import MODEL
from rigray.spec.values import Unstorable, as_text, decode, digest, to_value

HISTORY_TOKENS = 4000
_LONGEST_PROMPT_ON_RECORD = 16_000
_HALVINGS = 4


def models_of(setup: NodeSetup) -> Models:
    """Build an actor's models. Reach them with `setup.service(models_of)`."""
    models = Models(setup.uses.get("models", {}), setup.version.timeout_s)
    setup.on_close(models.close)
    return models


async def warm(setup: NodeSetup) -> None:
    """Get the node's models ready, so that its first step does not wait for imports."""
    await setup.service(models_of).open()


async def chat(
    ctx: Context,
    messages: Sequence[Message],
    options: Mapping[str, Any],
    *,
    tools: Sequence[Mapping[str, Any]] | None = None,
    response_schema: dict[str, Any] | None = None,
) -> Reply:
    """Ask for one turn, unless its reply is on record.

    `options` names the `model`, and may have `temperature`, `max_tokens`, `params` and `stream`.
    """
    name, models = options["model"], ctx.setup.service(models_of)
    parameters = {key: options[key] for key in ("temperature", "max_tokens") if options.get(key) is not None}
    parameters |= options.get("params") or {}
    format = None if response_schema is None else response_format(response_schema)
    asked = Chat(messages, parameters, tools, format, bool(options.get("stream")))

    async def perform(notes: CallNotes) -> Any:
        meter = Meter(ctx.permit, ctx.stream)
        try:
            return msgspec.to_builtins(await models.chat(name, asked, meter))
        except StepError:
            meter.reset()
            raise
        finally:
            notes.usage, notes.detail = meter.usage, _detail(messages[-1], meter)

    key = digest([messages, parameters, tools, response_schema], 32)
    return msgspec.convert(await ctx.journaled(MODEL, name, key, perform), Reply)


def _detail(last: Message, meter: Meter) -> dict[str, Any]:
    detail: dict[str, Any] = {"model": meter.model, "requests": meter.requests}
    # Whole or not at all: a cut could leave half of a secret, which masking by value would miss.
    if (
        last["role"] == "user"
        and isinstance(last["content"], str)
        and len(last["content"]) <= _LONGEST_PROMPT_ON_RECORD
    ):
        detail["prompt"] = last["content"]
    if meter.passed_over:
        detail["passed_over"] = meter.passed_over
    return detail


async def embed(ctx: Context, notes: CallNotes, model: str, texts: Sequence[str]) -> list[list[float]]:
    """Embed texts within a journaled call, whose `notes` get the usage. The vectors themselves are not recorded."""
    meter = Meter(ctx.permit, usage=notes.usage)
    try:
        return await ctx.setup.service(models_of).get(model).embed(texts, meter)
    finally:
        notes.usage = meter.usage


@dataclass(frozen=True)
class Question:
    """A prompt, with what goes before it and with it."""

    prompt: str
    earlier: Sequence[Message] = ()
    """The system message, and the conversation so far."""
    images: list[dict[str, Any]] = field(default_factory=list)
    values: Iterable[object] = ()
    """What the prompt was made from. It is read only if the prompt is too long."""

    def messages(self) -> list[Message]:
        """Write it for the chat API."""
        content = [{"type": "text", "text": self.prompt}, *self.images] if self.images else self.prompt
        return [*self.earlier, {"role": "user", "content": content}]


def token_budget(ctx: Context, options: Mapping[str, Any]) -> int:
    """Return the tokens that a request with a `context_strategy` may take."""
    model = ctx.setup.service(models_of).get(options["model"])
    return int(options["context_tokens"] or model.prompt_budget(options["max_tokens"]))


async def fit(ctx: Context, question: Question, options: Mapping[str, Any], budget: int | None = None) -> list[Message]:
    """Return a question's messages, brought within the token budget if there is a `context_strategy`."""
    messages, strategy = question.messages(), options["context_strategy"]
    if strategy is None:
        return messages
    size, budget = count_messages(messages), budget or token_budget(ctx, options)
    if (schema := options["response_schema"]) is not None:
        size += count_tokens(response_format(schema).instruction) + MESSAGE_TOKENS
    if size <= budget:
        return messages

    async def ask(prompt: str) -> str:
        return (await chat(ctx, replace(question, prompt=prompt).messages(), {**options, "stream": False})).text

    room = max(budget - (size - count_tokens(question.prompt)), 0)
    ctx.note("context", strategy, {"tokens": size, "budget": budget})
    prompt = await condense(strategy, find_frame(question.prompt, question.values, room), room, ask)
    return replace(question, prompt=prompt).messages()


async def answer(ctx: Context, question: Question, options: Mapping[str, Any]) -> Any:
    """Return the model's text, or data that fits the `response_schema`.

    Tokens are only estimated, so with a `context_strategy` a request that the server finds too long halves the budget.
    """
    schema, budget, halvings = options["response_schema"], None, 0
    while True:
        try:
            reply = await chat(ctx, await fit(ctx, question, options, budget), options, response_schema=schema)
            return reply.text if schema is None else reply.data
        except StepError as error:
            if error.code != "context_overflow" or not options["context_strategy"] or halvings == _HALVINGS:
                raise
        budget = max(min(budget or token_budget(ctx, options), count_messages(question.messages())) // 2, 1)
        halvings += 1


async def ask_model(ctx: Context, prompt: Any, *, images: Any = None, history: Any = (), **options: Any) -> Any:
    """Carry out `ctx.llm`. The prompt is text, data, or a list of messages that ends with the user's."""
    settings = _checked(options)
    try:
        prompt, history = decode(to_value([prompt, history or []], "the prompt and history"))
    except Unstorable as error:
        raise _misuse(str(error)) from None
    if not isinstance(history, list) or not all(
        isinstance(t, dict) and {"input", "output"} <= t.keys() for t in history
    ):
        raise _misuse('history is a list of {"input": …, "output": …}, as a template gives it with "{{ history }}"')
    earlier = [{"role": "system", "content": settings["system"]}] if settings["system"] else []
    earlier += turn_messages(latest_turns(history, HISTORY_TOKENS))
    if (
        prompt
        and isinstance(prompt, list)
        and all(isinstance(m, dict) and {"role", "content"} <= m.keys() for m in prompt)
    ):
        if prompt[-1]["role"] != "user" or not all(isinstance(message["content"], str) for message in prompt):
            raise _misuse("messages have text as their content, and the last is the user's. Give images as images=")
        earlier, prompt = earlier + prompt[:-1], prompt[-1]["content"]
    reply = await answer(ctx, Question(as_text(prompt), earlier, image_parts(images)), settings)
    return as_type(options.get("response_schema"), reply, "bad_reply")


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    import pydantic

    from rigray.spec.models import ChatSpec

    try:
        return dict(ChatSpec.model_validate({**options, "response_schema": as_schema(options.get("response_schema"))}))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key, known = problem["loc"][0], [*ChatSpec.model_fields, "images", "history"]
        if problem["type"] == "extra_forbidden":
            raise _misuse(f'there is no option "{key}".{suggest(key, known)}') from None
        raise _misuse(f"{key}: {problem['msg'].removeprefix('Value error, ')}") from None


def _misuse(reason: str) -> StepError:
    return StepError(f"ctx.llm: {reason}", "bad_input", final=True)
