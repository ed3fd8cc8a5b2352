"""The audit trail as the journal holds it, and the queries that filter it and add it up."""

import datetime
import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from rigray.errors import BadInput, suggest
from rigray.journal.history import find_run
from rigray.journal.masking import masker_query, sensitive_fields
from rigray.journal.reader import JournalReader
from rigray.journal.turns import Query
from rigray.spec.units import parse_duration

KINDS = ("model", "tool", "once", "memory", "deployment", "refusal", "answer", "edit")
GROUPS = ("node", "tool", "model", "topology")
OK = "ok"
MAX_PAGE = 1000
_STRETCH = 5000


class AuditEntry(msgspec.Struct, kw_only=True):
    """A call, a refusal, an answer or an edit."""

    id: int = 0
    time: float
    """When it ended, in seconds since 1970."""
    kind: str
    who: str
    """The node that called, or the person who answered or edited."""
    target: str
    """The model, tool, memory or deployment; the question's id; or the edit's summary."""
    outcome: str
    """`ok`, or the code of the error."""
    topology: str
    revision: int
    run: str | None = None
    step: str | None = None
    node: str | None = None
    version: str | None = None
    elapsed_s: float = 0.0
    tokens: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float = 0.0
    detail: str = ""
    """The error's message, the answer, or the edit's reason."""


class Spending(msgspec.Struct):
    """What the calls of one node, tool, model or topology add up to."""

    name: str
    calls: int = 0
    errors: int = 0
    tokens: int = 0
    cost: float = 0.0
    elapsed_s: float = 0.0


class AuditFilter(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Which entries are wanted. Each part that is given has to match."""

    kind: str | None = None
    run: str | None = None
    """A run's id, or its trace's."""
    node: str | None = None
    target: str | None = None
    who: str | None = None
    outcome: str | None = None
    """`ok`, an error's code, or `failed` for any error."""
    since: str | float | None = None
    """An age such as `2h`, a time such as `2030-01-31T09:30`, or seconds since 1970."""
    until: str | float | None = None


_FIELDS = AuditEntry.__struct_fields__[1:]
INSERT = f"INSERT INTO audit ({', '.join(_FIELDS)}) VALUES ({', '.join('?' * len(_FIELDS))})"


def entries(journal: JournalReader, wanted: AuditFilter, limit: int, before: int | None) -> Query[list[AuditEntry]]:
    """List entries, newest first."""
    if not 1 <= limit <= MAX_PAGE:
        raise BadInput(f"the limit must be from 1 to {MAX_PAGE}, not {limit}")
    found: list[AuditEntry] = []
    for where, given in _stretches(journal, wanted, before):
        sql = f"SELECT position, {', '.join(_FIELDS)} FROM audit WHERE {where} ORDER BY position DESC LIMIT ?"
        for id, *row in journal.database.query(sql, [*given, limit - len(found)]):
            found.append(AuditEntry(id=id, **dict(zip(_FIELDS, row, strict=True))))
        if len(found) == limit:
            break
        yield
    # A value may have turned out to be sensitive only after its entry was written.
    fields = sensitive_fields(journal)
    for run in {entry.run for entry in found if fields and entry.detail and entry.run}:
        masker = yield from masker_query(journal, run, fields)
        for entry in [entry for entry in found if entry.run == run and entry.detail]:
            entry.target, entry.detail = masker.text(entry.target), masker.text(entry.detail)
        yield
    return found


def costs(journal: JournalReader, by: str, wanted: AuditFilter) -> Query[list[Spending]]:
    """Add the calls up by node, tool, model or topology, dearest first."""
    if by not in GROUPS:
        raise BadInput(f"costs are ranked by {', '.join(GROUPS[:-1])} or {GROUPS[-1]}, not by {by!r:.60}")
    column, kinds = ("target", f"= '{by}'") if by in KINDS else (by, "NOT IN ('answer', 'edit', 'refusal')")
    sums = f"count(*), count(nullif(outcome, '{OK}')), sum(tokens), sum(cost), sum(elapsed_s)"
    parts = []
    for where, given in _stretches(journal, wanted, None):
        sql = f"SELECT {column}, {sums} FROM audit WHERE kind {kinds} AND {where} GROUP BY {column}"
        for name, calls, errors, tokens, cost, elapsed_s in journal.database.query(sql, given):
            parts.append(Spending(name, calls, errors, int(tokens), cost, elapsed_s))
        yield
    return ranked(parts)


def ranked(parts: Iterable[Spending]) -> list[Spending]:
    """Join the parts that have the same name, and sort them by cost, then tokens, then time."""
    totals: dict[str, Spending] = {}
    for part in parts:
        total = totals.setdefault(part.name, Spending(part.name))
        for name in Spending.__struct_fields__[1:]:
            setattr(total, name, getattr(total, name) + getattr(part, name))
    return sorted(totals.values(), key=lambda total: (total.cost, total.tokens, total.elapsed_s), reverse=True)


def _stretches(journal: JournalReader, wanted: AuditFilter, before: int | None) -> Iterator[tuple[str, list[Any]]]:
    """Yield conditions that cover the wanted entries between them, from the newest back."""
    if wanted.kind not in (None, *KINDS):
        raise BadInput(f"there is no kind {wanted.kind!r:.60}.{suggest(wanted.kind or '', KINDS)}")
    since, until = _moment("since", wanted.since), _moment("until", wanted.until)
    equal = {name: getattr(wanted, name) for name in ("kind", "node", "target", "who", "outcome")}
    if any("\0" in text for text in [*equal.values(), wanted.run] if text):
        raise BadInput("a filter cannot hold a null character")
    tests = {f"{name} = ?": text for name, text in equal.items()} | {"time >= ?": since, "time < ?": until}
    if wanted.outcome == "failed":
        tests |= {"outcome = ?": None, "outcome != ?": OK}
    if wanted.run is not None:
        header = find_run(journal, wanted.run).header
        tests["run = ?"] = header.root or header.id
    tests = {test: given for test, given in tests.items() if given is not None}
    where, query = " AND ".join([*tests, "position > ? AND position <= ?"]), journal.database.query
    [(low, top)] = query("SELECT coalesce((SELECT min(position) FROM audit), 1), (SELECT max(position) FROM audit)")
    top = top or 0
    if before is not None:
        top = min(top, before - 1)
    while top >= low:
        bottom = 0 if wanted.run else top - _STRETCH
        yield where, [*tests.values(), bottom, top]
        older = query("SELECT time FROM audit WHERE position <= ? ORDER BY position DESC LIMIT 1", [bottom])
        if not older or (since is not None and older[0][0] < since - 3600):  # the clock may have been set back
            return
        top = bottom


def _moment(name: str, given: str | float | None) -> float | None:
    try:
        if given is None:
            return None
        if not isinstance(given, str) or given.replace(".", "", 1).isdigit():
            if math.isfinite(float(given)):
                return float(given)
        elif "-" in given:
            return datetime.datetime.fromisoformat(given).timestamp()
        else:
            return time.time() - parse_duration(given)
    except ValueError, OverflowError, OSError:
        pass
    raise BadInput(f"{name} is an age such as 2h or a time such as 2030-01-31T09:30, not {given!r:.60}")
