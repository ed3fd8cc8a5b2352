"""Empties the outbox while no ingress does: in a deployment that is not served, and at a shutdown."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import pkgutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rigray.runtime.delivery_outbox import Outbox
from rigray.runtime.ingress import Ingress
from rigray.spec import registry
from rigray.spec.secrets import reveal

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

log = logging.getLogger("rigray.events")
_LAST_DELIVERIES_S = 5.0
_CLOSE_S = 1.0
_PAUSE_S = 0.1
_RESTART_DELAY_S = 1.0


@dataclass
class _Round:
    """The deliveries to one sink."""

    settings: object
    """It begins anew when these change."""
    task: asyncio.Task[None] = field(init=False)
    sending: asyncio.Lock = field(default_factory=asyncio.Lock)
    problem: str | None = None


class Courier:
    """Builds a sink only once an event is due for it, so a scheduler whose ingress does the work imports none."""

    def __init__(self, scheduler: Scheduler, outbox: Outbox) -> None:
        self._scheduler = scheduler
        self._outbox = outbox
        self._rounds: dict[str, _Round] = {}
        self._is_relieved = self._is_finishing = False

    def follow(self) -> None:
        """Deliver to the sinks of the current revision."""
        wanted = {name: (keys, dict(self._scheduler.secrets)) for name, keys in self._outbox.sinks.items()}
        for name in [name for name, known in self._rounds.items() if known.settings != wanted.get(name)]:
            self._rounds.pop(name).task.cancel()
        for name in () if self._is_relieved else wanted.keys() - self._rounds.keys():
            new = self._rounds[name] = _Round(wanted[name])
            new.task = self._scheduler.spawn(self._carry(name, new))

    async def hand_over(self, name: str) -> None:
        """Leave a sink to the ingress, once what is on its way has been settled."""
        if not self._is_finishing:
            self._is_relieved = True
            if old := self._rounds.get(name):
                async with old.sending:
                    old.task.cancel()

    async def finish(self) -> None:
        """Give what is due a last chance to be delivered. The rest waits for the next start."""
        if self._is_finishing:
            return
        self._is_finishing, self._is_relieved = True, False
        self._rounds = {name: old for name, old in self._rounds.items() if not old.task.done()}
        self.follow()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_DELIVERIES_S):
                while any(not each.problem and self._outbox.is_due(name) for name, each in self._rounds.items()):
                    await asyncio.sleep(0.01)
        if tasks := [each.task for each in self._rounds.values() if each.task.cancel()]:
            await asyncio.wait(tasks, timeout=_CLOSE_S)

    async def _carry(self, name: str, round: _Round) -> None:
        await self._outbox.take(name)
        if not self._is_finishing and await Ingress.of(self._scheduler).is_up():
            return
        sink = None
        try:
            while True:
                events = await self._outbox.take(name)
                async with round.sending:
                    try:
                        sink = sink or await asyncio.to_thread(self._build, name)
                        delivered, failed = await sink.attempt(events)
                    except Exception as error:
                        self._report(name, round, repr(error))
                        pause_s = _RESTART_DELAY_S
                    else:
                        self._report(name, round, sink.problem)
                        self._outbox.settle(name, delivered, failed)
                        pause_s = 0 if delivered else _PAUSE_S
                await asyncio.sleep(pause_s)
        finally:
            with contextlib.suppress(Exception):  # a plugin's, which must not end the scheduler
                if sink:
                    await sink.close()

    def _build(self, name: str) -> Any:
        keys = reveal(self._outbox.sinks[name], self._scheduler.secrets)
        spec = registry.find("sinks", keys["type"]).model_validate(keys)
        return pkgutil.resolve_name(spec.runner)(spec)

    def _report(self, name: str, round: _Round, problem: str | None) -> None:
        if problem and not round.problem:
            log.warning("sink %s: %s", name, self._scheduler.scrubber.text(problem))
        round.problem = problem
