"""Renders what an `llm` or `agent` node puts to its model: system prompt, earlier turns, prompt and images."""

from collections.abc import Iterator
from typing import Any

from rigray.models.dialect import with_instruction
from rigray.models.images import image_parts
from rigray.models.tokens import Message, latest_turns, turn_messages
from rigray.nodes.context import Context
from rigray.nodes.model_calls import HISTORY_TOKENS, Question, fit, token_budget
from rigray.nodes.setup import NodeSetup
from rigray.spec.expressions import Template
from rigray.spec.sessions import MAX_HISTORY_TURNS

_HISTORY = Template("{{ history }}")


class _Values:
    """What a template reads, looked up only if it is wanted."""

    def __init__(self, ctx: Context, template: Template, value: Any, names: dict[str, Any]) -> None:
        self._ctx, self._template, self._value, self._names = ctx, template, value, names

    def __iter__(self) -> Iterator[object]:
        for name in sorted(self._template.reads):
            path = f'nodes["{name[6:]}"].output' if name.startswith("nodes.") else name
            yield self._ctx.render(Template(f"{{{{ {path} }}}}"), self._value, **self._names)


class Prompt:
    """The templates of an `LlmSpec`, compiled once."""

    def __init__(self, setup: NodeSetup) -> None:
        self._config = setup.config
        self._system = setup.template("system", text=True)
        self._prompt = setup.template("prompt", text=True)
        self._images = setup.template("images")
        self._places_history = "history" in self._system.reads | self._prompt.reads
        self._has_window = bool(setup.uses["models"][setup.config["model"]]["context_window"])

    async def question(self, ctx: Context, value: Any) -> Question:
        """Render it for a step whose input is `value`."""
        turns, summary = await self._recall(ctx) if self._places_history or self._config["history"] else ([], "")
        names = (
            {"history": [{"input": turn["input"], "output": turn["output"]} for turn in turns]}
            if self._places_history
            else {}
        )
        system = ctx.render(self._system, value, **names)
        earlier = [{"role": "system", "content": system}] if system else []
        if summary:
            heading = f"A summary of the conversation before the latest turns:\n{summary}"
            earlier = with_instruction(earlier, heading)
        if not self._places_history:
            earlier += turn_messages(turns)
        images = image_parts(ctx.render(self._images, value)) if self._config["images"] else []
        prompt = ctx.render(self._prompt, value, **names)
        return Question(prompt, earlier, images, _Values(ctx, self._prompt, value, names))

    async def messages(self, ctx: Context, value: Any) -> list[Message]:
        """Return the messages that open a conversation, with the `context_strategy` applied."""
        return await fit(ctx, await self.question(ctx, value), self._config)

    async def _recall(self, ctx: Context) -> tuple[list[dict[str, Any]], str]:
        """Return the latest turns that fit and, if that is asked for, a summary of the others."""
        settings = self._config["history"] or {"max_tokens": HISTORY_TOKENS, "summary": False}
        turns, budget = ctx.render(_HISTORY), settings["max_tokens"]
        if not turns:
            return [], ""
        if self._config["context_strategy"] or self._has_window:
            budget = min(budget, token_budget(ctx, self._config) // 2)
        kept = latest_turns(turns, budget)
        if not settings["summary"] or len(kept) == len(turns) < MAX_HISTORY_TURNS:
            return kept, ""
        from rigray.nodes.summaries import summarise

        kept = latest_turns(turns, budget - budget // 4)
        return kept, await summarise(ctx, turns, len(kept), model=self._config["model"], max_tokens=budget // 4)
