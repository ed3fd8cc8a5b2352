"""Writes chat requests in the form that a server takes, which is learnt from what it refuses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rigray.models.structured import ResponseFormat
from rigray.models.tokens import Message

_ABOUT_FORMAT = re.compile(r"response[_ ]?(format|schema|mime)|json[_ ]?(schema|object|mode)|structured output", re.I)
_PLAINER = {"json_schema": "json_object", "json_object": "text"}


@dataclass(frozen=True)
class Chat:
    """One turn that is asked of a model."""

    messages: Sequence[Message]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Fields that go into the request as they are, such as `temperature`."""
    tools: Sequence[Mapping[str, Any]] | None = None
    """Each with a `name`, a `description` and a JSON Schema as `parameters`. With None, a reply's calls are ignored."""
    format: ResponseFormat | None = None
    stream: bool = False


@dataclass(frozen=True)
class Dialect:
    """The choices on which compatible servers differ. It starts with the fullest form."""

    json_mode: str = "json_schema"
    length_field: str = "max_tokens"
    asks_for_usage: bool = True

    def write(self, chat: Chat, model: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the request's body."""
        body = {"model": model, "messages": chat.messages, **parameters, **chat.parameters}
        if "max_tokens" in body:
            body[self.length_field] = body.pop("max_tokens")
        if chat.stream:
            body |= {"stream": True} | ({"stream_options": {"include_usage": True}} if self.asks_for_usage else {})
        if chat.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in chat.tools]
        if chat.format:
            # Many servers enforce a schema without showing it to the model, and some ignore it.
            body["messages"] = with_instruction(chat.messages, chat.format.instruction)
            mode = "text" if chat.tools else self.json_mode  # a server that enforces a format lets no tool be called
            if mode == "json_schema":
                body["response_format"] = {"type": mode, "json_schema": {"name": "reply", "schema": chat.format.sent}}
            elif mode == "json_object":
                body["response_format"] = {"type": mode}
        return body

    def after_refusal(self, body: Mapping[str, Any], reason: str) -> Dialect | None:
        """Return a plainer dialect, if the server's reason names something that this one chose to send."""
        if "stream_options" in body and self.asks_for_usage and re.search("stream_options|include_usage", reason):
            return replace(self, asks_for_usage=False)
        if "max_tokens" in body and re.search("(use|instead).*max_completion_tokens", reason, re.I):
            return replace(self, length_field="max_completion_tokens")
        if "response_format" in body and _ABOUT_FORMAT.search(reason):
            return replace(self, json_mode=_PLAINER[self.json_mode])
        return None


def with_instruction(messages: Sequence[Message], instruction: str) -> list[Message]:
    """Add to the system message. Many chat templates allow only one, at the start."""
    first = messages[0] if messages else {}
    if first.get("role") == "system" and isinstance(first.get("content"), str):
        return [{**first, "content": f"{first['content']}\n\n{instruction}"}, *messages[1:]]
    return [{"role": "system", "content": instruction}, *messages]
