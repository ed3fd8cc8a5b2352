"""A step's tool calls: its permissions, approval by a person, and the journal."""

import asyncio
import logging
import weakref
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from rigray.errors import CallFailed, Failure, StepError, suggest
from rigray.nodes.context import CallNotes, Context, UnclearOutcome
from rigray.nodes.failures import describe
from rigray.nodes.setup import NodeSetup
from rigray.nodes.threads import in_thread
from rigray.spec.messages import MARKED, STUCK, TOOL
from rigray.spec.sensitive import Masker
from rigray.spec.values import Unstorable, decode, digest, encode, to_value
from rigray.tools import faults
from rigray.tools.adapter import ToolCall
from rigray.tools.contract import Tool
from rigray.tools.faults import Fault, ToolFailed

log = logging.getLogger("rigray.tools")


@dataclass
class _Attempt:
    """What one attempt of a step has done with its tools."""

    succeeded: set[str] = field(default_factory=set)
    made: Counter[str] = field(default_factory=Counter)
    masker: Masker = field(default_factory=Masker)


_attempts: weakref.WeakKeyDictionary[Context, _Attempt] = weakref.WeakKeyDictionary()


def toolbox(setup: NodeSetup) -> dict[str, Tool]:
    """Build the tools that a node may call. `setup.service(toolbox)` does so once for an actor."""
    return {name: Tool(name, dict(settings), setup) for name, settings in setup.uses.get("tools", {}).items()}


async def call_tool(ctx: Context, name: str, arguments: Any) -> Any:
    """Call one of the node's tools under its contract, and return its checked result.

    Raises `ToolFailed`, the same whether the failure is new or on record. Any other error is not the tool's, and has
    to end the step: an unknown outcome, a spent budget, or a call that a shadow may not make.
    """
    tools, name = ctx.setup.service(toolbox), getattr(name, "__name__", name)  # a function stands for its name
    if name not in tools:
        raise _forbid(ctx, name, arguments, tools)
    tool, attempt = tools[name], _attempts.setdefault(ctx, _Attempt())
    if ctx.is_rehearsal and tool.settings["effect"] == "idempotent":
        message = f'a shadow or a replay cannot call the tool "{name}". If it only reads, say effect="none"'
        raise CallFailed(message, "call_refused", final=True)
    try:
        arguments = decode(to_value(arguments, "arguments"))
    except Unstorable as error:
        raise StepError(f'tool "{name}": {error}', "bad_value", final=True) from None
    if tool.settings["sensitive"]:  # the call may take long to end, or wait for a person first
        ctx.note(MARKED, name, arguments)
    attempt.masker.learn(tool.settings["sensitive"], arguments)
    attempt.made[identity := digest([name, arguments], 12)] += 1
    call = ToolCall(f"{ctx.idempotency_key}-{identity}-{attempt.made[identity]}", ctx.run_id, ctx.node)
    obstacle = await _obstacle(ctx, tool, arguments, attempt, call)

    async def permit() -> None:
        await ctx.permit(f"{TOOL}:{name}")

    async def perform(notes: CallNotes) -> Any:
        notes.detail = arguments
        try:
            if obstacle:
                raise obstacle
            return await tool.run(arguments, call, attempt.masker, permit)
        except Fault as fault:
            failure = tool_failure(tool, fault, attempt.masker)
            if tool.once and fault.outcome == "unclear":
                raise UnclearOutcome(failure.message) from None
            raise StepError.from_failure(failure) from None

    try:
        result = await ctx.journaled(
            TOOL, name, arguments, perform, once=tool.once and not obstacle, before=None if obstacle else permit
        )
    except StepError as error:
        if ctx.halted or error.code in ("budget_exceeded", "call_refused"):
            raise
        stop, may_continue = tool.stops(error.code), tool.settings["on_error"] == "continue"
        raise ToolFailed(error.failure, name, stop=stop, may_continue=may_continue) from None
    finally:
        await _settle_threads(ctx, name, call)
    attempt.masker.learn(tool.settings["sensitive"], result)
    attempt.succeeded.add(name)
    return result


def tool_failure(tool: Tool, fault: Fault, masker: Masker) -> Failure:
    """Write a fault as it is recorded: with no sensitive value, and final unless the call may be made again."""
    traceback = describe(fault.__cause__).traceback if fault.__cause__ and fault.code != faults.UNAVAILABLE else None
    return Failure(
        fault.code,
        faults.shortened(f'tool "{tool.name}": {masker.text(str(fault))}').encode(errors="backslashreplace").decode(),
        traceback=traceback and masker.text(traceback),
        final=not tool.may_retry(fault) and (tool.once or tool.listed(fault.code) is not None or _is_certain(fault)),
        retry_after_s=fault.retry_after_s,
    )


def _is_certain(fault: Fault) -> bool:
    return fault.code in (faults.BAD_ARGUMENTS, faults.TOO_EARLY, faults.NOT_APPROVED)


def _forbid(ctx: Context, name: str, arguments: Any, tools: dict[str, Tool]) -> ToolFailed:
    name = str(name)[:100]
    known = suggest(name, {*tools, *ctx.setup.uses.get("spokes", ())}) or " It has none."
    message = f'node "{ctx.node}" may not call the tool {encode(name).decode()}, which is not among its tools.{known}'
    failure = Failure(faults.FORBIDDEN, message, final=True)
    # Without the tool's contract any of the values may be sensitive, so only their names are kept.
    ctx.note(TOOL, name, {"argument_names": list(map(str, arguments)) if isinstance(arguments, dict) else []}, failure)
    log.warning("run %s: refused a call: %s", ctx.run_id, message)
    return ToolFailed(failure, name, stop=True)


async def _obstacle(ctx: Context, tool: Tool, arguments: Any, attempt: _Attempt, call: ToolCall) -> Fault | None:
    """Return why the call cannot be made, if there is a reason. A person is asked last."""
    try:
        await tool.prepare()
        tool.check(arguments)
    except Fault as fault:
        return fault
    if missing := [first for first in tool.settings["requires"] if first not in attempt.succeeded]:
        return Fault(f"{' and '.join(missing)} must have succeeded first", faults.TOO_EARLY)
    if not tool.needs_approval(arguments):
        return None
    shown = encode(attempt.masker.data(arguments)).decode()
    # The comment ties the answer to these very arguments, even where the prompt masks them.
    schema = {"type": "boolean", "$comment": digest(call.idempotency_key.encode())}
    try:
        prompt = f'May node "{ctx.node}" call the tool "{tool.name}" with {shown}?'
        approved = await ctx.ask(prompt, schema, deadline=tool.settings["approval_deadline"])
    except StepError as error:
        if error.code != "no_answer":
            raise
        return Fault("nobody approved the call before its deadline", faults.NOT_APPROVED)
    return None if approved is True else Fault("a person declined the call", faults.NOT_APPROVED)


async def _settle_threads(ctx: Context, name: str, call: ToolCall) -> None:
    """A thread cannot be stopped, so only the end of its actor ends one that has outlasted its call."""
    if not (alive := [thread for thread in call.threads if thread.is_alive()]):
        return
    if (task := asyncio.current_task()) and task.cancelling():  # the scheduler decides how long it may go on
        for thread in alive:
            await in_thread(thread.join)
    else:
        ctx.note(STUCK, name)
