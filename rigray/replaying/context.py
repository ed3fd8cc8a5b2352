"""The `Context` of a step in a replay: it answers from the record, and lets no call with an effect through."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec.structs import replace

from rigray.errors import CallFailed, Diverged, Failure, StepError
from rigray.journal.cases import STOOD_IN, step_place
from rigray.nodes.context import CallNotes, Context, encode_argument
from rigray.replaying.report import Effect
from rigray.replaying.script import Script
from rigray.spec.cases import MEMORY, CaseCall, CaseStep, call_key
from rigray.spec.fingerprints import SECTION_OF_KIND, Fingerprints
from rigray.spec.messages import ASK, MODEL, TOOL, Report, Usage
from rigray.spec.revision import Version
from rigray.spec.values import NULL, Value, decode, encode

if TYPE_CHECKING:
    from rigray.nodes.memory_calls import MemoryHandle

NO_ENDPOINT = "http://no-model.invalid"
"""What the default model is given where no variable says where it is. Nothing is ever sent there."""
_is_writing = contextvars.ContextVar("rigray_replay_writes", default=False)


@dataclass
class Stage:
    """What the workers of one replay share."""

    versions: dict[str, Version]
    """As the topology has them."""
    fingerprints: Fingerprints
    scripts: dict[str, Script]
    is_paced: bool
    """Whether recorded results take their recorded time, so that the same branch wins a `join: any`."""


class ReplayContext(Context):
    """Another view of a step's `Context`: the two have the same state."""

    def __init__(self, context: Context, stage: Stage) -> None:
        self.__dict__ = context.__dict__
        self.stage = stage
        self.script = stage.scripts[self.root_run_id]
        self.version = stage.versions[self.setup.version.id]
        self.place = step_place(self.step)

    def sent(self, value: Value) -> dict[str, Any]:
        """Return all that the step was sent: its `value`, and whatever else its templates read."""
        sent = {name: decode(part) for name, part in (self._work.scope or {}).items()}
        return sent | ({"value": decode(value)} if "value" in self.version.reads else {})

    def refuse(self, kind: str, target: str, given: Any) -> NoReturn:
        """End the run, which has asked for something that only the real world could answer."""
        if not self.halted:
            self.script.unrecorded.append(Effect("new", self.place, kind, target, given))
            what = "this question" if kind == ASK else f'{kind} "{target}"'
            self.halted = Failure("diverged", f"the replay stops, since {what} is not on record", final=True)
        raise Diverged.from_failure(self.halted)

    async def account_for(self, recorded: CaseStep | CaseCall) -> None:
        """Count a recorded result's tokens and time as this run's."""
        if self.stage.is_paced:
            await asyncio.sleep(recorded.seconds)
        usage, step = Usage(recorded.tokens, recorded.cost), (self.run_id, self.step, self.attempt)
        self._channel.report(Report(*step, "", STOOD_IN, "", NULL, None, recorded.seconds, usage, replay=False))

    def start_over(self) -> None:
        """Have the calls made so far be made again under the same keys, which gives the same answers."""
        self._occurrences.clear()

    def _on_record(self, kind: str, target: str, argument: Value) -> CaseCall | None:
        asker = (self.run_id, self.step, kind, self._key(f"{kind} {target}", argument))
        return self.script.call(asker, self.place, self.node, kind, target, call_key(kind, decode(argument)))

    async def _answer(self, call: CaseCall, error: type[StepError]) -> Any:
        await self.account_for(call)
        if call.error:
            raise error.from_failure(replace(call.error, final=True))
        return decode(encode(call.output))  # a copy, which the step may change

    async def _through_scheduler(self, kind: str, target: str, argument: Value) -> Value:
        if kind != ASK:
            return await super()._through_scheduler(kind, target, argument)
        call = self._on_record(kind, target, argument) or self.refuse(kind, target, decode(argument))
        return encode(await self._answer(call, CallFailed))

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
        """Answer from the record what has effects or is unchanged, and make the rest."""
        if not once and kind not in SECTION_OF_KIND:
            return await super().journaled(kind, target, arguments, perform, before=before)
        settings = self.version.uses.get(SECTION_OF_KIND.get(kind, ""), {}).get(target, {})
        has_effect = once or (kind == MEMORY and _is_writing.get()) or settings.get("effect", "none") != "none"
        # A call that its contract refuses asks for no permit, and its `perform` only raises the reason.
        is_refused_anyway = kind == TOOL and before is None and not once
        call = self._on_record(kind, target, argument := encode_argument(arguments))
        if call and self._stands(call, settings, has_effect=has_effect, is_refused_anyway=is_refused_anyway):
            if before:
                await before()
            return await self._answer(call, StepError)
        if has_effect and not is_refused_anyway:
            self.refuse(kind, target, decode(argument))
        model = target if kind == MODEL else settings.get("embedding") if kind == MEMORY else None
        if model:
            if self.version.uses.get("models", {}).get(model, {}).get("base_url") == NO_ENDPOINT:
                self.refuse(MODEL, model, None)
            self.script.model_calls += 1
        return await super().journaled(kind, target, arguments, perform, before=before)

    def _stands(self, call: CaseCall, settings: dict[str, Any], *, has_effect: bool, is_refused_anyway: bool) -> bool:
        if call.fingerprint != self.stage.fingerprints.of_callee(self.version, call.kind, call.target):
            return False
        if self.script.case.masked:  # a placeholder need not fit a schema, and means nothing to a tool
            return True
        if settings.get("type") == "mcp":  # its contract comes from a server, which may not be at hand
            return True
        is_own_code = call.kind == TOOL and settings.get("type") == "function"
        return not is_refused_anyway and (has_effect or not is_own_code)

    def memory(self, name: str | None = None) -> MemoryHandle:
        """Return a memory that can be searched, and whose writes come from the record."""
        from rigray.nodes.memory_calls import MemoryHandle

        class Unwritable(MemoryHandle):
            async def add(self, text: str, **options: Any) -> dict[str, Any]:
                token = _is_writing.set(True)
                try:
                    return await super().add(text, **options)
                finally:
                    _is_writing.reset(token)

        return Unwritable(self, name)
