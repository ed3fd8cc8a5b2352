"""Reads inputs from the command line: one JSON value, or a JSON Lines file."""

import contextlib
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import msgspec

from rigray.errors import BadInput
from rigray.spec.values import MAX_VALUE_BYTES


def parse_json(text: str, where: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except UnicodeError:
        raise BadInput(f"{where} is not UTF-8 text") from None
    except RecursionError:
        raise BadInput(f"{where} is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise BadInput(f"{where} is not JSON: {_explain(error, text)}") from None


def _explain(error: msgspec.DecodeError, text: str) -> str:
    reason, _, byte = str(error).removeprefix("JSON is malformed: ").removesuffix(")").partition(" (byte ")
    if byte:
        before, after = text.encode()[: int(byte)], text.encode()[int(byte) :]
        line = before.count(b"\n") + 1
        reason += f" at {after[:12].decode(errors='ignore')!r}" + (f", on line {line}" if line > 1 else "")
    return reason + (". Text needs its own double quotes, as in '\"hello\"'." if text.lstrip()[:1].isalpha() else ".")


def read_input(given: str, option: str = "--input") -> Any:
    """Read JSON that is written in place, in a file (`@path`) or on standard input (`-`)."""
    if given != "-" and not given.startswith("@"):
        return parse_json(given, option)
    with open_text(name := given.removeprefix("@")) as file:
        return parse_json(_within_limit(file.read(MAX_VALUE_BYTES + 1), name), name)


@contextlib.contextmanager
def open_text(name: str) -> Iterator[TextIO]:
    try:
        raw = open(sys.stdin.fileno() if name == "-" else Path(name).expanduser(), "rb", closefd=name != "-")  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None
    encoding = json.detect_encoding(raw.peek(4)[:4])
    with io.TextIOWrapper(raw, encoding, errors="surrogateescape" if "8" in encoding else "strict") as file:
        try:
            yield file
        except UnicodeDecodeError:
            raise BadInput(f"{name} is not {encoding} text throughout. Save it as UTF-8.") from None


class InputCheck:
    """Holds an input to the schema in the topology's `api` section, if it has one."""

    def __init__(self, api: dict[str, Any] | None) -> None:
        from rigray.spec.schemas import SchemaCheck, expand_schema

        self._schema = SchemaCheck(expand_schema(api["input"])) if api and api.get("input") else None

    def __call__(self, value: Any, where: str) -> Any:
        if self._schema and (problem := self._schema.problem(value, "input")):
            raise BadInput(f"{where} does not fit the topology's api.input: {problem}")
        return value


class InputLines:
    """The inputs of a batch. Their `total` is None if they come down a pipe."""

    def __init__(self, file: TextIO, name: str, check: InputCheck) -> None:
        self.name = name
        self.total: int | None = None
        self._file = file
        self._check = check
        if file.seekable():
            start = file.tell()
            lines = self._lines()
            first = next(lines, (0, ""))[1]
            self.total = bool(first) + sum(1 for _ in lines)
            self._refuse_one_document(first)
            file.seek(start)

    def _refuse_one_document(self, first: str) -> None:
        """Some lines of indented JSON are JSON by themselves, and so is a list on one line. They would be run."""
        if first in ("[", "{") or (self.total == 1 and first[0] == "[" and self.name.lower().endswith(".json")):
            raise BadInput(
                f"{self.name} holds one JSON document, and a batch has one input a line. "
                f"Convert a list with: jq -c '.[]'. For a single input, give --input @{self.name}"
            )

    def _lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(iter(lambda: self._file.readline(MAX_VALUE_BYTES + 1), ""), 1):
            if len(rest := line) <= MAX_VALUE_BYTES:
                line = line.removeprefix("\ufeff").strip()  # files joined with cat keep their marks
            while len(rest) > MAX_VALUE_BYTES and not rest.endswith("\n"):
                rest = self._file.readline(MAX_VALUE_BYTES + 1)
            if line:
                yield number, line

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Yield each line that is not blank with its number: as data, or as the `BadInput` that says what is wrong."""
        for number, line in self._lines():
            where = f"{self.name}:{number}: this line"
            try:
                value = self._check(parse_json(_within_limit(line, where), where), where)
            except BadInput as error:
                value = error
            yield number, value


def _within_limit(text: str, where: str) -> str:
    if len(text) > MAX_VALUE_BYTES:
        raise BadInput(f"{where} is larger than the {MAX_VALUE_BYTES // 2**20} MiB that an input may take")
    return text
