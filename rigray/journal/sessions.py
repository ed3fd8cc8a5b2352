"""Reads a session's earlier turns, with the rolling summary that one of them may have made."""

from __future__ import annotations

from typing import Any

from rigray.core.records import Returned
from rigray.journal.reader import JournalReader, StoredRun
from rigray.spec.revision import Revision
from rigray.spec.sessions import MAX_HISTORY_TURNS, SUMMARY, SUMMARY_KEY
from rigray.spec.values import Value, decode, encode


def session_history(journal: JournalReader, session: str, revision: Revision) -> Value:
    """Give a session's latest turns, oldest first, as `{input, output}`.

    Where a node of the revision keeps a summary, the last turn that it covers has it as `summary`.
    """
    runs = journal.runs(
        "session = ? AND status = 'succeeded' ORDER BY number DESC LIMIT ?", [session, MAX_HISTORY_TURNS]
    )
    turns = [{"input": decode(run.header.input), "output": decode(run.output)} for run in runs]
    if any(version.config.get(SUMMARY_KEY) for version in revision.versions.values()):
        for age, run in enumerate(runs):
            if summary := _summary_made_by(journal, run):
                turns[min(age + 1 + summary["kept"], len(turns) - 1)][SUMMARY] = summary["text"]
                break
    return encode(turns[::-1])


def _summary_made_by(journal: JournalReader, run: StoredRun) -> dict[str, Any] | None:
    """Of the summaries that a run and its child runs made, return the one that covers most turns."""
    made = [
        decode(record.value)
        for member in (run, *journal.runs("root = ?", [run.header.id], values=False))
        for record in journal.records(member.header)
        if isinstance(record, Returned) and record.kind == SUMMARY and record.failure is None
    ]
    return min(made, key=lambda summary: summary["kept"], default=None)
