"""Masks the values of tools' `sensitive` fields in a dead letter, which is shown and exported."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rigray.core.records import Called, Returned
from rigray.journal.events import DeadLetter
from rigray.spec.revision import Revision
from rigray.spec.sensitive import Masker
from rigray.spec.values import decode, encode

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler


def _fields(revision: Revision) -> set[str]:
    tools = (tool for version in revision.versions.values() for tool in version.uses.get("tools", {}).values())
    return {name for tool in tools for name in tool.get("sensitive", ())}


def masked(scheduler: Scheduler, letter: DeadLetter, body: bytes) -> tuple[DeadLetter, bytes]:
    """Mask what the letter's content, or any call of its run, holds in a field that some tool calls sensitive."""
    journal, catalog = scheduler.journal, scheduler.engine.catalog
    runs = journal.runs("id = ? OR root = ?", [letter.run_id] * 2, values=False) if letter.run_id else []
    revisions = {catalog.number, *(run.header.revision for run in runs)}
    fields = set().union(*(_fields(catalog.revisions.get(number) or journal.revision(number)) for number in revisions))
    if not fields:
        return letter, body
    masker = Masker()
    for record in (record for run in runs for record in journal.records(run.header)):
        if isinstance(record, Called | Returned):
            masker.learn(fields, [decode(record.value), decode(getattr(record, "input", None) or b"null")])
    with contextlib.suppress(ValueError, RecursionError):  # a refused message may be anything
        masker.learn(fields, decode(body))
    if not masker:
        return letter, body
    if letter.kind == "message":
        body = masker.text(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    else:
        body = encode(masker.data(decode(body)))
    cause = letter.cause
    cause = replace(
        cause, message=masker.text(cause.message), traceback=cause.traceback and masker.text(cause.traceback)
    )
    return replace(letter, cause=cause, warnings=[masker.text(warning) for warning in letter.warnings]), body
