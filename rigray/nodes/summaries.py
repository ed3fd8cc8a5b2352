"""A session's rolling summary: each turn is folded into it once, and it is kept in the journal."""

from typing import Any

from rigray.models.tokens import first_part, turn_messages
from rigray.nodes.context import CallNotes, Context
from rigray.spec.sessions import MAX_HISTORY_TURNS, SUMMARY

_INSTRUCTION = (
    "Summarise the conversation in at most {words} words, in its own language. Keep names, numbers, decisions and open "
    "requests, also those in an earlier summary. Reply with the summary alone."
)


async def summarise(ctx: Context, turns: list[dict[str, Any]], kept: int, *, model: str, max_tokens: int) -> str:
    """Return a summary that covers at least all but the last `kept` turns.

    A new one takes in those as well, so that it serves until they no longer fit. It is renewed in any case before the
    turn that carries it leaves `history`.
    """
    covered = max((number for number, turn in enumerate(turns, 1) if SUMMARY in turn), default=0)
    summary: str = turns[covered - 1][SUMMARY] if covered else ""
    if len(turns) - covered > min(kept, MAX_HISTORY_TURNS // 2):
        lines = [f"{message['role']}: {message['content']}" for message in turn_messages(turns[covered:])]
        summary = await ctx.llm(
            "\n".join([f"Earlier summary: {summary}\n"] * bool(summary) + lines),
            system=_INSTRUCTION.format(words=max(max_tokens // 2, 5)),
            model=model,
            context_strategy="refine",
        )

        async def keep(notes: CallNotes) -> str:
            return str(summary)

        await ctx.journaled(SUMMARY, SUMMARY, summary, keep)
    return first_part(summary, max_tokens)
