"""`rigray run`: one input or a batch, through a topology file."""

from __future__ import annotations

import argparse
import contextlib
import functools
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TextIO

import msgspec

import rigray
from rigray.cli.batch_keys import batch_key
from rigray.cli.inputs import open_text, read_input, read_lines
from rigray.cli.options import Commands, add_command, print_json
from rigray.errors import AlreadyOwned, BadInput, RigrayError, RunFailed, Unavailable

if TYPE_CHECKING:
    from rigray.cli.attendant import Attendant
    from rigray.client.deployment import Deployment

_TRACEBACKS_SHOWN = 3


def register(commands: Commands) -> None:
    parser = add_command(commands, "run", run, json=False)
    parser.add_argument("file", help="a YAML or JSON topology")
    given = parser.add_mutually_exclusive_group()
    given.add_argument("--input", metavar="JSON", help="the run's input; @FILE reads a file, and - standard input")
    given.add_argument("--inputs", metavar="FILE.jsonl", help="a batch, one input a line; - reads standard input")
    parser.add_argument("--key", help="an idempotency key: the same command with the same key resumes")
    parser.add_argument("--session", help="the session that the run is a turn of")
    parser.add_argument("--store", help="where runs are kept; by default under .rigray/")
    parser.add_argument("--host", choices=["ray", "local"], default="ray")
    parser.add_argument("--address", help="a Ray cluster to join")
    parser.add_argument(
        "--no-wait", action="store_true", help="at a question to a person, leave the run parked and exit"
    )
    parser.add_argument("--force", action="store_true", help="deploy the file even if that undoes a live edit")


def run(arguments: argparse.Namespace) -> int:
    """Run a topology, and print its output as JSON.

    A batch prints one line for each input, in order: its output, or {"error": …} if it failed.
    Questions to a person are asked on the terminal. Without one, the run waits for `rigray answer`.
    """
    from rigray.cli.attendant import Attendant, answer_command, has_terminal
    from rigray.client.batches import start_keyed

    if arguments.inputs and arguments.session:
        raise BadInput("--session is for a single --input: the runs of a batch do not take turns")
    output = sys.stdout
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # what nodes print is not the output
        value = read_input(arguments.input) if arguments.input is not None else None
        lines = stack.enter_context(open_text(arguments.inputs)) if arguments.inputs else None
        graph = rigray.load(arguments.file)
        check = _InputCheck(graph.settings.get("api"))
        if lines is None:
            check(value, "--input")
        elif lines.seekable():
            _refuse_one_document(lines, arguments.inputs)
        app, owns = _join_or_deploy(graph, arguments)
        stack.enter_context(app)
        if owns:
            stack.push(functools.partial(_stay_for_others, app, output))
        can_ask = has_terminal() and not {arguments.input, arguments.inputs} & {"-", "@-"}
        can_be_reached = not owns or arguments.host == "ray"
        attendant = Attendant(
            app,
            answer_command(app.name, arguments.store, arguments.address),
            asks=can_ask and not arguments.no_wait,
            waits=(can_ask or can_be_reached) and not arguments.no_wait,
            owns=owns,
        )
        if lines is not None:
            with batch_key(arguments.key, app, arguments.inputs) as key:
                return _run_batch(app, attendant, lines, arguments, key, check, output)
        started = start_keyed(app._connection, value, key=arguments.key, session=arguments.session)
        try:
            result = attendant.see_through(started)
        except KeyboardInterrupt:
            started.cancel()
            raise
        with contextlib.redirect_stdout(output):
            print_json(result)
    return 0


def _join_or_deploy(graph: rigray.TopologyGraph, arguments: argparse.Namespace) -> tuple[Deployment, bool]:
    """Return a handle, and whether this command has made the deployment. Another may be starting or stopping it."""
    from rigray.app import DEFAULT_STORE, join_live

    def once() -> tuple[Deployment, bool]:
        place = {"store": arguments.store or DEFAULT_STORE, "address": arguments.address}
        live = join_live(graph, **place)
        return live or rigray.deploy(graph, host=arguments.host, force=arguments.force, **place), live is None

    for _ in range(2):
        with contextlib.suppress(AlreadyOwned, Unavailable):
            return once()
        time.sleep(0.5)
    return once()


def _stay_for_others(app: Deployment, output: TextIO, error: type[BaseException] | None, *details: object) -> None:
    """Other commands may have joined this one's deployment, which ends with it."""
    if error is not KeyboardInterrupt:
        output.flush()
        with contextlib.suppress(Unavailable):
            app._connection.request("last_out", None)


def _refuse_one_document(lines: TextIO, name: str) -> None:
    """Some lines of indented JSON are JSON by themselves, and would be run."""
    if lines.read(1000).lstrip().partition("\n")[0].strip() in ("[", "{"):
        raise BadInput(
            f"{name} holds JSON that is spread over several lines, and a batch has one input a line. "
            f"Convert a list with: jq -c '.[]'. For a single input, give --input @{name}"
        )
    lines.seek(0)


class _InputCheck:
    """Holds an input to the schema in the topology's `api` section, if it has one."""

    def __init__(self, api: dict[str, Any] | None) -> None:
        from rigray.spec.schemas import SchemaCheck, expand_schema

        self._schema = SchemaCheck(expand_schema(api["input"])) if api and api.get("input") else None

    def __call__(self, value: Any, where: str) -> None:
        if self._schema and (problem := self._schema.problem(value, "input")):
            raise BadInput(f"{where} does not fit the topology's api.input: {problem}")


def _run_batch(
    app: Deployment,
    attendant: Attendant,
    lines: TextIO,
    arguments: argparse.Namespace,
    key: str,
    check: _InputCheck,
    output: TextIO,
) -> int:
    from tqdm import tqdm

    from rigray.cli.attendant import Parked

    name = arguments.inputs
    total = None
    if lines.seekable():
        total = sum(1 for _ in read_lines(lines, name))
        lines.seek(0)
    numbers: deque[int] = deque()

    def inputs() -> Iterator[Any]:
        for number, value in read_lines(lines, name):
            numbers.append(number)
            try:
                if not isinstance(value, BadInput):
                    check(value, f"{name}:{number}: this line")
            except BadInput as error:
                value = error
            yield value

    status = failures = 0
    try:
        with (
            attendant.watching_batch(key),
            contextlib.closing(app.imap(inputs(), key=key, return_exceptions=True)) as results,
        ):
            for result in (bar := tqdm(results, app.name, total, unit="run", file=sys.stderr, delay=1)):
                number = numbers.popleft()
                if isinstance(result, RigrayError):
                    failures += 1
                    status = max(status, 2 if isinstance(result, BadInput) else 1)
                    bar.delay = 0  # writing draws it, so it has to be finished off too
                    tqdm.write(_failure_text(result, f"{name}:{number}", failures), sys.stderr)
                    failure = result.to_failure()
                    result = {
                        "error": {
                            "line": number,
                            "code": failure.code,
                            "node": failure.node,
                            "message": failure.message,
                        }
                    }
                output.write(msgspec.json.encode(result).decode() + "\n")
    except KeyboardInterrupt:
        print(f"Interrupted. To resume, repeat the command with --key {key}", file=sys.stderr)
        raise
    except Parked as error:
        raise Parked(f"{error} For the batch's outputs, then repeat the command with --key {key}") from None
    if failures:
        print(f"{failures} failed. To try only those again, repeat the command with --key {key}", file=sys.stderr)
    return status


def _failure_text(error: RigrayError, where: str, count: int) -> str:
    if isinstance(error, RunFailed):
        return f"{where}: {error if count <= _TRACEBACKS_SHOWN else error.failure}"
    return str(error) if str(error).startswith(where) else f"{where}: {error}"
