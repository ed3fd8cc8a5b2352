"""A `Deployment`: a handle to a running topology."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Sized
from dataclasses import dataclass
from typing import Any, Self

from rigray.client.batches import WINDOW, run_all
from rigray.client.connection import Connection
from rigray.client.editing import Editing, change_by_us
from rigray.client.events import EventOperations
from rigray.client.observing import Observing
from rigray.client.pruning import Pruning
from rigray.client.reminders import Reminder
from rigray.client.runs import Run, output_of
from rigray.client.serving import Serving
from rigray.client.submitting import submission
from rigray.client.tables import Tables
from rigray.core import records
from rigray.errors import BadInput, Unavailable
from rigray.journal.history import RunInfo
from rigray.spec.reports import Status
from rigray.spec.values import Unstorable, decode, to_value

DRAIN_S = 10.0
QUESTIONS_A_PAGE = 500


@dataclass(frozen=True)
class Question:
    """What a parked run is waiting for."""

    id: str
    run_id: str
    node: str
    kind: str
    """`question` from a node; `outcome` of a `once` call that ended unclearly; or `code` that cannot be loaded."""
    prompt: str
    schema: dict[str, Any] | None
    asked: float
    deadline: float | None

    @classmethod
    def of(cls, q: records.Question) -> Self:
        """Describe a question that the journal holds."""
        return cls(q.id, q.root, q.node, q.kind, q.prompt, decode(q.schema or b"null"), q.asked, q.deadline)


class Deployment(Editing, Serving, EventOperations, Observing, Pruning, Tables):
    """What `rigray.deploy` and `rigray.connect` return. Any thread may use it, inside an event loop too."""

    def __init__(self, connection: Connection, *, owns: bool, release: Callable[[], None] = lambda: None) -> None:
        self.name = connection.name
        self._connection = connection
        self._owns = owns
        self._release = release
        connection.on_question = Reminder(connection)

    @property
    def connection(self) -> Connection:
        """The line to the scheduler, for rigray's own parts. It is not a stable interface."""
        return self._connection

    def run(self, input: Any = None, *, timeout: float | None = None, **keys: str | None) -> Any:
        """Run one input and return its output. Raises `RunFailed`. Ctrl-C or the timeout cancels the run.

        It takes the keys of `submit`.
        """
        submit = submission(self._connection, input, wait=True, **keys)
        try:
            return output_of(self._connection.ask(submit, timeout, cancel=True))
        except TimeoutError:
            raise TimeoutError(f"the run had not ended after {timeout:g} s, and is cancelled") from None

    async def arun(self, input: Any = None, **keys: str | None) -> Any:
        """Like `run`, awaited. Cancelling the task cancels the run."""
        submit = submission(self._connection, input, wait=True, **keys)
        return output_of(await self._connection.ask_async(submit, cancel=True))

    def submit(
        self,
        input: Any = None,
        *,
        idempotency_key: str | None = None,
        routing_key: str | None = None,
        session: str | None = None,
    ) -> Run:
        """Start a run, and return once it is committed.

        A second submission with the same `idempotency_key` gets the first run. Runs with the same `routing_key` get
        the same side of a canary. Runs of a `session` take turns, and see the earlier ones as `history`.
        """
        keys = {"idempotency_key": idempotency_key, "routing_key": routing_key, "session": session}
        outcome = self._connection.ask(submission(self._connection, input, wait=False, **keys))
        return Run(self._connection, outcome.run, outcome.revision)

    async def asubmit(self, input: Any = None, **keys: str | None) -> Run:
        """Like `submit`, awaited."""
        outcome = await self._connection.ask_async(submission(self._connection, input, wait=False, **keys))
        return Run(self._connection, outcome.run, outcome.revision)

    def imap(
        self, inputs: Iterable[Any], *, key: str | None = None, return_exceptions: bool = False, window: int = WINDOW
    ) -> Generator[Any]:
        """Yield outputs in the order of the inputs, reading at most `window` inputs ahead.

        With a `key`, doing the same again resumes: finished runs give their stored outputs, and the others go on from
        their last committed step. With `return_exceptions`, a failed run yields its error instead of raising it.
        """
        return run_all(self._connection, inputs, key=key, window=window, return_exceptions=return_exceptions)

    def map(self, inputs: Iterable[Any], *, progress: bool = True, **options: Any) -> list[Any]:
        """Return what `imap` yields, with a progress bar once it has taken a second."""
        from tqdm import tqdm

        total = len(inputs) if isinstance(inputs, Sized) else None
        with contextlib.closing(self.imap(inputs, **options)) as outputs:
            return list(tqdm(outputs, self.name, total, unit="run", delay=1, disable=not progress))

    def get_run(self, id: str) -> Run:
        """Return a handle to any run in the store, by its id or its trace's. Raises `NotFound`."""
        info = self._connection.request("run", RunInfo, run_id=id)
        return Run(self._connection, info.id, info.revision)

    def runs(self, status: str | None = None, *, limit: int = 20, before: str | None = None) -> list[RunInfo]:
        """List runs, newest first. For the next page, pass the last id as `before`."""
        return self._connection.request("runs", list[RunInfo], status=status, limit=limit, before=before)

    def pending(self, run_id: str | None = None, *, limit: int | None = None) -> list[Question]:
        """List what runs are waiting for, oldest first: all of it, or the first `limit`."""
        found: list[Question] = []
        while (size := QUESTIONS_A_PAGE if limit is None else min(QUESTIONS_A_PAGE, limit - len(found))) > 0:
            since, after = (found[-1].asked, found[-1].id) if found else (0.0, "")
            page = self._connection.request(
                "question_page", list[records.Question], run_id=run_id, limit=size, since=since, after=after
            )
            found += map(Question.of, page)
            if len(page) < size:
                break
        return found

    def answer(self, question: Question | str, value: Any) -> None:
        """Answer a question, or supply the result of a call whose outcome was unknown. A second answer is refused."""
        try:
            self._settle(question, to_value(value, "answer"))
        except Unstorable as error:
            raise BadInput(str(error)) from None

    def retry(self, question: Question | str) -> None:
        """Order another try: of a call whose outcome was unknown, or of code that could not be loaded."""
        self._settle(question, None)

    def _settle(self, question: Question | str, value: bytes | None) -> None:
        question_id = question.id if isinstance(question, Question) else question
        by = change_by_us("answer").author
        self._connection.request("answer", None, question_id=question_id, value=value, by=by)

    def status(self) -> Status:
        """Return the load, errors, latency and actors of each node and version."""
        return self._connection.request("status", Status)

    def shutdown(self, *, drain: float = DRAIN_S) -> None:
        """Stop the deployment. Running steps get `drain` seconds; unfinished runs resume at the next deploy."""
        with contextlib.suppress(Unavailable):  # which is the answer
            self._connection.request("shutdown", None, drain_s=drain)
        self._release()

    def close(self) -> None:
        """Let go of the deployment. It is shut down only if this handle created it, and it is not detached."""
        if self._owns:
            self.shutdown()
        else:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _repr_html_(self) -> str | None:
        from rigray.client.display import deployment_html

        return deployment_html(self)

    def __repr__(self) -> str:
        return f"<Deployment {self.name}{' (closed)' if self._connection.gone else ''}>"
