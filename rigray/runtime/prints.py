"""Catches what a node prints, and gathers it into whole lines."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable


class Lines:
    """The lines that one step has begun, apart for each of its threads. Any thread may use it."""

    def __init__(self, forward: Callable[[str, bool], None]) -> None:
        self._forward = forward
        self._begun: dict[tuple[int, bool], str] = {}

    def write(self, text: str, *, stderr: bool) -> None:
        key = (threading.get_ident(), stderr)
        lines, newline, rest = (self._begun.pop(key, "") + text).rpartition("\n")
        if rest:
            self._begun[key] = rest
        if newline:
            self._forward(lines + newline, stderr)

    def flush(self) -> None:
        for key in list(self._begun):
            if text := self._begun.pop(key, ""):
                self._forward(text, key[1])


class Caught(io.TextIOWrapper):
    """Stands in for stdout or stderr. `lines` gives those of the step that is writing."""

    def __init__(self, lines: Callable[[], Lines], *, stderr: bool) -> None:
        super().__init__(io.FileIO(2 if stderr else 1, "w", closefd=False), encoding="utf-8")
        self._lines = lines
        self._stderr = stderr

    def write(self, text: str) -> int:
        self._lines().write(text, stderr=self._stderr)
        return len(text)

    def flush(self) -> None:
        self._lines().flush()
