"""Estimates tokens without a tokenizer, and cuts texts and conversations to a budget.

A token is taken as three bytes of UTF-8: three Latin letters, or one Chinese character.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rigray.spec.values import as_text

Message = dict[str, Any]
"""A message as the chat API takes it."""

IMAGE_TOKENS = 800
MESSAGE_TOKENS = 4
_BYTES = 3
_BREAKS = (("\n\n", "\n\r\n"), ("\n",), (". ", "! ", "? ", "。", "！", "？", "। "), (" ", "，", "、", "；"))


def count_tokens(text: str) -> int:
    """Estimate the tokens in a text."""
    return -(-len(text if text.isascii() else text.encode()) // _BYTES)


def count_messages(messages: Iterable[Message]) -> int:
    """Estimate the tokens in messages, with their images and tool calls."""
    total = 0
    for message in messages:
        content = message.get("content") or ""
        for part in content if isinstance(content, list) else [{"text": content}]:
            total += count_tokens(part["text"]) if "text" in part else IMAGE_TOKENS
        total += MESSAGE_TOKENS + count_tokens(as_text(message.get("tool_calls")))
    return total


def first_part(text: str, budget: int, start: int = 0) -> str:
    """Return as much of a text, from `start`, as fits. It ends with a paragraph, line, sentence or word if it can."""
    size = max(budget, 2) * _BYTES  # room for any one character
    part = text[start : start + size].encode()[:size].decode(errors="ignore")
    if start + len(part) == len(text):
        return part
    for marks in _BREAKS:
        if ends := [at + len(mark) for mark in marks if (at := part.rfind(mark, len(part) // 2)) >= 0]:
            return part[: max(ends)]
    return part


def split_text(text: str, budget: int) -> Iterator[str]:
    """Yield parts that each fit the budget, and that joined are the text."""
    start = 0
    while start < len(text):
        yield (part := first_part(text, budget, start))
        start += len(part)


class _Recalled(Message):
    """A message of an earlier turn, which a request can do without."""


def turn_messages(turns: Iterable[dict[str, Any]]) -> list[Message]:
    """Write a session's turns, each `{input, output}`, as a conversation."""
    roles = {"input": "user", "output": "assistant"}
    return [_Recalled(role=role, content=as_text(turn[key])) for turn in turns for key, role in roles.items()]


def with_fewer_turns(messages: Sequence[Message]) -> list[Message] | None:
    """Leave out the older half of the turns that `turn_messages` wrote, or return None if only the last is left."""
    places = [at for at, message in enumerate(messages) if isinstance(message, _Recalled)]
    dropped = set(places[: len(places) // 4 * 2])
    return [message for at, message in enumerate(messages) if at not in dropped] if dropped else None


def _count_turn(turn: dict[str, Any]) -> int:
    return count_tokens(as_text(turn["input"])) + count_tokens(as_text(turn["output"])) + 2 * MESSAGE_TOKENS


def latest_turns(turns: Sequence[dict[str, Any]], budget: int) -> list[dict[str, Any]]:
    """Return the latest turns that fit. If not even the last one does, return its beginnings."""
    start, left = len(turns), budget
    while start and (left := left - _count_turn(turns[start - 1])) >= 0:
        start -= 1
    share = budget // 2 - MESSAGE_TOKENS - 1
    if turns and start == len(turns) and share > 1:
        texts = {key: as_text(turns[-1][key]) for key in ("input", "output")}
        return [{key: (part := first_part(text, share)) + "…" * (part != text) for key, text in texts.items()}]
    return list(turns[start:])
