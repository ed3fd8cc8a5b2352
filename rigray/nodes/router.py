"""The `router` node: chooses a label for its input, and sends the input down that label's route."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from rigray.errors import StepError, suggest
from rigray.models.similarity import Wordings
from rigray.nodes.context import CallNotes, Context
from rigray.nodes.model_calls import chat, embed, warm
from rigray.nodes.setup import NodeSetup
from rigray.spec.messages import MODEL
from rigray.spec.routes import read_comparison, read_number
from rigray.spec.values import as_text, digest

_SHORTEST_TEXT = 200
_MARKS = "\"'`*"
"""What a model puts around a one-word answer, besides a full stop."""


async def build(setup: NodeSetup) -> Callable[[Any, Context], Awaitable[Any]]:
    """Build the function that runs the node's steps."""
    config = setup.config
    kind = _ByModel if config["prompt"] is not None else _ByExamples if config["examples"] else _ByValue
    choose = kind(setup)
    await warm(setup)

    async def route(value: Any, ctx: Context) -> Any:
        subject = _field(value, config["input_field"])
        label = await choose(subject, value, ctx)
        ctx.route = config["default"] if label is None else config["routes"][label]
        if ctx.route is None:
            routes = ", ".join(config["labels"])
            message = f"there is no route for {_shown(subject)}, and no default. The routes are: {routes}"
            raise StepError(message, "no_route", final=True)
        return value

    return route


def _field(value: Any, path: str | None) -> Any:
    if path is None:
        return value
    for key in [path] if isinstance(value, dict) and path in value else path.split("."):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            hint = suggest(key, value) if isinstance(value, dict) else f" It is looked for in {_shown(value)}."
            raise StepError(f'input_field: there is no field "{key}".{hint}', "bad_input", final=True)
    return value


def _shown(value: Any) -> str:
    return f"{value!r:.100}" if isinstance(value, str) else as_text(value)[:100] or "null"


class _ByValue:
    """A label that equals the value, or else the first comparison that holds."""

    def __init__(self, setup: NodeSetup) -> None:
        labels: list[str] = setup.config["labels"]
        self._comparisons = {label: test for label in labels if (test := read_comparison(label))}
        self._labels = set(labels) - self._comparisons.keys()
        plain = [label for label in reversed(labels) if label in self._labels]
        self._folded = {label.strip().casefold(): label for label in plain}
        self._numbers = {number: label for label in plain if (number := read_number(label)) is not None}

    async def __call__(self, subject: Any, value: Any, ctx: Context) -> str | None:
        text = "null" if subject is None else as_text(subject)
        if text in self._labels:
            return text
        folded = text.strip().casefold()
        for word in (folded, folded.lstrip(_MARKS).rstrip(_MARKS + ".。")):
            if word in self._folded:
                return self._folded[word]
        if (number := read_number(subject)) is None:
            return None
        if not isinstance(subject, str) and number in self._numbers:  # as text, "007" is not "7"
            return self._numbers[number]
        return next((label for label, holds in self._comparisons.items() if holds(number)), None)


class _ByModel:
    """The label that a model picks."""

    def __init__(self, setup: NodeSetup) -> None:
        self._config = setup.config
        self._prompt = setup.template("prompt", text=True)
        self._labels: list[str] = setup.config["labels"]
        system = f"Choose the one label that fits best: {as_text(self._labels)}."
        choices = list(self._labels)
        if setup.config["default"]:
            other = "other" + "_" * max(len(label) - 4 if label.startswith("other") else 0 for label in choices)
            system += f' If none fits, choose "{other}".'
            choices.append(other)
        self._system = {"role": "system", "content": system}
        self._schema = {"type": "string", "enum": choices}

    async def __call__(self, subject: Any, value: Any, ctx: Context) -> str | None:
        prompt = ctx.render(self._prompt, value)
        if not self._prompt.reads:  # instructions alone
            prompt = f"{prompt.rstrip()}\n\n{as_text(subject)}"
        messages = [self._system, {"role": "user", "content": prompt}]
        try:
            reply = await chat(ctx, messages, self._config, response_schema=self._schema)
        except StepError as error:
            if error.code == "bad_reply" and self._config["default"]:
                return None
            raise
        return reply.data if reply.data in self._labels else None


class _ByExamples:
    """The label of the example that is most like the value."""

    def __init__(self, setup: NodeSetup) -> None:
        config = setup.config
        pairs = [(label, text) for label in config["labels"] for text in config["examples"][label]]
        self._labels = [label for label, _ in pairs]
        self._texts = [text for _, text in pairs]
        self._model: str | None = config["embedding"]
        self._least: float = config["min_similarity"]
        self._wordings = Wordings([] if self._model else self._texts)
        self._identity = digest(pairs)
        self._vectors: Any = None
        self._embedding_examples = asyncio.Lock()

    async def __call__(self, subject: Any, value: Any, ctx: Context) -> str | None:
        if not (text := as_text(subject)).strip():
            return None
        if (model := self._model) is None:
            return self._nearest(self._wordings.scores(text))

        async def perform(notes: CallNotes) -> str | None:
            async with self._embedding_examples:
                if (examples := self._vectors) is None:
                    examples = self._vectors = _normalised(await embed(ctx, notes, model, self._texts))
            [vector] = _normalised(await _embed_beginning(ctx, notes, model, text))
            if len(vector) != len(examples[0]):
                self._vectors = None
                raise StepError(f'model "{model}" has changed the size of its vectors', "bad_reply", transient=True)
            scores = (examples @ vector).tolist()
            notes.detail = {"similarity": max(scores)}
            return self._nearest(scores)

        label: str | None = await ctx.journaled(MODEL, model, [text, self._identity], perform)
        return label

    def _nearest(self, scores: list[float]) -> str | None:
        best = max(scores)
        return self._labels[scores.index(best)] if round(best, 9) >= self._least else None


async def _embed_beginning(ctx: Context, notes: CallNotes, model: str, text: str) -> list[list[float]]:
    """Embed as much of a text as the model takes, which for many is less than a page."""
    while True:
        try:
            return await embed(ctx, notes, model, [text])
        except StepError as error:
            if error.code != "context_overflow" or len(text) < _SHORTEST_TEXT:
                raise
        text = text[: len(text) // 2]


def _normalised(vectors: list[list[float]]) -> Any:
    import numpy

    lengths = numpy.linalg.norm(rows := numpy.array(vectors), axis=1, keepdims=True)
    return rows / numpy.where(lengths, lengths, 1)
