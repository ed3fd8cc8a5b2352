"""Says what an unfinished run is waiting for, as far as its journal knows."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

from rigray.core.records import Attempted, Called, Requeued, Returned
from rigray.journal.history import run_info
from rigray.journal.reader import JournalReader, StoredRun
from rigray.spec.messages import CHILD

MAX_WAITS = 200


@dataclass
class Waiting:
    """Why a step is not finished."""

    run: str
    """The run that was asked about, or one of its child runs."""
    step: str
    kind: str
    """`question`, `outcome`, `code`, `retry`, `child` or `session`; and, while the deployment runs, `slot`, `lock`,
    `rate`, `actor`, `spoke`, `deployment` or `running`."""
    reason: str
    until: float | None = None
    """When the wait ends by itself, if that is known."""


def unfinished(journal: JournalReader, run_id: str) -> list[StoredRun]:
    """Return a run and those below it, leaving out any that have ended."""
    asked = journal.require_run(run_info(journal, run_id).id).header
    root, ids, found = asked.root or asked.id, {asked.id}, []
    for run in journal.runs("(id = ? OR root = ?) AND ended IS NULL ORDER BY number", [root, root], values=False):
        if run.header.id in ids or (run.header.parent and run.header.parent[0] in ids):
            ids.add(run.header.id)
            found.append(run)
    return found


def stored_waits(journal: JournalReader, run: StoredRun) -> Iterator[Waiting]:
    """Yield the waits of one run that are on record."""
    id = run.header.id
    if run.status == "queued":
        yield Waiting(id, "", "session", "its turn, after the earlier runs of its session")
    for q in journal.questions("run = ?", [id]):
        yield Waiting(id, q.step, q.kind, f'{q.kind} {q.id} from node "{q.node}": {q.prompt}', q.deadline)
    waits: dict[tuple[str, str], Waiting] = {}
    for record in journal.records(run.header):
        if isinstance(record, Requeued) and record.due > time.time():
            waits[record.step, ""] = Waiting(id, record.step, "retry", f"its try number {record.attempt}", record.due)
        elif isinstance(record, Attempted):
            waits.pop((record.step, ""), None)
        elif isinstance(record, Called) and record.kind == CHILD:
            waits[record.step, record.call] = Waiting(id, record.step, CHILD, f"the child run {record.target}")
        elif isinstance(record, Returned):
            waits.pop((record.step, record.call), None)
    yield from waits.values()
