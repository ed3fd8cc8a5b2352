"""Tells a caller who waits for a run that the run, in turn, waits for a person."""

import asyncio
import contextlib
import logging

from rigray.client.connection import Connection
from rigray.core.records import Question
from rigray.errors import RigrayError
from rigray.spec.messages import Followed

log = logging.getLogger("rigray.questions")
_PROMPT_CHARACTERS = 300


class Reminder:
    """Speaks of one run at a time, so a batch of parked runs gets one reminder and not thousands."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ticket = 0
        self._told = ""
        self._tasks: set[asyncio.Task[None]] = set()

    def __call__(self, asked: Followed) -> None:
        if asked.ticket == self._ticket or not self._connection.awaits(self._ticket):
            if asked.ticket != self._ticket:
                self._ticket, self._told = asked.ticket, ""
            self._tasks.add(task := asyncio.create_task(self._remind(asked.progress.run)))
            task.add_done_callback(self._tasks.discard)

    async def _remind(self, run_id: str) -> None:
        with contextlib.suppress(RigrayError):  # which the waiting call reports
            for question in await self._connection.request_async(
                "question_page", list[Question], run_id=run_id, limit=1, since=0.0, after=""
            ):
                if question.id != self._told and question.kind != "outcome":  # for which the call raises
                    self._told = question.id
                    log.warning("%s", _text(question))


def _text(question: Question) -> str:
    prompt = repr(question.prompt[:_PROMPT_CHARACTERS]) + "…" * (len(question.prompt) > _PROMPT_CHARACTERS)
    if question.kind == "question":
        ways = f'Answer with `rigray answer {question.id} ANSWER`, or app.answer("{question.id}", ANSWER)'
    else:
        ways = f'When that is mended, use `rigray answer {question.id} --retry`, or app.retry("{question.id}")'
    return (
        f'rigray: run {question.root} waits for a person, at node "{question.node}": {prompt}\n'
        f"  {ways} in another thread.\n"
        "  app.submit() starts a run without waiting for it, and app.pending() lists all open questions."
    )
