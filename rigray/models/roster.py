"""The models that a node may reach, and one turn of a chat: with fallbacks, until the reply fits its schema."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rigray.errors import Failure, StepError, suggest
from rigray.models.dialect import Chat
from rigray.models.failures import OUT_OF_REACH
from rigray.models.model import Meter, Model
from rigray.models.replies import Reply
from rigray.models.tokens import first_part, with_fewer_turns

MAX_CORRECTIONS = 3
_ECHO_TOKENS = 2000


class Models:
    """Built from the settings of `ModelSpec`s, by name."""

    def __init__(self, settings: Mapping[str, Mapping[str, Any]], step_timeout_s: float | None = None) -> None:
        self._models = {name: Model(name, entry, step_timeout_s) for name, entry in settings.items()}

    def get(self, name: str) -> Model:
        """Return a model, or raise `StepError`."""
        if name in self._models:
            return self._models[name]
        remedy = "Set RIGRAY_MODEL, or add it under models" if name == "default" else "Add it under models"
        raise StepError(f'there is no model "{name}". {remedy}.{suggest(name, self._models)}', "no_model", final=True)

    async def open(self) -> None:
        """Get every model ready. Nothing is sent."""
        for model in self._models.values():
            await model.open()

    async def close(self) -> None:
        """Close all connections."""
        for model in self._models.values():
            await model.close()

    async def chat(self, name: str, chat: Chat, meter: Meter) -> Reply:
        """Return a reply that has tool calls, or else fits the chat's format. One that does not is asked for again."""
        while True:
            try:
                return await self._fitting(name, chat, meter)
            except StepError as error:
                # Or else every later turn of the session would fail in the same way.
                if error.code != "context_overflow" or (fewer := with_fewer_turns(chat.messages)) is None:
                    raise
            chat = dataclasses.replace(chat, messages=fewer)

    async def _fitting(self, name: str, chat: Chat, meter: Meter) -> Reply:
        asked = chat
        for _ in range(1 + MAX_CORRECTIONS):
            reply = await self._first_in_reach(self.get(name), asked, meter)
            if chat.format is None or reply.tool_calls:
                return reply
            reply.data, problem = chat.format.read(reply.text)
            if problem is None:
                return reply
            correction = [
                {"role": "assistant", "content": first_part(reply.text, _ECHO_TOKENS)},
                {"role": "user", "content": f"That reply cannot be used: {problem}. Give it again, corrected."},
            ]
            # The model has chosen to answer. Without tools, the server can hold it to the format.
            asked = dataclasses.replace(chat, messages=[*chat.messages, *correction], tools=chat.tools and ())
        message = f'model "{name}": {1 + MAX_CORRECTIONS} replies did not fit response_schema. In the last, {problem}'
        raise StepError(message, "bad_reply")

    async def _first_in_reach(self, model: Model, chat: Chat, meter: Meter) -> Reply:
        errors: dict[str, StepError] = {}
        while model.name not in errors:
            try:
                return await model.chat(chat, meter)
            except StepError as error:
                if error.code not in OUT_OF_REACH or not (errors or model.fallback):
                    raise
                errors[model.name] = error
                meter.passed_over.append(str(error))
            model = self.get(model.fallback) if model.fallback else model
        raise _all_failed([error.failure for error in errors.values()])


def _all_failed(failed: list[Failure]) -> StepError:
    message = "; then ".join(failure.message for failure in failed)
    if not (passing := [failure for failure in failed if failure.transient]):
        return StepError(message, failed[0].code, final=True)
    # A retry asks every model again, so it honours each server's Retry-After. An open circuit guards itself.
    asked = [failure.retry_after_s or 0.0 for failure in passing if failure.code != "circuit_open"]
    wait_s = max(asked) if asked else min(failure.retry_after_s or 0.0 for failure in passing)
    return StepError(message, passing[0].code, transient=True, retry_after_s=wait_s)
