"""Runs the lines of a JSON Lines file, and prints a line for each: its output, or its error."""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TextIO

from tqdm import tqdm

from rigray.cli.attendant import Attendant, Parked
from rigray.cli.batch_keys import BatchKey
from rigray.cli.inputs import InputLines
from rigray.errors import BadInput, RigrayError, RunFailed
from rigray.spec.values import encode

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment

_TRACEBACKS_SHOWN = 3
_IN_A_LOG = {"delay": 10, "mininterval": 10, "bar_format": "{l_bar}{r_bar}\n"}


def run_batch(app: Deployment, attendant: Attendant, lines: InputLines, key: BatchKey, output: TextIO) -> int:
    """Return the exit status."""
    resume = f"repeat the command with --key {key.text}"
    key.keep()
    try:
        with attendant.watching_batch(key.text):
            status, failures = _print_outputs(app, lines, key.text, output)
    except KeyboardInterrupt:
        print(f"Interrupted. To resume, {resume}", file=sys.stderr)
        raise
    except Parked as error:
        raise Parked(f"{error} For the batch's outputs, then {resume}") from None
    output.flush()
    if not failures or lines.total is None or lines.name == "-":  # what next comes down a pipe is another batch
        key.forget()
    if failures:
        print(f"{failures} failed. To try only those again, {resume}", file=sys.stderr)
    return status


def _print_outputs(app: Deployment, lines: InputLines, key: str, output: TextIO) -> tuple[int, int]:
    numbers: deque[int] = deque()

    def inputs() -> Iterator[Any]:
        for number, value in lines:
            numbers.append(number)
            yield value

    status = failures = 0
    is_live = sys.stderr.isatty()
    style: dict[str, Any] = {"delay": 1} if is_live else _IN_A_LOG
    with contextlib.closing(app.imap(inputs(), key=key, return_exceptions=True)) as results:
        bar = tqdm(results, app.name, lines.total, unit="run", file=sys.stderr, **style)
        for result in bar:
            number = numbers.popleft()
            if isinstance(result, RigrayError):
                failures += 1
                status = max(status, 2 if isinstance(result, BadInput) else 1)
                text = _failure_text(result, f"{lines.name}:{number}", failures)
                if is_live:
                    bar.delay = 0  # writing draws it, so it has to be finished off too
                    tqdm.write(text, sys.stderr)
                else:
                    print(text, file=sys.stderr)
                error = result.to_failure()
                result = {"error": {"line": number, "code": error.code, "node": error.node, "message": error.message}}
            output.write(encode(result).decode() + "\n")
    return status, failures


def _failure_text(error: RigrayError, where: str, count: int) -> str:
    if isinstance(error, RunFailed):
        return f"{where}: {error if count <= _TRACEBACKS_SHOWN else error.failure}"
    return str(error) if str(error).startswith(where) else f"{where}: {error}"
