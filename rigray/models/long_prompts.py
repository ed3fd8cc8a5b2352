"""Brings a prompt within a token budget: cuts its long part, or has the model work through that in parts."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from rigray.errors import StepError
from rigray.models.tokens import count_tokens, first_part, split_text
from rigray.spec.values import as_text

Ask = Callable[[str], Awaitable[str]]

MAX_PARTS = 1000
_PARTS_AT_ONCE = 4
_LEAST_ROOM = 20
_CUT = "\n[The rest is left out.]"
_COMBINE = "[The text was read in parts. These are the answers for its parts, in order. Combine them.]\n\n"
_REFINE = "[The answer for the text so far:]\n{draft}\n[Give it again, improved with the next part:]\n"


@dataclass(frozen=True)
class Frame:
    """A prompt's long part, and the instructions around it, which go into every request."""

    before: str
    long: str
    after: str

    def around(self, text: str) -> str:
        """Return the prompt with something else in place of its long part."""
        return self.before + text + self.after


def find_frame(prompt: str, values: Iterable[object], budget: int) -> Frame:
    """Find the long part: the innermost of the values that the prompt was made from that accounts for its length.

    If no one value does, it is all but the prompt's first and last lines.
    """
    frame, least = None, count_tokens(prompt) - budget * 2 // 3
    candidates = list(values)
    while candidates:
        value = candidates.pop()
        if count_tokens(text := as_text(value)) >= least:
            if text in prompt and (frame is None or len(text) < len(frame.long)):
                frame = Frame(*prompt.partition(text))
            candidates += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if frame:
        return frame
    before, ending = first_part(prompt, budget // 6), first_part(prompt[: -budget - 1 : -1], budget // 6)[::-1]
    before = before[: before.rfind("\n") + 1] or before
    after = ending[ending.find("\n") :] if "\n" in ending.rstrip() else ending
    return Frame(before, prompt[len(before) : len(prompt) - len(after)], after)


async def condense(strategy: str, frame: Frame, budget: int, ask: Ask) -> str:
    """Return the prompt for the last request, which fits the budget. `ask` makes the requests before it."""
    room = budget - count_tokens(frame.before) - count_tokens(frame.after)
    if strategy == "truncate":
        return frame.around(first_part(frame.long, _room(room, _CUT)) + _CUT)
    if count_tokens(frame.long) > MAX_PARTS * _room(room, ""):
        raise _too_long(f"the prompt would take over {MAX_PARTS} requests")
    return await (_map_reduce if strategy == "map_reduce" else _refine)(frame, room, ask)


async def _map_reduce(frame: Frame, room: int, ask: Ask) -> str:
    turns = asyncio.Semaphore(_PARTS_AT_ONCE)

    async def answer(text: str) -> str:
        async with turns:
            return (await ask(frame.around(text))).strip()

    text, lead = frame.long, ""
    while count_tokens(lead + text) > room:
        tasks = [asyncio.ensure_future(answer(lead + part)) for part in split_text(text, _room(room, lead))]
        try:
            answers = "\n\n".join(await asyncio.gather(*tasks))
        finally:
            for task in tasks:
                task.cancel()
        if count_tokens(answers) > count_tokens(text) * 0.9:
            raise _too_long("the answers for the prompt's parts are hardly shorter than the parts")
        text, lead = answers, _COMBINE
    return frame.around(lead + text)


async def _refine(frame: Frame, room: int, ask: Ask) -> str:
    start, lead = 0, ""
    while True:
        if (left := _room(room, lead)) < room // 8:
            raise _too_long("the answer so far leaves no room for the rest of the prompt")
        part = first_part(frame.long, left, start)
        if (start := start + len(part)) == len(frame.long):
            return frame.around(lead + part)
        lead = _REFINE.format(draft=(await ask(frame.around(lead + part))).strip())


def _room(room: int, lead: str) -> int:
    if (left := room - count_tokens(lead)) < _LEAST_ROOM:
        raise _too_long("the token budget leaves no room for the prompt's text")
    return left


def _too_long(reason: str) -> StepError:
    return StepError(f"{reason}. Raise context_tokens, or ask for less", "prompt_too_long", final=True)
