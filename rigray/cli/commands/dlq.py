"""`rigray dlq` and `rigray events`: what could not be delivered, and what has come in."""

from __future__ import annotations

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rigray.cli.live import add_target_options, connect, connect_if_running
from rigray.cli.options import (
    Commands,
    add_command,
    add_optional,
    one_line,
    open_store,
    print_json,
    print_table,
    printable,
    show_time,
    show_value,
)
from rigray.errors import BadInput, NotFound

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment
    from rigray.journal.events import DeadLetter, StoredEvents

_ACTIONS = ("list", "show", "redrive", "drop")


def register(commands: Commands) -> None:
    parser = add_command(commands, "dlq", dlq)
    add_optional(parser, "action", "|".join(_ACTIONS), choices=_ACTIONS, default="list")
    add_optional(parser, "ids", "ID", nargs="+", default=[], help="dead letters, as the list names them")
    parser.add_argument("--all", action="store_true", help="redrive or drop every dead letter, oldest first")
    parser.add_argument("--fresh", action="store_true", help="redrive an event as a new run, on the current revision")
    _add_listing_options(parser)
    parser = add_command(commands, "events", events)
    parser.add_argument("--status", help="such as running, retrying, confirmed or dead")
    _add_listing_options(parser)


def _add_listing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", type=int, default=20)
    parser.add_argument("--before", metavar="ID", help="the last entry of the page before")
    add_target_options(parser)
    parser.add_argument("--store", help="read this store, whose deployment need not be running")


@contextlib.contextmanager
def _reader(arguments: argparse.Namespace) -> Iterator[Deployment | StoredEvents]:
    """Ask the deployment that is meant or, if it is not running, read its store."""
    from rigray.journal.events import StoredEvents

    if app := connect_if_running(arguments):
        with app:
            yield app
    else:
        with open_store(arguments) as journal:
            yield StoredEvents(journal.database)


def events(arguments: argparse.Namespace) -> None:
    """List events, newest first, with when each was received, acted on and confirmed."""
    with _reader(arguments) as reader:
        found = reader.events(arguments.status, limit=arguments.limit, before=arguments.before)
    if arguments.json:
        print_json(found)
        return
    rows = []
    for event in found:
        times = [show_time(time) if time else "-" for time in (event.received, event.acted, event.confirmed)]
        names = one_line(event.source, 40), one_line(event.type, 40)
        rows.append((event.id, event.status, *names, event.attempts, *times))
    print_table(["EVENT", "STATUS", "SOURCE", "TYPE", "TRIES", "RECEIVED", "ACTED", "CONFIRMED"], rows)


def dlq(arguments: argparse.Namespace) -> int:
    """List, show, redrive or drop dead letters."""
    action, ids = arguments.action, arguments.ids
    if arguments.fresh and action != "redrive":
        raise BadInput("--fresh is for rigray dlq redrive")
    if action in ("redrive", "drop"):
        if bool(ids) == arguments.all:
            raise BadInput(f"give the ids of the dead letters to {action}, or --all")
        if arguments.store:
            raise BadInput(f"only a running deployment can {action}. Give its --name instead of --store.")
        return _change(arguments)
    if len(ids) != (action == "show") or arguments.all:
        raise BadInput("rigray dlq show takes one id, and rigray dlq list none")
    with _reader(arguments) as reader:
        if action == "show":
            (print_json if arguments.json else _show)(reader.dead_letter(ids[0]))
        else:
            (print_json if arguments.json else _list)(
                reader.dead_letters(limit=arguments.limit, before=arguments.before)
            )
    return 0


def _list(letters: list[DeadLetter]) -> None:
    rows = [
        (d.id, d.kind, show_time(d.time), one_line(d.source, 40), d.attempts, one_line(str(d.cause), 100))
        for d in letters
    ]
    print_table(["ID", "KIND", "TIME", "SOURCE", "TRIES", "CAUSE"], rows)


def _show(letter: DeadLetter) -> None:
    is_binary = letter.body is not None and letter.payload is None
    fields = [
        ("id", letter.id),
        ("kind", letter.kind),
        ("time", show_time(letter.time)),
        ("source", one_line(letter.source)),
        ("type", one_line(letter.type)),
        ("run", letter.run_id),
        ("attempts", letter.attempts),
        ("compensated", letter.compensated and "yes"),
        ("cause", f"{letter.cause.code}: {one_line(str(letter.cause))}"),
        *(("warning", one_line(warning)) for warning in letter.warnings),
        ("bytes", repr(letter.body)) if is_binary else ("payload", show_value(letter.payload, sys.maxsize)),
    ]
    print("\n".join(f"{name}: {text}" for name, text in fields if text))
    if letter.cause.traceback:
        print(f"\n{printable(letter.cause.traceback.rstrip())}")


def _change(arguments: argparse.Namespace) -> int:
    """Go through the letters in turn. One that is refused does not stop the others."""
    with connect(arguments) as app:
        # Each is looked up first, so that a mistyped id changes nothing.
        ids = _all_ids(app) if arguments.all else [app.dead_letter(id).id for id in dict.fromkeys(arguments.ids)]
        redrive = functools.partial(app.redrive, fresh=arguments.fresh)
        act: Callable[[str], Any] = redrive if arguments.action == "redrive" else app.drop
        done, status = [], 0
        for id in ids:
            try:
                done.append({"id": id, "run_id": act(id)})
            except NotFound:  # it went with another letter of its run
                continue
            except BadInput as error:
                print(f"{id}: {error}", file=sys.stderr)
                status = 2
    if arguments.json:
        print_json(done)
    else:
        verb = "redrove" if arguments.action == "redrive" else "dropped"
        lines = [f"{verb} {each['id']}" + (f", as run {each['run_id']}" if each["run_id"] else "") for each in done]
        print("\n".join(lines) or f"{verb} nothing")
    return status


def _all_ids(app: Deployment) -> list[str]:
    from rigray.journal.events import MAX_PAGE

    ids: list[str] = []
    while page := app.dead_letters(limit=MAX_PAGE, before=ids[-1] if ids else None):
        ids += [letter.id for letter in page]
    return ids[::-1]
