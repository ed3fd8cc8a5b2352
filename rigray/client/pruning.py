"""Prunes a deployment's store: through its scheduler, or directly if it is stopped."""

import contextlib
import datetime
import time

from rigray.client.connection import Connection
from rigray.spec.retention import Pruned, parse_ages

Age = str | datetime.timedelta


class Pruning:
    """The part of a `Deployment` that deletes old runs."""

    _connection: Connection

    def prune(self, older_than: Age, *, keys_older_than: Age | None = None, dry_run: bool = False) -> Pruned:
        """Delete the runs and events that ended longer ago than an age such as `30d`, and that nothing needs.

        A run with an idempotency key stays until it is also `keys_older_than`. After that, its key starts a new run.
        """
        age_s, keys_s = parse_ages(older_than, keys_older_than)
        given = {"older_than": f"{age_s:f}s", "keys_older_than": None if keys_s is None else f"{keys_s:f}s"}
        return self._connection.request("prune", Pruned, **given, dry_run=dry_run)


def prune_store(store: str, name: str, age_s: float, keys_s: float | None, *, dry_run: bool) -> Pruned:
    """Prune the store of a deployment that is not running, holding its lease. A SQLite file is then made smaller."""
    from rigray.journal.database import is_url, open_database
    from rigray.journal.pruning import Pruner
    from rigray.journal.reader import JournalReader
    from rigray.journal.turns import at_once
    from rigray.journal.writer import Journal

    database, now = open_database(store, name), time.time()
    with contextlib.closing(JournalReader(database) if dry_run else Journal(database, name)) as journal:
        report = at_once(Pruner(journal, now - age_s, None if keys_s is None else now - keys_s).prune())
        if not (dry_run or is_url(store)) and database.query("PRAGMA freelist_count")[0][0]:
            database.execute("VACUUM")
        return report
