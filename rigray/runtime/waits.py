"""Adds to a run's recorded waits those that only its scheduler knows: for a slot, a lock, a rate or an actor."""

import time

from rigray.core.state import QUEUED, RESUMING, RUNNING, WAITING, Step
from rigray.journal.turns import Query, in_turns
from rigray.journal.waits import MAX_WAITS, Waiting, unfinished, waits_query
from rigray.runtime.extension import Extension
from rigray.runtime.masks import Masks
from rigray.spec.messages import SPOKE, WAIT

_Wait = tuple[str, str, float | None]


class Waits(Extension):
    async def on_waiting(self, run_id: str) -> list[Waiting]:
        """Say what each unfinished step of a run, and of its child runs, is waiting for."""
        return await in_turns(self._waits(run_id))

    def _waits(self, run_id: str) -> Query[list[Waiting]]:
        masks, found = Masks.of(self._scheduler), list[Waiting]()
        for stored in unfinished(self._journal, run_id):
            found += yield from waits_query(self._journal, stored)
            run = self._engine.runs.get(stored.header.id)
            for step in run.steps.values() if run else ():
                if len(found) < MAX_WAITS and (wait := self._wait(step)):
                    found.append(Waiting(step.run.id, step.key, wait[0], masks.text(step.run.id, wait[1]), wait[2]))
            if len(found) >= MAX_WAITS:
                break
        return found[:MAX_WAITS]

    def _wait(self, step: Step) -> _Wait | None:
        if step.state in (QUEUED, RESUMING):
            return self._admission(step)
        if step.state is RUNNING:
            return self._running(step)
        if spokes := step.open_calls(SPOKE):
            return SPOKE, f"its call to {', '.join(sorted({call.target for call in spokes}))}", None
        if step.state is WAITING and any(call.startswith(f"{WAIT}:") for call in step.awaited or ()):
            if peer := step.lane.version.config.get("deployment"):
                return "deployment", f'the deployment "{peer}"', None
            return "running", "something slow, inside ctx.waiting()", None
        return None

    def _admission(self, step: Step) -> _Wait:
        lane, pool, node = step.lane, step.lane.pool, step.lane.version.node
        if step.state is QUEUED and not lane.workers:
            return "actor", f'an actor for node "{node}"', None
        running = (other for worker in self._engine.workers.values() for other in worker.steps)
        if step.lock is not None and (
            holder := next((o for o in running if o.lock == step.lock and o is not step), None)
        ):
            return "lock", f'the lock "{step.lock}", which step {holder.key} of run {holder.run.id} holds', None
        if pool.rate and (opening := self._engine.pools.throttled.get(pool)):
            return "rate", f'the rate limit of node "{node}": {pool.rate.count} in {pool.rate.window_s:g} s', opening
        reason = f'a slot of node "{node}": {pool.running} of {pool.size} are taken, and {pool.waiting} wanted'
        return "slot", reason, None

    def _running(self, step: Step) -> _Wait:
        version, now = step.lane.version, time.time()
        # A wait for a permit spends no timeout, so it shows as more time left than an attempt has.
        if (resumes := step.due - version.timeout_s) > now:
            entries = {**version.uses.get("models", {}), **version.uses.get("tools", {})}
            used = {settings.get("entry", name) for name, settings in entries.items()}
            limited = [name for name in self._engine.catalog.rates if name.partition(":")[2] in used]
            return "rate", f"the rate limit of {' or '.join(limited) or 'a model or a tool'}", resumes
        return "running", f"its attempt, which has run for {now - step.started:.1f} s, and times out", step.due
