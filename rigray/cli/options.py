"""What commands share: declaring themselves, finding a store, and printing."""

from __future__ import annotations

import argparse
import contextlib
import datetime
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from rigray.errors import BadInput, NotFound

if TYPE_CHECKING:
    from rigray.journal.reader import JournalReader

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]
Command = Callable[[argparse.Namespace], int | None]
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def add_command(commands: Commands, name: str, command: Command, *, json: bool = True) -> argparse.ArgumentParser:
    """Declare a command, whose help is its function's docstring."""
    summary = (command.__doc__ or "").partition("\n")[0]
    parser = commands.add_parser(name, help=summary, description=command.__doc__, allow_abbrev=False)
    parser.set_defaults(command=command)
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def add_optional(parser: argparse.ArgumentParser, name: str, metavar: str, **keys: Any) -> None:
    """Declare a positional argument that may be left out. With nargs="?", it would not be found after an option."""
    parser.add_argument(name, metavar=f"[{metavar}]", **keys).required = False


def add_store_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--name", "--url", help="the deployment, if this folder has several, or its server's URL")
    parser.add_argument("--store", help="its store, if that is not the default one under .rigray/")


def parse_settings(pairs: list[str]) -> dict[str, Any]:
    """Read KEY=VALUE pairs, whose values are JSON or else text."""
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key:
            raise BadInput(f'"{pair}" is not of the form KEY=VALUE, as in model=cheap')
        try:
            settings[key] = text if key == "model" else msgspec.json.decode(text)
        except msgspec.DecodeError, UnicodeError:
            settings[key] = text
    return settings


def stores(arguments: argparse.Namespace) -> list[str]:
    """Return the stores that the options could mean."""
    if arguments.store:
        return [arguments.store]
    found = sorted(Path(".rigray").glob("*.db"))
    if chosen := [str(path) for path in found if arguments.name in (None, path.stem)]:
        return chosen
    others = f" It has {', '.join(path.stem for path in found)}." if found else " Give --store, or run something first."
    raise NotFound(f"this folder has no store{f' named {arguments.name}' if arguments.name else ''}.{others}")


@contextlib.contextmanager
def open_store(arguments: argparse.Namespace, run_id: str | None = None) -> Iterator[JournalReader]:
    """Open the one store that is meant, for reading. Among several, a run's id decides."""
    from rigray.journal.reader import JournalReader

    candidates = stores(arguments)
    if len(candidates) > 1 and run_id is None:
        raise BadInput(
            f"this folder has several deployments. Give --name: {', '.join(Path(c).stem for c in candidates)}"
        )
    for store in candidates:
        with contextlib.closing(JournalReader.open(store, arguments.name)) as journal:
            if run_id is None or len(candidates) == 1 or journal.run(run_id):
                yield journal
                return
    raise NotFound(f'there is no run "{run_id}" in this folder\'s stores')


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Keep what the user's modules and nodes print, and the programs that they start, out of a command's output."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def print_json(data: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(data), indent=2).decode())


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def show_time(time: float) -> str:
    return datetime.datetime.fromtimestamp(time).strftime("%Y-%m-%d %H:%M:%S")


def printable(text: str) -> str:
    """Write out control characters, with which a model or a customer could hide a part of what is being approved."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = sys.maxsize) -> str:
    """Write anyone's text on one line, cut to a width."""
    return _cut(" ".join(printable(text).split()), width)


def show_value(data: Any, width: int = 60) -> str:
    """Write a value on one line, as JSON, cut to a width."""
    return printable(_cut(msgspec.json.encode(data).decode(), width))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
