"""Reads a session's earlier turns, with the rolling summary that one of them may have made."""

from rigray.core.records import Returned
from rigray.journal.blobs import BlobReader, Turns
from rigray.journal.reader import JournalReader, StoredRun
from rigray.spec.revision import Revision
from rigray.spec.sessions import MAX_HISTORY_TURNS, SUMMARY
from rigray.spec.values import MAX_VALUE_BYTES, Value

_CHILDREN = "SELECT number FROM runs WHERE root = ? ORDER BY number"


def latest_turns(journal: JournalReader, session: str, revision: Revision) -> Turns:
    """Where a node of the revision keeps a summary, the last turn that it covers has it."""
    latest = "session = ? AND status = 'succeeded' ORDER BY number DESC LIMIT ?"
    runs = journal.runs(latest, [session, MAX_HISTORY_TURNS], values=False)
    turns = Turns([run.header.number for run in runs], MAX_VALUE_BYTES, {})
    settings = [version.config.get("history") for version in revision.versions.values()]
    if any(isinstance(setting, dict) and setting.get(SUMMARY) for setting in settings):
        for run, turn_before in zip(runs, turns.runs[1:], strict=False):
            if summary := _summary_made_by(journal, run):
                turns.summaries[turn_before] = summary
                break
    return turns


def _summary_made_by(journal: JournalReader, run: StoredRun) -> Value | None:
    members = [run.header.number, *(number for (number,) in journal.database.query(_CHILDREN, [run.header.id]))]
    for number in members:
        for record in journal.bare_records(number):
            if isinstance(record, Returned) and record.kind == SUMMARY and record.failure is None:
                return BlobReader(journal.database).fetch(record.value)
    return None
