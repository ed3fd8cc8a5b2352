"""Finds runs by id, trace, key, session, status or failing node. Each query walks a bounded stretch of one index."""

from dataclasses import dataclass
from typing import Any

from rigray.errors import BadInput, suggest
from rigray.journal.database import marks
from rigray.journal.history import STATUSES, RunInfo, run_infos, runs_of_trace
from rigray.journal.reader import JournalReader
from rigray.journal.turns import Query

STRETCH = 2000
"""How many entries of an index one query may look at."""
_SHORTEST_BEGINNING = 6
_IDS_A_QUERY = 900
_NEWEST = 2**63 - 1


@dataclass
class RunPage:
    """Runs, newest first. While there is a `cursor`, older runs may match, even if this page is short."""

    runs: list[RunInfo]
    cursor: int | None


def search_runs(
    journal: JournalReader,
    text: str = "",
    status: str | None = None,
    root: str | None = None,
    limit: int = 20,
    cursor: int | None = None,
) -> Query[RunPage]:
    """Return a page of the runs whose id, trace id, idempotency key, session or failing node is `text`.

    The beginning of an id will do. Child runs are found by their id, or by `root`, the run that they descend from.
    """
    if status is not None and status not in STATUSES:
        raise BadInput(f'"{status}" is not a status.{suggest(status, STATUSES)}')
    found: set[int] = set()
    looked_down_to = 0
    for where, parameters, children in _ways(journal, text, status, root):
        for size in (limit + 1, STRETCH):  # nearly always, the first few entries all match
            rows = journal.database.query(
                f"SELECT number, status, root FROM runs WHERE {where} AND number < ? ORDER BY number DESC LIMIT ?",
                [*parameters, cursor or _NEWEST, size],
            )
            matches = {n for n, state, parent in rows if status in (None, state) and (children or not parent)}
            if len(rows) < size or len(matches) > limit:
                break
        else:
            looked_down_to = max(looked_down_to, rows[-1][0])
        found |= matches
    numbers = sorted((number for number in found if number >= looked_down_to), reverse=True)
    further = numbers[limit - 1] if len(numbers) > limit else looked_down_to
    runs = [run for number in numbers[:limit] for run in journal.runs("number = ?", [number], values=False)]
    return RunPage((yield from run_infos(journal, runs)), further or None)


def _ways(journal: JournalReader, text: str, status: str | None, root: str | None) -> list[tuple[str, list[Any], bool]]:
    """List the conditions that an index serves, each with whether child runs count."""
    if root:
        return [("root = ?", [root], True)]
    if text:
        ways = [(f"{column} = ?", [text], False) for column in ("key", "session", "failed_node")]
        ids = [*_beginning_with(journal, text), *runs_of_trace(journal, text, STRETCH)]
        parts = (ids[start : start + _IDS_A_QUERY] for start in range(0, len(ids), _IDS_A_QUERY))
        return [*ways, *((f"id IN ({marks(part)})", part, True) for part in parts)]
    if status not in (None, "succeeded"):
        return [("status != 'succeeded' AND status = ?", [status], False)]
    return [("1 = 1", [], False)]


def _beginning_with(journal: JournalReader, text: str) -> list[str]:
    """Ids are in order of time, so a beginning that very many share names no run, and finds none."""
    if len(text) < _SHORTEST_BEGINNING:
        return []
    rows = journal.database.query("SELECT id FROM runs WHERE id >= ? ORDER BY id LIMIT ?", [text, STRETCH])
    ids = [id for (id,) in rows if id.startswith(text)]
    return ids if len(ids) < STRETCH else []
