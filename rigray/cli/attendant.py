"""Stays with a command's runs: shows their tokens, and puts their questions to the terminal or says how to answer."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from rigray.cli.options import printable, show_time
from rigray.cli.terminal import Screen, expected, read_answer
from rigray.errors import BadInput, NotFound, OutcomeUnknown, RigrayError, Unavailable
from rigray.journal.database import shown

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment, Question
    from rigray.client.runs import Run

_LOOK_EVERY_S = 0.2
_START_PATIENCE_S = 2.0
_FULL_LINE = 4096
"""Linux drops what is typed on one line beyond this."""


class Parked(RigrayError):
    """A command has ended while its runs wait for a person."""

    code = "parked"


class _Withdrawn(Exception):
    """The question that is being asked needs no answer any more."""


def has_terminal() -> bool:
    return os.isatty(0) and sys.stderr.isatty()


def answer_command(name: str, store: str | None, address: str | None) -> str:
    """Write the command that finds a deployment's questions."""
    options = ["--address", address] if address else []
    options += ["--store", shown(store)] if store else []
    return shlex.join(["rigray", "answer", *options, *["--name", name] * bool(address or "://" in (store or ""))])


def describe(question: Question, command: str | None = None) -> str:
    """Write a question out, with the commands that settle it if `command` is given."""
    deadline = f", until {show_time(question.deadline)}" if question.deadline else ""
    verb = "asks" if question.kind == "question" else "is stuck"
    lines = [f'Node "{question.node}" of run {question.run_id} {verb}{deadline}:']
    lines += [f"  | {line}" for line in printable(question.prompt).splitlines()]
    ways = {
        "question": [f"Answer with {expected(question.schema)}:  {command} {question.id} ANSWER"],
        "outcome": [
            f"If it did, give its result:  {command} {question.id} RESULT",
            f"If it did not, try it again:  {command} {question.id} --retry",
        ],
        "code": [f"When that is mended:  {command} {question.id} --retry"],
    }
    return "\n".join(lines + ways[question.kind] if command else lines)


class Attendant:
    """With `asks` it uses the terminal. Unless it `waits`, it closes the handle when only answers are missing."""

    def __init__(self, app: Deployment, command: str, *, asks: bool, waits: bool, owns: bool) -> None:
        self._app = app
        self._command = command
        self._asks, self._waits, self._owns = asks, waits, owns
        self._screen = Screen()
        self._done = threading.Event()
        self._has_news = threading.Event()
        """Set when there may be a new question, or the watch is over."""
        self._has_moved = False
        """Whether a step has begun or ended since the question on the screen was last seen to be open."""
        self._is_blind = False
        """Whether it hears only of new questions, and not of steps. A batch's runs are not followed."""
        self._has_left = False
        self._told: set[str] = set()
        app.connection.on_question = lambda _: self._has_news.set()

    def see_through(self, run: Run) -> Any:
        """Return a run's output. Raises `Parked` if it is left waiting."""
        with self._watching(functools.partial(self._app.pending, run.id)):
            shows_tokens = sys.stderr.isatty()
            for update in run.stream():
                self._has_moved |= update.kind != "token"
                if update.kind in ("question", "code", "lagged"):
                    self._has_news.set()
                if shows_tokens:
                    self._screen.show(update)
            return run.result()

    def start_and_see_through(self, start: Callable[[], Run]) -> Any:
        """Like `see_through`, for a run that this command starts. Ctrl-C cancels it, even before its id is known."""
        started: Future[Run] = Future()

        def start_undisturbed() -> None:
            try:
                started.set_result(start())
            except Exception as error:
                started.set_exception(error)

        try:
            threading.Thread(target=start_undisturbed, name="rigray-start", daemon=True).start()
            return self.see_through(started.result())
        except KeyboardInterrupt:
            with contextlib.suppress(TimeoutError, RigrayError):  # one that waits for room is dropped with the handle
                started.result(_START_PATIENCE_S).cancel()
            raise

    def watching_batch(self, key: str) -> contextlib.AbstractContextManager[None]:
        """Attend to the runs that `imap` starts with this key, inside the block."""

        @functools.cache
        def is_ours(run_id: str) -> bool:
            return (self._app.get_run(run_id).detail().run.idempotency_key or "").startswith(f"{key}:")

        self._is_blind = True
        return self._watching(lambda: [question for question in self._app.pending() if is_ours(question.run_id)])

    @contextlib.contextmanager
    def _watching(self, pending: Callable[[], list[Question]]) -> Iterator[None]:
        thread = threading.Thread(target=self._watch, args=[pending], name="rigray-attendant", daemon=True)
        thread.start()
        try:
            try:
                yield
            finally:
                self._done.set()
                self._has_news.set()
                thread.join()
                self._screen.finish()
        except OutcomeUnknown:
            self._tell(pending())
            raise RigrayError("The run stays parked until that is settled.") from None
        except Unavailable:
            if not self._has_left:
                raise
            raise Parked("What waits for an answer stays parked, and goes on when it has one.") from None
        with contextlib.suppress(Unavailable):  # which must not cost the caller its result
            self._tell([question for question in pending() if question.kind == "outcome"])

    def _watch(self, pending: Callable[[], list[Question]]) -> None:
        with contextlib.suppress(Unavailable):  # which the command's own thread reports
            is_leaving = False
            while self._is_time_to_look(polls=is_leaving):
                for question in pending() if self._asks else ():
                    if question.kind == "question" and self._asks:
                        self._ask(question)
                is_idle = not self._waits and (not self._owns or not self._app.status().active_runs)
                blocking = [question for question in pending() if question.kind != "outcome"]
                self._tell([question for question in blocking if not (self._asks and question.kind == "question")])
                if blocking and is_idle:
                    self._has_left = True
                    self._app.close()
                    return
                is_leaving = bool(blocking) and not self._waits  # as soon as the steps under way have ended

    def _is_time_to_look(self, *, polls: bool) -> bool:
        """Wait for a reason to look at the questions. Return False when the watch is over."""
        self._has_news.wait(_LOOK_EVERY_S if polls else None)
        self._has_news.clear()
        return not self._done.is_set()

    def _tell(self, questions: list[Question]) -> None:
        for question in questions:
            if question.id not in self._told:
                self._told.add(question.id)
                with self._screen.lent():
                    tqdm.write(describe(question, self._command), sys.stderr)

    def _ask(self, question: Question) -> None:
        if not self._is_open(question):
            return
        with self._screen.lent(), tqdm.external_write_mode(sys.stderr):
            print(describe(question), file=sys.stderr)
            try:
                while True:
                    try:
                        self._app.answer(question.id, self._fill_in(question))
                        return
                    except NotFound:
                        raise _Withdrawn from None
                    except BadInput as error:
                        print(printable(str(error)), file=sys.stderr)
            except _Withdrawn:
                print("\nThe question is no longer open.", file=sys.stderr)
            except EOFError:
                print(file=sys.stderr)
                self._asks = self._waits = False
            finally:
                _drop_typing()

    def _fill_in(self, question: Question) -> Any:
        """Ask for the answer or, if it is an object, for each of its fields."""
        schema = question.schema or {}
        if not schema.get("properties"):
            return self._read(question, "answer", question.schema, required=True)[0]
        answer = {}
        for name, part in schema["properties"].items():
            shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
            field = {**part, **shared} if isinstance(part, dict) else None
            for value in self._read(question, name, field, required=name in schema.get("required", ())):
                answer[name] = value
        return answer

    def _read(self, question: Question, name: str, schema: dict[str, Any] | None, *, required: bool) -> list[Any]:
        """Return the value in a list, which is empty if an optional one is left out. A bare Enter answers nothing."""
        while True:
            print(f"{printable(name)} ({expected(schema)}{', optional' * (not required)}): ", end="", file=sys.stderr)
            sys.stderr.flush()
            if line := self._line(question).strip():
                try:
                    return [read_answer(line, schema, name)]
                except BadInput as error:
                    print(printable(str(error)), file=sys.stderr)
            elif not required:
                return []

    def _line(self, question: Question) -> str:
        while not select.select([0], [], [], _LOOK_EVERY_S)[0]:
            if (self._has_moved or self._is_blind or self._done.is_set()) and not self._is_open(question):
                raise _Withdrawn
        try:
            line = os.read(0, 65536)  # a terminal hands over one line at a time
        except OSError:  # it has hung up
            line = b""
        if not line:
            raise EOFError
        if len(line) >= _FULL_LINE:
            raise BadInput("the terminal may have cut that short. Press Ctrl-D, and use: rigray answer ID --from FILE")
        return os.fsdecode(line)

    def _is_open(self, question: Question) -> bool:
        self._has_moved = False
        return not self._done.is_set() and question in self._app.pending(question.run_id)


def _drop_typing() -> None:
    """What is left of one answer must not answer the next question, unseen."""
    import termios

    with contextlib.suppress(termios.error):
        termios.tcflush(0, termios.TCIFLUSH)
