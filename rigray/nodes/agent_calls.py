"""What an agent's model can call: the node's tools, and its spokes, which it sees as tools."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rigray.errors import CallFailed, Failure, StepError
from rigray.models.tool_forms import ToolCall
from rigray.nodes.context import CallNotes, Context
from rigray.nodes.setup import NodeSetup
from rigray.nodes.tool_calls import call_tool, tool_failure, toolbox
from rigray.spec.schemas import SchemaCheck
from rigray.spec.sensitive import Masker
from rigray.spec.tool_schemas import MAX_RESULT_CHARS, closed, spelled_out
from rigray.spec.values import as_text, encode
from rigray.tools.contract import Tool
from rigray.tools.faults import Fault, ToolFailed

HANDOFF = "handoff"
_NOT_THE_SPOKES_FAULT = ("budget_exceeded", "call_refused", "diverged")
_ANY_VALUE = {
    "description": "What it is to work on.",
    "anyOf": [{"type": name} for name in ("string", "number", "boolean", "object", "array")],
}


@dataclass(frozen=True)
class Outcome:
    """How one of the model's calls ended."""

    call: ToolCall
    text: str
    """What the model is told."""
    failure: Failure | None = None
    is_excused: bool = False
    """Whether the agent may answer in spite of the failure."""
    found_nothing: bool = False
    """Whether a tool that only reads gave an empty result."""
    is_echo: bool = False
    """Whether the call was not made, since the same one had just succeeded."""


class _Handoff:
    """The data that a spoke takes. A model gives named arguments, so any other value is wrapped as `input`."""

    def __init__(self, schema: dict[str, Any] | None) -> None:
        schema = {key: part for key, part in (schema or _ANY_VALUE).items() if not key.startswith("x-")}
        self.is_wrapped = "properties" not in schema
        if self.is_wrapped:
            shared: dict[str, Any] = {key: schema.pop(key) for key in ("$defs", "definitions") if key in schema}
            schema = {"type": "object", "properties": {"input": schema}, "required": ["input"], **shared}
        self.schema = closed(schema)
        self.check = SchemaCheck(self.schema)


class Repertoire:
    """The calls that an agent offers to its model, and how a turn's calls are made."""

    def __init__(self, setup: NodeSetup) -> None:
        config = setup.config
        self._tools = setup.service(toolbox)
        self._is_parallel: bool = config["parallel"]
        self._spokes = {name: spoke for name, spoke in setup.uses["spokes"].items() if name not in config["own_spokes"]}
        self._handoffs = {
            name: _Handoff(config["handoffs"].get(name) or spoke["input_schema"])
            for name, spoke in self._spokes.items()
        }
        self._offered: list[dict[str, Any]] = []

    async def offer(self) -> list[dict[str, Any]]:
        """Describe each tool and spoke for the chat API. Raises `ToolFailed` if an MCP server cannot be asked."""
        if not self._offered:
            offered = [await _described(tool) for tool in self._tools.values()]
            offered += [(name, one["description"], self._handoffs[name].schema) for name, one in self._spokes.items()]
            self._offered = [
                {"name": name, "description": text, "parameters": spelled_out(schema)} for name, text, schema in offered
            ]
        return self._offered

    async def refuse_forbidden(self, ctx: Context, calls: Sequence[ToolCall]) -> None:
        """Raise `ToolFailed`, and put it on record, if any of the calls is not the node's to make."""
        for call in calls:
            if call.name not in self._tools and call.name not in self._spokes:
                await call_tool(ctx, call.name, call.arguments)

    async def make(self, ctx: Context, calls: Sequence[ToolCall]) -> list[Outcome]:
        """Make a turn's calls. A failure that the model may work around is an outcome, and any other is raised."""
        names = {call.name for call in calls}
        depend = any(names.intersection(self._tools[name].settings["requires"]) for name in names & self._tools.keys())
        if depend or not self._is_parallel or len(calls) == 1:
            return [await self._make(ctx, call) for call in calls]
        # No call is cancelled for its sibling's failure, since that would leave its outcome unknown.
        ended = await asyncio.gather(*(self._make(ctx, call) for call in calls), return_exceptions=True)
        outcomes = []
        for outcome in ended:
            if isinstance(outcome, BaseException):
                raise outcome
            outcomes.append(outcome)
        return outcomes

    async def _make(self, ctx: Context, call: ToolCall) -> Outcome:
        if call.name in self._spokes:
            return await self._hand_off(ctx, call)
        try:
            result = await call_tool(ctx, call.name, call.arguments)
        except ToolFailed as error:
            if error.action == "stop":
                raise
            return _failed(call, error.failure, is_excused=error.may_continue)
        contract = self._tools[call.name].settings
        found_nothing = contract["effect"] == "none" and result in (None, "", [], {})
        return Outcome(call, _shown(result, contract["max_result_chars"]), found_nothing=found_nothing)

    async def _hand_off(self, ctx: Context, call: ToolCall) -> Outcome:
        handoff = self._handoffs[call.name]
        if problem := handoff.check.problem(call.arguments, "arguments"):
            failure = Failure("bad_handoff", f'spoke "{call.name}": {problem}', final=True)
            await _record_refusal(ctx, call, failure)
            return _failed(call, failure)
        assert call.arguments is not None
        try:
            result = await ctx.call(call.name, call.arguments["input"] if handoff.is_wrapped else call.arguments)
        except CallFailed as error:
            if ctx.halted or error.code in _NOT_THE_SPOKES_FAULT:
                raise
            return _failed(call, error.failure)
        return Outcome(call, _shown(result, MAX_RESULT_CHARS))


async def _described(tool: Tool) -> tuple[str, str, dict[str, Any]]:
    """Give a tool's name, its description with its examples and what has to run first, and its schema."""
    try:
        await tool.prepare()
    except Fault as fault:
        raise ToolFailed(tool_failure(tool, fault, Masker()), tool.name, stop=True) from None
    settings = tool.settings
    lines = [settings["description"] or ""]
    if settings["requires"]:
        lines.append(f"Call it only after {' and '.join(settings['requires'])}.")
    for example in settings["examples"]:
        purpose = f" ({example['description']})" if example["description"] else ""
        gives = "" if example["output"] is None else f" gives {as_text(example['output'])}"
        lines.append(f"Example{purpose}: {as_text(example['input'])}{gives}")
    return tool.name, "\n".join(filter(None, lines)), settings["input_schema"]


def _shown(result: Any, limit: int) -> str:
    """Write a result as text, cut to a limit with a note that says so."""
    text = result if isinstance(result, str) else encode(result).decode()
    if len(text) <= limit:
        return text
    note = f"\n[cut: the result has {len(text)} characters]"
    return text[: limit - len(note)] + note


async def _record_refusal(ctx: Context, call: ToolCall, failure: Failure) -> None:
    """Journaled, and not only noted, so that a step which runs again does not record it again."""

    async def refuse(notes: CallNotes) -> None:
        raise StepError.from_failure(failure)

    try:
        await ctx.journaled(HANDOFF, call.name, [HANDOFF, call.arguments], refuse)
    except StepError:
        if ctx.halted:
            raise


def _failed(call: ToolCall, failure: Failure, *, is_excused: bool = False) -> Outcome:
    return Outcome(call, f"Error: {call.problem or failure}", failure, is_excused)
