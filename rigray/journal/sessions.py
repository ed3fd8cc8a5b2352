"""Reads a session's earlier turns, with the rolling summary that one of them may have made."""

from __future__ import annotations

from rigray.core.records import Returned
from rigray.journal.reader import JournalReader, StoredRun
from rigray.spec.revision import Revision
from rigray.spec.sessions import MAX_HISTORY_TURNS, SUMMARY
from rigray.spec.values import Value, decode, encode


def session_history(journal: JournalReader, session: str, revision: Revision) -> Value:
    """Give a session's latest turns, oldest first, as `{input, output}`.

    Where a node of the revision keeps a summary, the last turn that it covers has it as `summary`.
    """
    latest = "session = ? AND status = 'succeeded' ORDER BY number DESC LIMIT ?"
    runs = journal.runs(latest, [session, MAX_HISTORY_TURNS])
    turns = [{"input": decode(run.header.input), "output": decode(run.output)} for run in runs]
    settings = [version.config.get("history") for version in revision.versions.values()]
    if any(isinstance(setting, dict) and setting.get(SUMMARY) for setting in settings):
        for run, turn_before in zip(runs, turns[1:], strict=False):
            if summary := _summary_made_by(journal, run):
                turn_before[SUMMARY] = decode(summary)
                break
    return encode(turns[::-1])


def _summary_made_by(journal: JournalReader, run: StoredRun) -> Value | None:
    for member in (run, *journal.runs("root = ?", [run.header.id], values=False)):
        for record in journal.records(member.header):
            if isinstance(record, Returned) and record.kind == SUMMARY and record.failure is None:
                return record.value
    return None
