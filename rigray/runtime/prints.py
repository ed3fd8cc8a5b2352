"""Catches what a node prints, and gathers it into whole lines, apart for each step and thread."""

import io
import os
import threading
from collections.abc import Callable, Collection

_MOST_WRITES = 1000
"""A line that has taken this many writes is handed on unended."""


class Lines[T]:
    """Any thread may use it. One write is never split, since a value is masked only where it stands whole.

    `writers` names the step that is writing, if that is known, and all the steps whose values the text may hold.
    """

    def __init__(
        self,
        writers: Callable[[], tuple[T | None, Collection[T]]],
        forward: Callable[[Collection[T], str, bool], None],
    ) -> None:
        self.begun: dict[tuple[T | None, int, bool], tuple[list[str], set[T]]] = {}
        self._writers = writers
        self._forward = forward

    def write(self, text: str, *, stderr: bool, flush: bool = False) -> None:
        writer, now = self._writers()
        key = (writer, threading.get_ident(), stderr)
        pieces, steps = self.begun.pop(key, ([], set()))
        pieces += [text] if text else []
        if not pieces:
            return
        steps.update(now)
        if flush or text.endswith("\n") or len(pieces) >= _MOST_WRITES:
            self._forward(steps, "".join(pieces), stderr)
        else:
            self.begun[key] = (pieces, steps)

    def flush_ended(self, is_running: Callable[[T], bool]) -> None:
        """Hand on the lines that no running step could go on with."""
        for key, (_, steps) in self.begun.copy().items():
            if not any(map(is_running, steps.copy())) and (line := self.begun.pop(key, None)):
                self._forward(line[1], "".join(line[0]), key[2])


class Caught[T](io.TextIOWrapper):
    """Stands in for stdout or stderr."""

    mode = "w"

    def __init__(self, lines: Lines[T], *, stderr: bool) -> None:
        super().__init__(io.FileIO(2 if stderr else 1, "w", closefd=False), encoding="utf-8")
        self._lines = lines
        self._stderr = stderr
        self._pid = os.getpid()

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # which is how click tells a text stream from a binary one
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if os.getpid() == self._pid:
            self._lines.write(text, stderr=self._stderr)
        else:  # a forked child, which has no line to the scheduler
            self.buffer.write(text.encode(errors="backslashreplace"))
        return len(text)

    def flush(self) -> None:
        if os.getpid() == self._pid:
            self._lines.write("", stderr=self._stderr, flush=True)
