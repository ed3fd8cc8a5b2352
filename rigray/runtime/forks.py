"""Starts a fork. Its source may be very long, so the scheduler goes on with its work while that is read."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from rigray.core.forking import Fork
from rigray.core.records import AnyRecord, Header
from rigray.errors import BadInput, Overloaded, Unavailable
from rigray.journal.reader import JournalReader
from rigray.journal.turns import Query, in_turns

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler


async def start_fork(scheduler: Scheduler, run_id: str, again: list[str], new_id: str, *, latest: bool) -> int:
    """Start a run that reuses another's results up to these nodes, unless it has been started. Return its revision."""
    engine, journal = scheduler.engine, scheduler.journal
    source = journal.require_run(run_id).header
    if source.parent:
        raise BadInput(f"{source.id} is a child run. Fork run {source.root}, from the node that includes it.")
    results = await asyncio.to_thread(Fork, source.id, await in_turns(_records(journal, source)), again)
    scheduler.tick()
    if made := journal.run(new_id):
        if made.header.forked_from != run_id:
            raise BadInput(f'there is already a run "{new_id}"')
        return made.header.revision
    if engine.draining or not engine.catalog.number:
        raise Unavailable(f'"{scheduler.name}" is not taking runs: it is starting or stopping')
    scheduler.stir()
    if crowding := engine.crowding():
        raise Overloaded(f"the fork was not accepted: {crowding.reason}. Try again later.")
    scheduler.store.learn(source.revision)
    header = Header(
        new_id,
        source.input,
        engine.now,
        engine.catalog.number if latest else source.revision,
        routing_key=source.routing_key or source.session or source.id,  # the same side of a canary
        entry=source.entry,
        budget=source.budget,
        forked_from=source.id,
    )
    fork = engine.fork(header, results)
    journal.defer("INSERT INTO forks VALUES (?, ?)", [new_id, source.id])
    return fork.revision


def _records(journal: JournalReader, header: Header) -> Query[list[AnyRecord]]:
    records = []
    for record in journal.each_record(header):
        records.append(record)
        yield
    return records
