"""The source that makes events on a schedule. The journal remembers its last firing, so a restart repeats none."""

import asyncio
import copy
import datetime
import math
import time
import zoneinfo
from collections.abc import Iterator

from cronsim import CronSim

from rigray.events.intake import insist
from rigray.events.model import Event
from rigray.events.routing import hashed, new_id
from rigray.events.sources import Source
from rigray.journal.events import Arrival
from rigray.spec.events import TimerSourceSpec

_LONGEST_SLEEP_S = 60.0
"""A sleep does not notice that the clock was set, or that the machine was suspended."""


def next_firing(spec: TimerSourceSpec, last: float) -> float:
    """Return the time of the first firing after `last`."""
    if spec.every is not None:
        return last + spec.every
    return next((at for at in _cron_times(spec, last, reverse=False) if at > last), math.inf)


def latest_firing(spec: TimerSourceSpec, due: float, now: float) -> float:
    """Return the time of the last firing up to `now`, given one that is `due` by then."""
    if spec.every is not None:
        return due + (now - due) // spec.every * spec.every
    return max(due, next((at for at in _cron_times(spec, now + 1, reverse=True) if at <= now), due))


def _cron_times(spec: TimerSourceSpec, start: float, *, reverse: bool) -> Iterator[float]:
    moment = datetime.datetime.fromtimestamp(start, zoneinfo.ZoneInfo(spec.timezone))
    return map(datetime.datetime.timestamp, CronSim(spec.cron or "", moment, reverse=reverse))


class TimerSource(Source):
    """Firings that it could not make in time collapse into the latest."""

    spec: TimerSourceSpec

    async def run(self) -> None:
        spec, started = self.spec, time.time()
        mark = f"timer:{hashed(spec.label, spec.every, spec.cron, spec.timezone)}"
        last = await insist(self.intake.connection, "timer_mark", float, mark=mark)
        while True:
            due = next_firing(spec, last)
            while (now := time.time()) < due:
                await asyncio.sleep(min(due - now, _LONGEST_SLEEP_S))
            last = latest_firing(spec, due, now)
            if spec.catch_up or last >= started:
                await self.intake.deliver([await self._firing(mark, last)])

    async def _firing(self, mark: str, at: float) -> Arrival:
        spec = self.spec
        shown = datetime.datetime.fromtimestamp(at, zoneinfo.ZoneInfo(spec.timezone)).isoformat(timespec="milliseconds")
        payload = {"time": shown} if spec.payload is None else copy.deepcopy(spec.payload)
        event = Event(shown, spec.event_type or spec.label, spec.label, at, payload)
        arrival = Arrival(new_id(), event.id, event.type, spec.label, at, b"", hashed(mark, shown), mark=mark)
        router = await self.intake.router()
        await router.route(event, arrival)
        return arrival
