"""Reads inputs from the command line: one JSON value, or a JSON Lines file."""

from __future__ import annotations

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
        hint = "" if text.lstrip()[:1] in "{[" else " Text needs its own double quotes, as in '\"hello\"'."
        raise BadInput(f"{where} is not JSON: {str(error).removeprefix('JSON is malformed: ')}.{hint}") from None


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


def read_lines(file: TextIO, name: str) -> Iterator[tuple[int, Any]]:
    """Yield each line that is not blank with its number: as data, or as the `BadInput` that says what is wrong."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_VALUE_BYTES + 1), ""), 1):
        where, rest = f"{name}:{number}", line
        while len(rest) > MAX_VALUE_BYTES and not rest.endswith("\n"):
            rest = file.readline(MAX_VALUE_BYTES + 1)
        try:
            if (
                text := _within_limit(line, where).strip().removeprefix("\ufeff")
            ):  # files joined with cat keep their marks
                yield number, parse_json(text, f"{where}: this line")
        except BadInput as error:
            yield number, error


def _within_limit(text: str, where: str) -> str:
    if len(text) > MAX_VALUE_BYTES:
        raise BadInput(f"{where} is larger than the {MAX_VALUE_BYTES // 2**20} MiB that an input may take")
    return text
