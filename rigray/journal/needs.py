"""Says what still needs a run that has ended, so that pruning spares it."""

from collections.abc import Container
from typing import Any, NamedTuple

import msgspec

from rigray.journal.events import EVENT_PREFIX, REREAD, unpack_letter
from rigray.journal.reader import JournalReader
from rigray.journal.turns import Query

OVER = "(status IN ('confirmed', 'dropped', 'ignored') OR (status = 'forwarded' AND confirmed IS NOT NULL))"
"""Holds for an event in the inbox about which nothing more will be done."""
_PAGE = 16
_ROOTS = """SELECT number, id, session, ended < ?, key IS NOT NULL AND ended >= ?,
    (SELECT count(*) FROM runs c WHERE c.root = r.id),
    (SELECT count(*) FROM audit WHERE run = r.id),
    EXISTS (SELECT 1 FROM runs c WHERE c.root = r.id AND c.ended IS NULL),
    EXISTS (SELECT 1 FROM dead_letters WHERE run = r.id),
    EXISTS (SELECT 1 FROM forks WHERE source = r.id),
    EXISTS (SELECT 1 FROM forks WHERE run = r.id)
    FROM runs r WHERE root IS NULL AND """


class Root(NamedTuple):
    """A run that is not a child run, as pruning sees it."""

    number: int
    id: str
    session: str | None
    is_old: bool | None
    has_key: bool | None
    children: int
    audit_entries: int
    has_unfinished_child: bool
    has_letter: bool
    has_forks: bool
    is_fork: bool


class _Envelope(msgspec.Struct):
    runid: str | None = None


class Needs:
    """What one pass of pruning knows about the runs that have to stay."""

    def __init__(self, journal: JournalReader, before: float, keys_before: float, active: Container[str]) -> None:
        self._query = journal.database.query
        self._before = before
        self._keys_before = keys_before
        self._active = active
        self._named: dict[str | None, str] = {}
        self.released: set[str] = set()
        """Runs that count as gone, though the store may still have them."""

    def gather(self) -> Query[None]:
        """Find the runs that are named inside rows. What names them is masked by their records when it is shown."""
        for (note,) in self._query("SELECT note FROM notes WHERE name LIKE 'rollout:%'"):
            trial = msgspec.json.decode(note)
            named = [trial.get(side, {}).get("last_error_run") for side in ("stable", "other")]
            for run_id in filter(None, [*named, *(each["run"] for each in trial.get("differences", ()))]):
                run_id = run_id.partition("~")[0]
                for (root,) in self._query("SELECT coalesce(root, id) FROM runs WHERE id = ?", [run_id]):
                    self._named[root] = "rollout"
            yield
        # An event can move from the outbox to the dead letters meanwhile, and back.
        for table in ("outbox", "dead_letters", "outbox"):
            after, [(last,)] = 0, self._query(f"SELECT coalesce(max(position), 0) FROM {table}")
            column, which = ("body", f"sink != '{REREAD}'") if table == "outbox" else ("letter", "run IS NULL")
            sql = f"SELECT position, {column} FROM {table} WHERE {which} AND position > ? AND position <= ?"
            while rows := self._query(f"{sql} ORDER BY position LIMIT {_PAGE}", [after, last]):
                after = rows[-1][0]
                for _, data in rows:
                    if table == "outbox":
                        self._named[msgspec.json.decode(data, type=_Envelope).runid] = "event"
                    else:
                        self._named[unpack_letter(data).run_id] = "dead_letter"
                yield

    def _roots(self, where: str, *given: Any) -> list[Root]:
        return [Root(*row) for row in self._query(_ROOTS + where, [self._before, self._keys_before, *given])]

    def old_roots(self, above: int, top: int) -> list[Root]:
        """Return the runs among these numbers that ended long enough ago, newest first. A session is its first turn."""
        earlier = "SELECT 1 FROM runs e WHERE e.session = r.session AND e.number < r.number"
        where = f"number > ? AND number <= ? AND ended < ? AND NOT EXISTS ({earlier}) ORDER BY number DESC"
        return self._roots(where, above, top, self._before)

    def inseparable(self, root: Root) -> list[Root]:
        """A session goes whole or not at all: a turn's `history`, and its masking, rest on the turns before it."""
        return [root] if root.session is None else self._roots("session = ?", root.session)

    def of(self, roots: list[Root]) -> str | None:
        """Name what needs one of these runs, if anything does."""
        if not all(root.is_old for root in roots):
            return "session"
        return next(filter(None, map(self._need, roots)), None)

    def _need(self, root: Root) -> str | None:
        if root.has_unfinished_child or root.id in self._active:
            return "unfinished"
        if root.has_letter:
            return "dead_letter"
        if root.id in self._named:
            return self._named[root.id]
        if root.id.startswith(EVENT_PREFIX) and self._query(
            f"SELECT 1 FROM inbox WHERE id = ? AND NOT {OVER}", [root.id.partition("-")[0]]
        ):
            return "event"
        forks = self._query("SELECT run FROM forks WHERE source = ?", [root.id]) if root.has_forks else ()
        if any(fork not in self.released for (fork,) in forks):
            return "fork"
        return "key" if root.has_key else None

    def release(self, roots: list[Root], *, remember_all: bool) -> None:
        """These runs are going, so their sources and their events can go too."""
        self.released.update(
            root.id for root in roots if root.is_fork or (remember_all and root.id.startswith(EVENT_PREFIX))
        )
