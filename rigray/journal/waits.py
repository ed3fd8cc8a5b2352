"""Says what an unfinished run is waiting for, as far as its journal knows."""

import time
from dataclasses import dataclass

from rigray.core.records import Attempted, Called, Requeued, Returned
from rigray.journal.history import find_run
from rigray.journal.reader import JournalReader, StoredRun
from rigray.journal.turns import Query, at_once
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
    asked = find_run(journal, run_id).header
    root, ids, found = asked.root or asked.id, {asked.id}, []
    for run in journal.runs("(id = ? OR root = ?) AND ended IS NULL ORDER BY number", [root, root], values=False):
        if run.header.id in ids or (run.header.parent and run.header.parent[0] in ids):
            ids.add(run.header.id)
            found.append(run)
    return found


def stored_waits(journal: JournalReader, run: StoredRun) -> list[Waiting]:
    """List the waits of one run that are on record."""
    return at_once(waits_query(journal, run))


def waits_query(journal: JournalReader, run: StoredRun) -> Query[list[Waiting]]:
    """Like `stored_waits`, with pauses."""
    id, found = run.header.id, []
    if run.status == "queued":
        found.append(Waiting(id, "", "session", "its turn, after the earlier runs of its session"))
    for q in journal.questions("run = ?", [id], limit=MAX_WAITS):
        found.append(Waiting(id, q.step, q.kind, f'{q.kind} {q.id} from node "{q.node}": {q.prompt}', q.deadline))
    waits: dict[tuple[str, str], Waiting] = {}
    for record in journal.each_record(run.header, history=False):
        if isinstance(record, Requeued) and record.due > time.time():
            waits[record.step, ""] = Waiting(id, record.step, "retry", f"its try number {record.attempt}", record.due)
        elif isinstance(record, Attempted):
            waits.pop((record.step, ""), None)
        elif isinstance(record, Called) and record.kind == CHILD:
            waits[record.step, record.call] = Waiting(id, record.step, CHILD, f"the child run {record.target}")
        elif isinstance(record, Returned):
            waits.pop((record.step, record.call), None)
        yield
    return [*found, *waits.values()]
