"""The requests that page through the journal, and the workbench's own. Each is bounded, or takes turns."""

from rigray.core.records import Question
from rigray.journal import history
from rigray.journal.cases import case_query
from rigray.journal.search import RunPage, search_runs
from rigray.journal.turns import in_turns
from rigray.runtime.extension import Extension
from rigray.runtime.forks import start_fork
from rigray.spec.cases import Case
from rigray.spec.reports import HistoryEntry

_USED_LINKS = "used links"
_CLOCKS_DIFFER_S = 24 * 3600


class Browsing(Extension):
    async def on_run(self, run_id: str) -> history.RunInfo:
        """Say how a run stands."""
        return await in_turns(history.info_query(self._journal, run_id))

    async def on_run_detail(self, run_id: str) -> history.RunDetail:
        """Return a run with its steps and calls."""
        return await in_turns(history.detail_query(self._journal, run_id))

    async def on_runs(self, status: str | None, limit: int, before: str | None) -> list[history.RunInfo]:
        """Return a page of runs."""
        return await in_turns(history.runs_query(self._journal, status, limit, before))

    async def on_history(self, limit: int) -> list[HistoryEntry]:
        """Return the latest revisions, with their diffs."""
        return await in_turns(history.revisions_query(self._journal, limit))

    async def on_case(self, run_id: str) -> Case:
        """Return a finished run as a case for replay."""
        return await in_turns(case_query(self._journal, run_id))

    async def on_fork(self, run_id: str, from_nodes: list[str], latest: bool, new_id: str) -> tuple[str, int]:
        """Start a fork, and return its id and revision. The caller names it, so asking again starts no other."""
        return new_id, await start_fork(self._scheduler, run_id, from_nodes, new_id, latest=latest)

    async def on_search_runs(
        self, text: str, status: str | None, root: str | None, limit: int, cursor: int | None
    ) -> RunPage:
        """Return a page of the runs that match."""
        return await in_turns(search_runs(self._journal, text, status, root, limit, cursor))

    def on_question_page(self, run_id: str | None, limit: int, since: float, after: str) -> list[Question]:
        """Return the oldest questions that follow the one with this time and id, which need not be pending."""
        of_run = ("root = ? AND ", [run_id]) if run_id else ("", [])
        return self._journal.questions(f"{of_run[0]}(asked, id) > (?, ?)", [*of_run[1], since, after], limit=limit)

    def on_use_link(self, name: str, expires: float) -> bool:
        """Record that a sign-in link is used, for as long as it lasts. Say whether this is the first time."""
        used: dict[str, float] = self._journal.note(_USED_LINKS) or {}
        if name in used:
            return False
        lasting = {other: until for other, until in used.items() if until > self._engine.now - _CLOCKS_DIFFER_S}
        self._journal.defer_note(_USED_LINKS, lasting | {name: expires})
        return True

    def on_nodes_with_rollouts(self) -> list[str]:
        """Name the nodes that have had a canary or a shadow."""
        return list(self._journal.note("rollouts") or ())
