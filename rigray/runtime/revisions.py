"""Makes revisions: warm the new workers, commit, drain the old ones. A failure before the commit changes nothing."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rigray.core.catalog import version_of
from rigray.errors import Conflict, EditRefused
from rigray.spec import changes
from rigray.spec.reports import Applied
from rigray.spec.revision import Change, Package, Revision
from rigray.spec.secrets import references

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

_WHOLE_GRAPH = ("deploy", "apply")


class Revisions:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._catalog = scheduler.engine.catalog
        self._journal = scheduler.journal
        self._changes = scheduler.store.changes
        self.lock = asyncio.Lock()
        """Held from looking at the current revision until the next is committed."""

    async def edit(self, package: Package, change: Change, expect: int, withdraw: Collection[str] = ()) -> Applied:
        """Commit a revision that was made from revision `expect`."""
        async with self.lock:
            self._expect(expect)
            return await self.commit(package, change, withdraw)

    def _expect(self, number: int | None) -> None:
        if number is not None and number != self._catalog.number:
            last = self._changes[-1]
            raise Conflict(
                f"this edit was made against revision {number}, but the deployment is at {last.number} "
                f"({last.summary or last.kind}, by {last.author}). Nothing was changed; look again and repeat it."
            )

    async def replace_graph(
        self, package: Package, change: Change, expect: int | None, *, force: bool, dry_run: bool
    ) -> Applied:
        """Deploy or apply a whole graph. Deploying the same one as last time keeps the edits made since."""
        async with self.lock:
            self._expect(expect)
            base = next((earlier for earlier in reversed(self._changes) if earlier.kind in _WHOLE_GRAPH), None)
            if base is not None and not force:
                stored = self._journal.revision(base.number)
                if change.kind == "deploy" and _same(stored, package.revision):
                    package = replace(package, revision=self._catalog.current)
                elif not dry_run:
                    self._refuse_to_undo(base, stored, package.revision, change)
            return self.preview(package.revision) if dry_run else await self.commit(package, change)

    def _refuse_to_undo(self, base: Change, deployed: Revision, new: Revision, change: Change) -> None:
        current = self._catalog.current
        undone = set(changes.changed_parts(current, new)) & set(changes.changed_parts(deployed, current))
        losses: dict[str, str] = {}
        for edit in self._changes[base.number :] if undone else ():
            if edit.process not in (change.process, base.process):
                revisions = self._journal.revision(edit.number - 1), self._journal.revision(edit.number)
                for part in sorted(undone.intersection(changes.changed_parts(*revisions))):
                    loss = f"undo revision {edit.number} ({edit.summary or edit.kind}, by {edit.author}) in {part}"
                    losses[part] = f"{loss}, and earlier edits there" if part in losses else loss
        ended = [
            f'end the canary or shadow that is running on node "{node.id}"'
            for node in current.graph.nodes
            if node.candidate and f'node "{node.id}"' in undone
        ]
        if found := "; ".join([*ended, *losses.values()]):
            raise Conflict(
                f"this graph would {found}. Put that into the graph, or pass force=True (--force) to undo it."
            )

    async def rollback(self, change: Change, to: int | None) -> Applied:
        """Append a revision like an earlier one. Repeating it goes further back. No ended canary comes back."""
        async with self.lock:
            current = self._catalog.current
            for number in range(self._original(self._catalog.number) - 1, 0, -1) if to is None else [to]:
                revision = await asyncio.to_thread(_without_past_rollouts, self._journal.revision(number), current)
                if to is not None or not _same(current, revision):
                    to = number
                    break
            else:
                raise EditRefused("there is no earlier revision to go back to")
            change = replace(change, restores=to, summary=f"back to revision {to}")
            nodes = [version.node for version in self._catalog.current.versions.values()]
            return await self.commit(Package(revision=revision), change, nodes)

    def _original(self, number: int) -> int:
        while (restored := self._changes[number - 1].restores) is not None:
            number = restored
        return number

    def preview(self, revision: Revision) -> Applied:
        current = self._catalog.current if self._catalog.number else None
        before = current.versions if current else {}
        return Applied(
            revision=self._catalog.number,
            changed=current is None or not _same(current, revision),
            diff=changes.diff(current, revision),
            started=sorted(version.node for id, version in revision.versions.items() if id not in before),
            stopped=sorted(version.node for id, version in before.items() if id not in revision.versions),
        )

    async def commit(self, package: Package, change: Change, withdraw: Collection[str] = ()) -> Applied:
        """Make a package the current revision. The caller holds `lock`."""
        scheduler, revision = self._scheduler, package.revision
        if revision.name != scheduler.name:
            raise EditRefused(f'this graph is "{revision.name}", and the deployment is "{scheduler.name}"')
        applied = self.preview(revision)
        rotated = {name for name, value in package.secrets.items() if scheduler.secrets.get(name, value) != value}
        running = set(self._catalog.lanes) & {member.lane for member in scheduler.fleet.members.values()}
        async with scheduler.fleet.warmed(revision, package.bundles, package.secrets):
            scheduler.tick()
            scheduler.add_secrets(package.secrets)
            if applied.changed or change.restores:
                withdrawn = withdrawals(self._catalog.current, revision, withdraw) if self._catalog.number else {}
                change = replace(change, number=self._catalog.number + 1, time=time.time(), withdrawn=withdrawn)
                self._journal.add_revision(change, revision, package.bundles)
                self._changes.append(change)
                self._catalog.note(change)
                scheduler.stir()
                scheduler.engine.revision_committed(change, revision)
            scheduler.begin_serving()
            lanes = self._catalog.lanes
            scheduler.fleet.replace_all(
                {lane for lane in running if rotated and rotated & references(lanes[version_of(lane)].version)}
            )
        return replace(applied, revision=self._catalog.number)


def _without_past_rollouts(old: Revision, current: Revision) -> Revision:
    """Take out the candidates that have ended since, and those that their judge would move on again."""
    from rigray.topology.documents import from_document
    from rigray.topology.freeze import freeze

    graph = from_document(old.document)
    running = {node.candidate.salt: node.candidate for node in current.graph.nodes if node.candidate}
    for node in old.graph.nodes:
        if then := node.candidate:
            now = running.get(then.salt)
            if now is None or (now != then and then.rollout and then.rollout["steps"]):
                graph.abort(node.id)
    return freeze(graph).revision if graph.summary else old


def _same(one: Revision, other: Revision) -> bool:
    return one.graph == other.graph and not changes.changed_parts(one, other)


def withdrawals(old: Revision, new: Revision, nodes: Collection[str]) -> dict[str, str]:
    """Map the versions that may start no more steps to their replacements: aborted candidates, and those of `nodes`."""
    stable = {new.versions[node.version].node: new.versions[node.version] for node in new.all_nodes()}
    candidates = {node.candidate.version for node in old.all_nodes() if node.candidate and not node.candidate.shadow}
    withdrawn = {}
    for id, version in old.versions.items():
        replacement = stable.get(version.node)
        is_asked = id in candidates or any(
            version.node == name or version.node.startswith(f"{name}.") for name in nodes
        )
        if is_asked and id not in new.versions and replacement and _can_stand_in(old, version.id, new, replacement.id):
            withdrawn[id] = replacement.id
    return withdrawn


def _can_stand_in(old: Revision, version: str, new: Revision, replacement: str) -> bool:
    """A replacement serves runs on the old graph, so it must need nothing that only the new one has."""
    before, after = old.versions[version], new.versions[replacement]
    ids = {node.id for node in old.all_nodes()}
    needs = {name[6:] for name in after.reads if name.startswith("nodes.")} | {after.fallback_node} - {None}
    return bool(before.for_each) == bool(after.for_each) and needs <= ids
