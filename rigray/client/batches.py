"""Runs many inputs with a bounded number in flight, and yields their outputs in order."""

from __future__ import annotations

import concurrent.futures
from collections import deque
from collections.abc import Generator, Iterable
from typing import Any

from rigray.client.connection import Connection
from rigray.client.runs import Run, output_of
from rigray.client.submitting import submission
from rigray.errors import BadInput, Overloaded, RunFailed
from rigray.spec.messages import Submit
from rigray.spec.values import digest

WINDOW = 1024
_WINDOW_BYTES = 256 * 2**20


def _place_in_batch(submit: Submit, index: int) -> None:
    if submit.key is not None:  # with the input's hash, so that a changed input is run rather than remembered
        submit.key, submit.reopen = f"{submit.key}:{index}:{digest(submit.value)}", True


def start_keyed(connection: Connection, value: Any, *, key: str | None, session: str | None) -> Run:
    """Start a run that resumes as a batch of one does."""
    submit = submission(connection, value, wait=False, idempotency_key=key, session=session)
    _place_in_batch(submit, 0)
    outcome = connection.ask(submit)
    return Run(connection, outcome.run, outcome.revision)


def run_all(
    connection: Connection, inputs: Iterable[Any], *, key: str | None, window: int, return_exceptions: bool
) -> Generator[Any, None, None]:
    """When the generator is closed or fails, the runs whose outputs it has not yielded are cancelled."""
    if window < 1:
        raise BadInput(f"window must be at least 1, not {window}")
    flying: deque[tuple[int, int, concurrent.futures.Future[Any]]] = deque()
    size = 0

    def next_output() -> Any:
        nonlocal size
        try:
            output = output_of(flying[0][2].result())
        except (RunFailed, BadInput, Overloaded) as error:
            if not return_exceptions:
                raise
            output = error
        size -= flying.popleft()[1]
        return output

    try:
        for index, value in enumerate(inputs):
            future: concurrent.futures.Future[Any] = concurrent.futures.Future()
            try:
                if isinstance(value, BadInput):  # a reader's stand-in for a line that it could not parse
                    raise value
                submit = submission(connection, value, wait=True, idempotency_key=key)
            except BadInput as error:
                future.set_exception(error if error is value else BadInput(f"item {index}: {error}"))
                flying.append((0, 0, future))
            else:
                _place_in_batch(submit, index)
                flying.append((submit.ticket, len(submit.value), future))
                size += len(submit.value)
                connection.send(submit, future)
            while flying and (len(flying) >= window or size > _WINDOW_BYTES or flying[0][2].done()):
                yield next_output()
        while flying:
            yield next_output()
    finally:
        for ticket, _, _ in flying:
            connection.abandon(ticket, cancel=True)
