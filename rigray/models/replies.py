"""The adapter that makes one regular `Reply` of whatever a compatible server sends, streamed or not."""

import re
import zlib
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from rigray.errors import StepError
from rigray.models import failures, tool_forms
from rigray.models.tokens import Message, count_tokens
from rigray.models.tool_forms import Draft, ToolCall
from rigray.spec.values import as_text

MAX_TOOL_CALLS = 1000
_TAGS = ("<think>", "<thinking>", "<reasoning>")
_UNOPENED_REASONING = re.compile(r"^</think>[ \t\r]*$", re.M)
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_CUT_OFF = ("length", "max_tokens", "model_length")


class Reply(msgspec.Struct, omit_defaults=True):
    """What a model said: text, tool calls or both."""

    text: str = ""
    tool_calls: list[ToolCall] = msgspec.field(default_factory=list)
    data: Any = None
    """What fits the `response_schema`, if there is one and there are no tool calls."""
    reasoning: dict[str, str] = msgspec.field(default_factory=dict)
    """By the field in which it came. Kept beside tool calls only, since some servers want it back with them."""

    def message(self) -> Message:
        """Write it as the assistant's message, to go on with the conversation."""
        message: Message = {"role": "assistant", "content": self.text, **self.reasoning}
        if self.tool_calls:
            message["tool_calls"] = [_written(call) for call in self.tool_calls]
        return message


def _written(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name or "unnamed", "arguments": as_text(call.arguments or {})}
    return {"id": call.id, "type": "function", "function": function} | (
        {"extra_content": call.extra} if call.extra else {}
    )


class _Answer:
    """Text as it arrives, without the reasoning in tags with which it may begin."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._held = ""
        self._awaited: str | None = None
        self._has_reasoned = False

    def add(self, text: str) -> str:
        """Return what can now be shown."""
        if not self.parts:
            text = self._past_reasoning(self._held + text)
        if text:
            self.parts.append(text)
        return text

    def _past_reasoning(self, text: str) -> str:
        self._held = ""
        while True:
            if self._awaited:
                _, ended, after = text.partition(self._awaited)
                if not ended:
                    self._held = text[-len(self._awaited) :]
                    return ""
                text, self._awaited, self._has_reasoned = after, None, True
            start = text.lstrip()
            if not (tag := next((tag for tag in _TAGS if start.startswith(tag)), None)):
                break
            text, self._awaited = start[len(tag) :], f"</{tag[1:]}"
        if any(tag.startswith(start) for tag in _TAGS):
            self._held = text[-1000:]
            return ""
        return start if self._has_reasoned else text

    def whole(self) -> str:
        """Return all of the answer."""
        text = "".join(self.parts) or ("" if self._awaited else self._held)
        ending = None if self._has_reasoned or "</think>" not in text else _UNOPENED_REASONING.search(text)
        if ending and "<think>" not in text[: ending.start()]:  # the server's template wrote the opening tag
            return text[ending.end() :].lstrip()
        return text


class ReplyReader:
    """Takes the JSON of a reply, or of each event of a stream. No field is trusted to be there, or of its type."""

    def __init__(self, on_token: Callable[[str], None] | None = None) -> None:
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.has_begun = False
        """Whether the server has sent anything but an error, and so has probably spent tokens."""
        self._on_token = on_token
        self._answer = _Answer()
        self._drafts: list[Draft] = []
        self._reasoning: dict[str, list[str]] = {}
        self._refusal = ""
        self._finish_reason = ""
        self._has_choice = False
        self._written: list[str] = []

    def take(self, data: Any) -> None:
        """Read one piece of JSON. Raises `StepError` if it reports an error."""
        data = _fields(data)
        choice = _fields(next(iter(_items(data.get("choices"))), None))
        if error := data.get("error") or choice.get("error") or (data if data.get("object") == "error" else None):
            raise failures.from_body(error)
        self.has_begun = True
        if usage := data.get("usage") or choice.get("usage") or _fields(data.get("x_groq")).get("usage"):
            self.input_tokens, self.output_tokens = read_usage(usage, self.input_tokens, self.output_tokens)
        if not choice:
            return
        self._finish_reason = as_text(choice.get("finish_reason")).lower() or self._finish_reason
        if isinstance(choice.get("delta"), dict) and (choice["delta"] or self._has_choice or "message" not in choice):
            self._take_message(choice["delta"], is_fragment=True)
        elif not self._written:  # a stream may end by repeating all that it has said
            self._take_message(_fields(choice.get("message")), is_fragment=False)
        self._has_choice = True

    def _take_message(self, message: dict[str, Any], *, is_fragment: bool) -> None:
        if text := _text(message.get("content")):
            self._written.append(text)
            if (shown := self._answer.add(text)) and self._on_token:
                self._on_token(shown)
            if len(message) == 1:  # as with nearly every event of a stream
                return
        for key in _REASONING_FIELDS:
            if (reasoning := message.get(key)) and isinstance(reasoning, str):
                self._reasoning.setdefault(key, []).append(reasoning)
        self._refusal += as_text(message.get("refusal") or None)
        for call in _items(message.get("tool_calls") or message.get("function_call")):
            draft = tool_forms.draft_of(_fields(call))
            self._written += [draft.name, *draft.arguments]
            if is_fragment:
                tool_forms.add_fragment(self._drafts, draft)
            else:
                self._drafts.append(draft)
            if len(self._drafts) > MAX_TOOL_CALLS:
                raise StepError(f"the reply has over {MAX_TOOL_CALLS} tool calls", "reply_too_large", final=True)

    def estimated_output_tokens(self) -> int:
        """Estimate what the model has written so far."""
        return count_tokens("".join(self._written + next(iter(self._reasoning.values()), [])))

    def finish(self, *, is_whole: bool, offered: Collection[str] | None = None, salt: str = "") -> Reply:
        """Return the reply, or raise `StepError`. `salt` keeps made-up ids apart from those of other turns."""
        if self._finish_reason in _CUT_OFF:
            if _is_stuck("".join(self._written)):  # a matter of chance, so a node's own `retries` apply
                raise StepError("the model repeated itself until the token limit cut it off", "reply_truncated")
            message = "the reply was cut off by the token limit. Raise max_tokens, or ask for less"
            raise StepError(message, "reply_truncated", final=True)
        if self._refusal or self._finish_reason == "content_filter":
            reason = self._refusal[:1000] or "a content filter stopped the reply"
            raise StepError(f"it declined to answer: {reason}", "model_refused", final=True)
        if self._finish_reason in ("error", "abort") or not (is_whole or self._finish_reason):
            raise failures.unavailable("the reply broke off before its end")
        text, drafts = self._answer.whole(), self._drafts
        if offered and not drafts:
            text, drafts = tool_forms.drafts_in_text(text, offered)
        calls = tool_forms.finish(drafts, offered, salt) if offered is not None else []
        if not calls and not text.strip():
            what = (
                "calls a tool, and none was offered" if drafts else "is empty" if self._has_choice else "has no choices"
            )
            raise StepError(f"the reply {what}", "empty_reply", transient=True)
        return Reply(text, calls, reasoning={key: "".join(parts) for key, parts in self._reasoning.items() if calls})


def _is_stuck(text: str) -> bool:
    """Prose compresses about threefold, and tables about sixfold."""
    tail = text[-8000:].encode()
    return len(tail) >= 2000 and len(tail) > 12 * len(zlib.compress(tail))


def read_usage(usage: Any, *earlier: int | None) -> list[int | None]:
    """Read the input and output tokens. Counts in a stream are running totals, and a zero stands for none given."""
    fields, counts = _fields(usage), []
    for names, known in zip((("prompt", "input"), ("completion", "output")), earlier or (None, None), strict=True):
        given = fields.get(f"{names[0]}_tokens") or fields.get(f"{names[1]}_tokens")
        counts.append(int(given or 0) if _is_count(given) else known)
    if counts[0] and counts[1] and _is_count(total := fields.get("total_tokens")):
        counts[1] = max(counts[1], int(total or 0) - counts[0])  # some servers count reasoning only in the total
    return counts


def _is_count(given: Any) -> bool:
    return type(given) in (int, float) and 1 <= given < 10**12


def _fields(given: Any) -> dict[str, Any]:
    return given if isinstance(given, dict) else {}


def _items(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given] if isinstance(given, dict) else []


def _text(content: Any) -> str:
    if isinstance(content, list):
        parts = [part if isinstance(part, str) else _fields(part).get("text") for part in content]
        return "".join(part for part in parts if isinstance(part, str))
    return as_text(content)
