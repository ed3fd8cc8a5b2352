"""Finds a run's sensitive values in its records, so that whatever shows the run can mask them."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from rigray.core.records import AnyRecord
from rigray.journal.reader import JournalReader
from rigray.spec.sensitive import Masker

FIELDS_NOTE = "sensitive"
"""The note that lists every field that a tool has ever marked. A mark holds for earlier runs too."""


def sensitive_fields(journal: JournalReader) -> list[str]:
    """Return the names of the marked fields."""
    return journal.note(FIELDS_NOTE) or []


def learn_records(masker: Masker, fields: Collection[str], records: Iterable[AnyRecord]) -> None:
    """Show a masker every value that these records hold."""
    for record in records:
        for name in ("value", "input", "history"):
            if value := getattr(record, name, None):
                masker.learn_encoded(fields, value)


def run_masker(journal: JournalReader, root: str, fields: Collection[str] | None = None) -> Masker:
    """Return a masker for all that a run and its child runs have held in marked fields."""
    masker, fields = Masker(), sensitive_fields(journal) if fields is None else fields
    for run in journal.runs("id = ? OR root = ?", [root, root]) if fields else ():
        masker.learn_encoded(fields, run.header.input)
        masker.learn_encoded(fields, run.output)
        learn_records(masker, fields, journal.records(run.header))
    return masker
