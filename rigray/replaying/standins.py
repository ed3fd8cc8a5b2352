"""The runner of every node in a replay. It gives a step's recorded result, or runs a node that has no effects."""

import asyncio
import contextvars
import inspect
import pkgutil
from typing import Any

from msgspec.structs import replace

from rigray.errors import CallFailed, StepError
from rigray.nodes.binding import Binding
from rigray.nodes.context import BlockingContext, Context
from rigray.nodes.setup import NodeSetup
from rigray.replaying.context import ReplayContext, Stage
from rigray.spec.cases import DELEGATED, CaseCall, CaseStep, has_effects, same_data, seen_key
from rigray.spec.fingerprints import Fingerprints
from rigray.spec.messages import CHILD, STOPPED
from rigray.spec.revision import Version
from rigray.spec.values import Value, encode, join_list, split_list

RUNNER = f"{__name__}:build"
current_stage: contextvars.ContextVar[Stage] = contextvars.ContextVar("rigray_replay_stage")
_STOPPED_PATIENCE_S = 5.0
"""How long a step that was stopped on record waits for its run to fail again."""


async def build(setup: NodeSetup) -> Binding:
    """The code of a node with effects is not even built."""
    stage = current_stage.get()
    version = stage.versions[setup.version.id]
    if has_effects(version):
        return _StandIn(stage, None)
    runner = pkgutil.resolve_name(version.runner)(setup)
    runner = await runner if inspect.isawaitable(runner) else runner
    return _StandIn(stage, runner if isinstance(runner, Binding) else Binding(runner))


def is_unchanged(step: CaseStep, version: Version, fingerprints: Fingerprints) -> bool:
    """Say whether a node, and all that it called in a recorded step, does now what it did then."""
    return step.fingerprint == fingerprints.of_node(version) and all(
        call.fingerprint == fingerprints.of_callee(version, call.kind, call.target) for call in step.calls
    )


class _StandIn(Binding):
    is_async = takes_context = True

    def __init__(self, stage: Stage, own: Binding | None) -> None:
        self._stage = stage
        self._own = own

    async def __call__(self, value: Value, context: Context) -> Value:
        ctx = ReplayContext(context, self._stage)
        sent = ctx.sent(value)
        step = ctx.script.step((ctx.run_id, ctx.step, ctx.node), ctx.place, ctx.node, seen_key(sent))
        if step and self._may_stand(step, ctx):
            if step.error and step.error.code == STOPPED.code:
                await asyncio.sleep(0 if self._own else _STOPPED_PATIENCE_S)
            elif (other := await _delegate_again(step, ctx)) is None:
                return await _give(step, ctx)
            elif self._own is None:
                ctx.refuse("node", ctx.node, other)
            ctx.start_over()
        if self._own is None:
            ctx.refuse("node", ctx.node, sent["value"] if sent.keys() == {"value"} else sent)
        return await self._run(self._own, value, ctx)

    def _may_stand(self, step: CaseStep, ctx: ReplayContext) -> bool:
        """A node without effects runs, unless it only reads the world outside, or its calls cannot be matched."""
        must = self._own is None or ctx.script.case.masked or step.reused or ctx.version.type == "http"
        return must and is_unchanged(step, ctx.version, self._stage.fingerprints)

    async def _run(self, own: Binding, value: Value, ctx: ReplayContext) -> Value:
        if ctx.version.batch_size is None:
            return await own(value, ctx if own.is_async else BlockingContext(ctx, asyncio.get_running_loop()))
        outputs = split_list(await own(join_list([value]), None))
        if outputs is None or len(outputs) != 1:
            raise StepError("a batch of 1 input needs as many outputs", "bad_batch")
        return bytes(outputs[0])


async def _give(step: CaseStep, ctx: ReplayContext) -> Value:
    ctx.script.use_calls_of(step)
    await ctx.account_for(step)
    if step.error:
        # Under the step's own key, the death of its actor on record would have it run again for ever.
        raise StepError.from_failure(replace(step.error, final=True, step=f"{ctx.place} (recorded)"))
    ctx.route, ctx.emitted = step.route, [encode(event) for event in step.emitted]
    return encode(step.output)


async def _delegate_again(step: CaseStep, ctx: ReplayContext) -> dict[str, Any] | None:
    """Call a recorded step's spokes and child runs, which may have changed. Describe an answer that differs."""

    async def differs(call: CaseCall) -> dict[str, Any] | None:
        try:
            output = await (ctx.call_child(call.input) if call.kind == CHILD else ctx.call(call.target, call.input))
        except CallFailed as error:
            if error.code == "diverged":
                ctx.halted = error.failure
                raise
            is_same = call.error is not None and call.error.code == error.code
            return None if is_same else {"called": call.target, "error": error.failure.message}
        return None if call.error is None and same_data(output, call.output) else {"called": call.target, "got": output}

    for call in step.calls:
        if call.kind in DELEGATED and (other := await differs(call)):
            return other
    return None
