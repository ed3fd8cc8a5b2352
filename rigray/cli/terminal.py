"""What is shown to, and typed by, a person at a terminal: untrusted text, answers, and a model's tokens."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rigray.cli.inputs import parse_json
from rigray.cli.options import printable, show_value
from rigray.errors import BadInput

if TYPE_CHECKING:
    from rigray.client.runs import Update

_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def read_answer(text: str, schema: dict[str, Any] | None, name: str = "answer") -> Any:
    """Take typed text as JSON, as itself or as yes or no: the first of those that fits the schema."""
    from rigray.spec.schemas import SchemaCheck

    text = text.strip()
    try:
        readings = [parse_json(text, f"the {name}"), text]
    except BadInput:
        is_broken_json = text[:1] in ("{", "[") and (schema or {}).get("type") != "string"
        if is_broken_json or text.encode(errors="replace").decode() != text:
            raise
        readings = [text]
    if text.lower() in _YES_OR_NO:
        readings.append(_YES_OR_NO[text.lower()])
    check = SchemaCheck(schema or {})
    for reading in readings:
        if check.problem(reading) is None:
            return reading
    raise BadInput(f"{check.problem(readings[0], name)}. Give {expected(schema)}.")


def expected(schema: dict[str, Any] | None) -> str:
    """Say in a few words what fits a schema."""
    if not schema:
        return "text or JSON"
    if "enum" in schema:
        return " or ".join(printable(c) if isinstance(c, str) else show_value(c) for c in schema["enum"])
    words = {"boolean": "yes or no", "string": "text", "integer": "a whole number", "number": "a number"}
    if fields := schema.get("properties"):
        return f"JSON with {', '.join(map(printable, fields))}"
    return words.get(str(schema.get("type"))) or f"JSON that fits {show_value(schema, 200)}"


class Screen:
    """Writes tokens to standard error, a step at a time: the others' wait, as all do while a question is asked."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unwritten: dict[str, list[str]] = {}
        """By step, in the order in which they began to speak. The first has the screen."""
        self._ended: set[str] = set()
        self._is_lent = False
        self._is_mid_line = False

    def show(self, update: Update) -> None:
        with self._lock:
            if update.kind == "token":
                self._ended.discard(update.step)
                self._unwritten.setdefault(update.step, [f"[{update.step}] "]).append(printable(update.text))
            elif update.step in self._unwritten and update.kind == "reset":
                self._unwritten[update.step].append(f"\n[{update.step}, again] ")
            elif update.step in self._unwritten and update.kind in ("finished", "failed"):
                self._ended.add(update.step)
            self._write()

    def finish(self) -> None:
        with self._lock:
            self._ended.update(self._unwritten)
            self._write()

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Keep tokens off the screen during the block."""
        with self._lock:
            self._is_lent = True
            self._end_line()
        try:
            yield
        finally:
            with self._lock:
                self._is_lent = False
                self._write()

    def _write(self) -> None:
        for step, parts in [] if self._is_lent else list(self._unwritten.items()):
            if text := "".join(parts):
                parts.clear()
                print(text, end="", file=sys.stderr, flush=True)
                self._is_mid_line = not text.endswith("\n")
            if step not in self._ended:
                return
            self._end_line()
            self._ended.remove(step)
            del self._unwritten[step]

    def _end_line(self) -> None:
        if self._is_mid_line:
            print(file=sys.stderr, flush=True)
        self._is_mid_line = False
