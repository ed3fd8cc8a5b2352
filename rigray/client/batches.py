"""Runs many inputs with a bounded number in flight, and yields their outputs in order."""

import concurrent.futures
import sqlite3
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from typing import Any

from rigray.client.connection import Connection
from rigray.client.runs import Run, output_of
from rigray.client.submitting import submission
from rigray.errors import BadInput, Overloaded, RunFailed
from rigray.spec.messages import Submit
from rigray.spec.values import decode, digest

WINDOW = 1024
_WINDOW_BYTES = 256 * 2**20


class _Places:
    """Keys each run of a batch by its input, and by how often that has come before.

    So an input keeps its run when others are added, removed or moved, and a changed one is run rather than remembered.
    """

    def __init__(self) -> None:
        self._seen = sqlite3.connect("", check_same_thread=False)  # which spills to disk, so memory stays flat
        self._seen.execute("CREATE TABLE seen (input TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")

    def count(self, name: str) -> int:
        (times,) = self._seen.execute("SELECT times FROM seen WHERE input = ?", [name]).fetchone() or (0,)
        self._seen.execute("REPLACE INTO seen VALUES (?, ?)", [name, times + 1])
        return int(times)

    def close(self) -> None:
        self._seen.close()


def _place(submit: Submit, places: _Places | None = None) -> None:
    if submit.key is not None:
        name = digest(decode(submit.value), 24)  # whatever the order of its fields
        submit.key, submit.reopen = f"{submit.key}:{name}:{places.count(name) if places else 0}", True


def start_keyed(connection: Connection, value: Any, *, key: str | None, session: str | None) -> Run:
    """Start a run that resumes as a batch of one does."""
    _place(submit := submission(connection, value, wait=False, idempotency_key=key, session=session))
    outcome = connection.ask(submit)
    return Run(connection, outcome.run, outcome.revision)


def run_all(
    connection: Connection, inputs: Iterable[Any], *, key: str | None, window: int, return_exceptions: bool
) -> Generator[Any]:
    """When the generator is closed or fails, the runs whose outputs it has not yielded are cancelled."""
    if window < 1:
        raise BadInput(f"window must be at least 1, not {window}")
    if isinstance(inputs, str | bytes | Mapping):
        raise BadInput(f"a batch is a list of inputs, not a {type(inputs).__name__}. For one input, use app.run")
    if type(inputs).__name__ == "DataFrame":
        raise BadInput('a data frame would give its columns. For its rows, pass df.to_dict("records")')
    flying: deque[tuple[int, int, concurrent.futures.Future[Any]]] = deque()
    size, places = 0, None if key is None else _Places()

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
                _place(submit, places)
                flying.append((submit.ticket, len(submit.value), future))
                size += len(submit.value)
                connection.send(submit, future)
            while flying and (len(flying) >= window or size > _WINDOW_BYTES or flying[0][2].done()):
                yield next_output()
        while flying:
            yield next_output()
    finally:
        if places:
            places.close()
        for ticket, _, _ in flying:
            connection.abandon(ticket, cancel=True)
