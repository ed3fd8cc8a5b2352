"""A session's rolling summary: turns that no longer fit are folded into it, once, and it is kept in the journal."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from rigray.nodes.context import CallNotes, Context
from rigray.spec.sessions import MAX_HISTORY_TURNS, SUMMARY
from rigray.spec.values import encode

Turn = dict[str, Any]

_MAX_UNSUMMARISED = MAX_HISTORY_TURNS // 2
"""So that a summary is renewed before the turn that carries it has left `history`."""
_PROMPT = """\
Below are a summary of a conversation so far, and its next turns. Write the new summary, in at most {words} words and \
in the conversation's language. Keep names, numbers, decisions and open requests. Reply with the summary alone.

Summary so far:
{summary}

Next turns:
{turns}"""


async def summarised(
    ctx: Context, history: list[Turn], budget: int, count: Callable[[str], int], ask: Callable[[str], Awaitable[str]]
) -> tuple[str, list[Turn]]:
    """Return a summary, empty until one is needed, and the turns after it. Together they aim at `budget` tokens.

    A fold leaves half of the room free, so that the next turns need none.
    """
    covered = max((number for number, turn in enumerate(history, 1) if SUMMARY in turn), default=0)
    summary, turns = history[covered - 1][SUMMARY] if covered else "", history[covered:]
    texts = [_as_text(turn) for turn in turns]
    sizes = [count(text) for text in texts]
    if not turns or (count(summary) + sum(sizes) <= budget and len(turns) <= _MAX_UNSUMMARISED):
        return summary, turns
    kept = min(_fitting(sizes[::-1], budget // 3), _MAX_UNSUMMARISED // 2, len(turns) - 1)
    start, end = 0, len(turns) - kept
    while start < end:
        stop = start + max(1, _fitting(sizes[start:end], budget))
        next_turns = "\n\n".join(texts[start:stop])
        summary = await ask(_PROMPT.format(words=max(budget // 8, 10), summary=summary or "(none)", turns=next_turns))
        start = stop

    async def keep(notes: CallNotes) -> dict[str, Any]:
        return {"text": summary, "kept": kept}

    await ctx.journaled(SUMMARY, SUMMARY, [summary, kept], keep)
    return summary, turns[end:]


def _fitting(sizes: list[int], room: int) -> int:
    """Count how many, from the first, fit in the room."""
    for number, size in enumerate(sizes):
        if (room := room - size) < 0:
            return number
    return len(sizes)


def _as_text(turn: Turn) -> str:
    said = [part if isinstance(part, str) else encode(part).decode() for part in (turn["input"], turn["output"])]
    return f"User: {said[0]}\nAssistant: {said[1]}"
