"""Timers fire on schedule, and a restart neither repeats a firing nor floods with missed ones."""

import contextlib
import datetime
import itertools
import sqlite3
import time
import zoneinfo

import pytest

from rigray.events.timers import latest_firing, next_firing
from rigray.spec.events import TimerSourceSpec
from tests.events.served import graph_of
from tests.support import wait_until

BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")


async def echo(value):
    return value


def at(*parts):
    return datetime.datetime(*parts, tzinfo=BERLIN).timestamp()


def cron(schedule):
    return TimerSourceSpec(type="timer", cron=schedule, timezone="Europe/Berlin")


def times(outputs):
    return [datetime.datetime.fromisoformat(output["time"]).timestamp() for output in outputs]


def test_cron_follows_its_time_zone_and_fires_once_on_the_days_when_clocks_change():
    daily = cron("30 2 * * *")
    assert next_firing(daily, at(2030, 1, 1, 2, 30)) == at(2030, 1, 2, 2, 30)
    assert next_firing(daily, at(2030, 3, 30, 2, 30)) == at(2030, 3, 31, 3, 0)  # 2:30 is skipped that night
    twice = next_firing(daily, at(2030, 10, 26, 2, 30))  # and here it comes twice
    assert (twice, next_firing(daily, twice)) == (at(2030, 10, 27, 2, 30), at(2030, 10, 28, 2, 30))
    assert latest_firing(daily, twice, twice + 3700) == twice
    assert next_firing(cron("0 9 * * MON-FRI"), at(2030, 1, 4, 9)) == at(2030, 1, 7, 9)


def test_missed_firings_collapse_into_the_latest():
    assert latest_firing(cron("0 9 * * *"), at(2030, 1, 1, 9), at(2030, 6, 2, 8)) == at(2030, 6, 1, 9)
    assert latest_firing(cron("0 9 * * *"), at(2030, 1, 1, 9), at(2030, 6, 2, 9)) == at(2030, 6, 2, 9)
    assert latest_firing(TimerSourceSpec(type="timer", every=10), 105, 1009) == 1005


def test_an_interval_keeps_its_beat_across_restarts_and_repeats_no_firing(serve_on_both):
    served = serve_on_both(graph_of(echo, sources=[{"type": "timer", "every": "50ms"}], idempotency={"key": "$.id"}))
    for _ in range(3):
        served.confirmed(len(served.app.events(limit=1000)) + 2)
        served.restart()
    beats = [(later - earlier) / 0.05 for earlier, later in itertools.pairwise(times(served.confirmed(6)))]
    assert min(beats) > 0.9
    assert beats == pytest.approx([round(beat) for beat in beats], abs=0.05)


@pytest.mark.parametrize("catch_up", [True, False])
def test_only_the_latest_firing_that_was_missed_is_made_up_for(serve, catch_up):
    hourly = {"type": "timer", "name": "hourly", "every": "1h", "catch_up": catch_up}
    served = serve(graph_of(echo, sources=[hourly]))
    last = time.time() - 3.5 * 3600
    with contextlib.closing(sqlite3.connect(".rigray/orders.db", isolation_level=None)) as store:
        wait_until(lambda: store.execute("SELECT 1 FROM notes WHERE name LIKE 'timer:%'").fetchall())
        served.stop()
        store.execute("UPDATE notes SET note = ? WHERE name LIKE 'timer:%'", [str(last).encode()])
    for _ in range(2):
        served.start(graph_of(echo, sources=[hourly, {"type": "timer", "every": "20ms", "payload": "beat"}]))
        outputs = served.confirmed(len(served.app.events(limit=1000)) + 3)
        assert times(each for each in outputs if each != "beat") == [pytest.approx(last + 3 * 3600, abs=1)] * catch_up
        served.stop()


def test_a_cron_timer_starts_runs_with_its_payload(serve):
    timer = {"type": "timer", "name": "report", "cron": "* * * * * *", "payload": {"what": "sales"}}
    served = serve(graph_of(echo, sources=[timer], rules=[{"type": "report"}]))
    assert served.confirmed(1)[0] == {"what": "sales"}
