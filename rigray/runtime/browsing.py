"""The requests with which the workbench pages through the journal. Each is bounded, since the scheduler waits."""

from __future__ import annotations

from rigray.core.records import Question
from rigray.journal.search import RunPage, search_runs
from rigray.runtime.extension import Extension


class Browsing(Extension):
    def on_search_runs(
        self, text: str, status: str | None, root: str | None, limit: int, cursor: int | None
    ) -> RunPage:
        """Return a page of the runs that match."""
        return search_runs(self._journal, text, status, root, limit, cursor)

    def on_oldest_questions(self, limit: int) -> list[Question]:
        """Return the questions that have waited longest."""
        return self._journal.questions(limit=limit)

    def on_nodes_with_rollouts(self) -> list[str]:
        """Name the nodes that have had a canary or a shadow."""
        return list(self._journal.note("rollouts") or ())
