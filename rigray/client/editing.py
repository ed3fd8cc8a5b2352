"""The half of a `Deployment` that changes it while it runs."""

from __future__ import annotations

import contextlib
import getpass
import os
import socket
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from rigray.client.connection import Connection, this_process
from rigray.client.rollouts import Rollout
from rigray.errors import BadInput, Conflict
from rigray.spec.reports import Applied, HistoryEntry, Moved, RolloutReport
from rigray.spec.revision import Bundle, Change, Package, Revision

if TYPE_CHECKING:
    from rigray.topology.graph import TopologyGraph

_TRIES = 20


def change_by_us(kind: str, summary: str = "", reason: str = "") -> Change:
    try:
        user = getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        user = "unknown"
    return Change(
        kind=kind,
        summary=summary,
        reason=reason,
        author=f"{user}@{socket.gethostname()}",
        process=this_process(),
    )


def revision_of(connection: Connection, number: int | None = None) -> tuple[int, Revision]:
    """Fetch a revision with its number: by default, the current one."""
    return connection.request("revision", tuple[int, Revision], number=number)


class Editing:
    """Each edit is one revision. It returns when new runs use it; if it fails, nothing has changed.

    `reason` is kept in the deployment's history.
    """

    _connection: Connection

    @property
    def revision(self) -> int:
        """The number of the current revision."""
        return revision_of(self._connection)[0]

    @property
    def graph(self) -> TopologyGraph:
        """A copy of the current graph. Changing it changes nothing until it is applied."""
        _, revision = revision_of(self._connection)
        graph = graph_of(revision)
        digests = sorted({digest for version in revision.versions.values() for digest in version.code})
        graph.bundles = self._connection.request("bundles", dict[str, Bundle], digests=digests)
        return graph

    @contextlib.contextmanager
    def edit(self, *, expect_revision: int | None = None, reason: str = "") -> Iterator[TopologyGraph]:
        """Change the graph in a `with` block, as one revision. Raises `Conflict` if someone else edits it first."""
        number, revision = revision_of(self._connection)
        graph = graph_of(revision)
        yield graph
        expect = number if expect_revision is None else expect_revision
        _commit(self._connection, graph, package_of(graph), change_by_us("edit", reason=reason), expect)

    def _edit_node(self, node: str, reason: str, make: Callable[[TopologyGraph], object]) -> Applied:
        return edit_node(self._connection, node, change_by_us("edit", reason=reason), make)

    def swap(
        self,
        node: str,
        target: Any = None,
        /,
        *,
        patch: dict[str, Any] | None = None,
        withdraw: bool = False,
        reason: str = "",
        **keys: Any,
    ) -> Applied:
        """Replace a node's code, or `patch` its keys. Runs under way keep the old version, unless it is withdrawn."""
        return self._edit_node(
            node, reason, lambda graph: graph.swap(node, target, patch=patch, withdraw=withdraw, **keys)
        )

    def remove(self, node: str, *, reason: str = "") -> Applied:
        """Take a node out, and join its predecessor to its successors."""
        return self._edit_node(node, reason, lambda graph: graph.remove(node))

    def resize(self, node: str, *, reason: str = "", **limits: Any) -> Applied:
        """Change a node's `pool`, `replicas`, `queue` or `rate_limit`. Its actors keep running."""
        return self._edit_node(node, reason, lambda graph: graph.resize(node, **limits))

    def canary(self, node: str, target: Any = None, /, *, reason: str = "", **keys: Any) -> Rollout:
        """Send a share of runs to new code or a `patch`: a fixed `weight`, or rising `steps` that are judged.

        A judged canary is compared with the stable version on errors, latency, tokens, cost and, if given, `score`:
        a function of `(output)` or `(input, output)` that returns 0 to 1. `margins` says how much worse it may be.
        """
        return self._start_rollout(node, reason, lambda graph: graph.canary(node, target, **keys))

    def shadow(self, node: str, target: Any = None, /, *, reason: str = "", **keys: Any) -> Rollout:
        """Give new code or a `patch` copies of real inputs, in a pool of its own. Its results reach no run."""
        return self._start_rollout(node, reason, lambda graph: graph.shadow(node, target, **keys))

    def _start_rollout(self, node: str, reason: str, make: Callable[[TopologyGraph], TopologyGraph]) -> Rollout:
        salts = []
        self._edit_node(node, reason, lambda graph: salts.append(make(graph).node(node)["candidate"]["salt"]))
        return Rollout(self, node, salts[-1])

    def rollout(self, node: str) -> Rollout:
        """Return a handle to a node's latest canary or shadow."""
        return Rollout(self, node, self.rollout_report(node).id)

    def rollout_report(self, node: str, id: str | None = None, *, wait: float | bool = False) -> RolloutReport:
        """Report on a rollout: at once, or with `wait` when it has ended. `wait` may be a timeout in seconds."""
        if wait is False:
            return self._connection.request("rollout", RolloutReport, node=node, id=id)
        timeout_s = None if wait is True else wait
        return self._connection.request_within(
            timeout_s, "rollout_end", RolloutReport, node=node, id=id or self.rollout(node).id
        )

    def history(self, limit: int = 20) -> list[HistoryEntry]:
        """List the latest revisions, newest first: who made each, when and why, and its diff."""
        return self._connection.request("history", list[HistoryEntry], limit=limit)

    def move(self, *run_ids: str) -> Moved:
        """Have these paused runs, or all, go on under the current revision, where what they have done still fits it."""
        return self._connection.request("move", Moved, run_ids=list(run_ids) or None)

    def promote(self, node: str, *, reason: str = "") -> Applied:
        """Make a node's canary, or its shadow, its only version."""
        return self._edit_node(node, reason, lambda graph: graph.promote(node))

    def abort(self, node: str, *, reason: str = "") -> Applied:
        """End a node's canary or shadow. Steps that have not started use the stable version."""
        return self._edit_node(node, reason, lambda graph: graph.abort(node))

    def rollback(self, to: int | None = None, *, reason: str = "") -> Applied:
        """Append a revision like the one before, or like revision `to`. Repeating it goes further back."""
        return self._connection.request("rollback", Applied, change=change_by_us("rollback", reason=reason), to=to)

    def apply(
        self,
        graph: TopologyGraph | str | os.PathLike[str],
        *,
        dry_run: bool = False,
        force: bool = False,
        expect_revision: int | None = None,
        reason: str = "",
    ) -> Applied:
        """Make a whole graph the next revision. Undoing another process's edit, or a canary, needs `force`."""
        change = change_by_us("apply", reason=reason)
        return apply_package(
            self._connection, package_of(graph), change, force=force, dry_run=dry_run, expect=expect_revision
        )


def edit_node(
    connection: Connection,
    node: str,
    change: Change,
    make: Callable[[TopologyGraph], object],
    check: Callable[[Revision, Package], None] = lambda before, after: None,
) -> Applied:
    """Make one edit. If another lands first, make it again on top of that, unless that changed the same node."""
    from rigray.spec.changes import parts

    number, revision = revision_of(connection)
    for _ in range(_TRIES):
        make(graph := graph_of(revision))
        check(revision, package := package_of(graph))
        try:
            return _commit(connection, graph, package, change, number)
        except Conflict:
            seen, (number, revision) = revision, revision_of(connection)
            if parts(seen).get(f'node "{node}"') != parts(revision).get(f'node "{node}"'):
                raise
    raise Conflict(f'{_TRIES} other edits in a row came before this one of node "{node}". Try again.')


def _commit(connection: Connection, graph: TopologyGraph, package: Package, change: Change, expect: int) -> Applied:
    change = replace(change, summary=", ".join(graph.summary))
    return connection.request(
        "edit", Applied, package=package, change=change, expect=expect, withdraw=sorted(graph.withdrawn)
    )


def package_of(graph: TopologyGraph | str | os.PathLike[str]) -> Package:
    from rigray.topology.documents import load
    from rigray.topology.freeze import freeze
    from rigray.topology.graph import TopologyGraph

    if not isinstance(graph, TopologyGraph | str | os.PathLike):
        raise BadInput(f"a topology is a TopologyGraph or a file's path, not {graph!r:.60}. See TopologyGraph.chain.")
    return freeze(graph if isinstance(graph, TopologyGraph) else load(graph))


def apply_package(
    connection: Connection,
    package: Package,
    change: Change,
    *,
    force: bool,
    dry_run: bool = False,
    expect: int | None = None,
) -> Applied:
    return connection.request(
        "apply", Applied, package=package, change=change, expect=expect, force=force, dry_run=dry_run
    )


def graph_of(revision: Revision) -> TopologyGraph:
    from rigray.topology.documents import from_document

    return from_document(revision.document)
