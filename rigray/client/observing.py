"""The part of a `Deployment` that reads its audit trail and a run's case, and says why a run has not ended."""

from typing import Any

from rigray.client.connection import Connection
from rigray.journal.audit import AuditEntry, Spending
from rigray.journal.waits import Waiting
from rigray.spec.cases import Case


class Observing:
    _connection: Connection

    def audit(self, *, limit: int = 50, before: int | None = None, **wanted: Any) -> list[AuditEntry]:
        """List calls, refusals, answers and edits, newest first. For the next page, pass the last id as `before`.

        Filter by `kind`, `run`, `node`, `target`, `who`, `outcome`, `since` and `until`.
        """
        return self._connection.request("audit", list[AuditEntry], wanted=wanted, limit=limit, before=before)

    def costs(self, by: str = "node", **wanted: Any) -> list[Spending]:
        """Rank what calls cost, by `node`, `tool`, `model` or `topology`. It takes the filters of `audit`."""
        return self._connection.request("costs", list[Spending], by=by, wanted=wanted)

    def case(self, run_id: str) -> Case:
        """Return a finished run as `export_cases` writes it, with its sensitive values masked."""
        return self._connection.request("case", Case, run_id=run_id)

    def waiting(self, run_id: str) -> list[Waiting]:
        """Say what each unfinished step of a run, and of its child runs, is waiting for."""
        return self._connection.request("waiting", list[Waiting], run_id=run_id)
