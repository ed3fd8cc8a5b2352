"""Finds a run's sensitive values in its records, so that whatever shows the run can mask them."""

import weakref
from collections.abc import Collection, Iterable

from rigray.core.records import AnyRecord, Header
from rigray.journal.reader import JournalReader
from rigray.journal.turns import Query, at_once
from rigray.spec.sensitive import Masker
from rigray.spec.sessions import MAX_HISTORY_TURNS

FIELDS_NOTE = "sensitive"
"""The note that lists every field that a tool has ever marked. A mark holds for earlier runs too."""
_MAX_KEPT_TURNS, _MAX_KEPT_CHARS = 10_000, 2000


_turns: weakref.WeakKeyDictionary[JournalReader, dict[tuple[str, frozenset[str]], Masker]]
_turns = weakref.WeakKeyDictionary()
"""What sessions' finished turns held. Each later turn would read them all again."""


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
    """Return a masker for all that a run and its child runs have held in marked fields, or were handed from there."""
    return at_once(masker_query(journal, root, fields))


def masker_query(journal: JournalReader, root: str, fields: Collection[str] | None = None) -> Query[Masker]:
    """Like `run_masker`, with pauses."""
    fields = sensitive_fields(journal) if fields is None else fields
    masker = yield from own_masker(journal, root, fields)
    for run in journal.runs("id = ?", [root], values=False) if fields else ():
        yield from learn_inherited(masker, journal, run.header, fields)
    return masker


def own_masker(journal: JournalReader, root: str, fields: Collection[str], *, history: bool = True) -> Query[Masker]:
    """Return a masker for only what a run and its child runs have held in marked fields."""
    masker = Masker()
    for run in journal.family(root) if fields else ():
        masker.learn_encoded(fields, run.header.input)
        masker.learn_encoded(fields, run.output)
        for record in journal.each_record(run.header, history=history):
            learn_records(masker, fields, [record])
            yield
    return masker


def learn_inherited(masker: Masker, journal: JournalReader, header: Header, fields: Collection[str]) -> Query[None]:
    """A fork is handed results, and a turn its `history`, without the calls in which their values were marked."""
    while header.forked_from and (sources := journal.runs("id = ?", [header.forked_from], values=False)):
        header = sources[0].header
        masker.add((yield from own_masker(journal, header.id, fields)))
    if header.session is None:
        return
    kept, marks = _turns.setdefault(journal, {}), frozenset(fields)
    earlier = "SELECT id FROM runs WHERE session = ? AND number < ? AND status = 'succeeded' ORDER BY number DESC"
    for (id,) in journal.database.query(f"{earlier} LIMIT ?", [header.session, header.number, MAX_HISTORY_TURNS]):
        if (turn := kept.get((id, marks))) is None:
            turn = yield from own_masker(journal, id, marks, history=False)
            if len(kept) >= _MAX_KEPT_TURNS:
                kept.clear()
            if turn.size() <= _MAX_KEPT_CHARS:
                kept[id, marks] = turn
        masker.add(turn)
