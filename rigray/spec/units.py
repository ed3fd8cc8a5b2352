"""Durations and rates as people write and read them."""

import datetime
import re

MAX_DURATION_S = 100 * 365.25 * 86400
_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("", "s", "sec", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}


def parse_duration(given: object) -> float:
    """Read `500ms`, `1.5s`, `2m`, `1h`, `7d`, a timedelta or a number, as seconds."""
    if isinstance(given, datetime.timedelta):
        given = given.total_seconds()
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", given) if isinstance(given, str) else None
    if isinstance(given, int | float) and not isinstance(given, bool) and given >= 0:
        seconds = given
    elif match and match[2] in _SECONDS:
        seconds = float(match[1]) * _SECONDS[match[2]]
    else:
        raise ValueError(f"{given!r} is not a duration: write 500ms, 1.5s, 2m, 1h, 7d or a number of seconds")
    if seconds > MAX_DURATION_S:
        raise ValueError(f"{given!r:.40} is longer than 100 years, which is the most that a duration may be")
    return float(seconds)


def show_duration(seconds: float | None) -> str:
    """Write a time in the unit that suits it."""
    if seconds is None:
        return "-"
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def parse_rate(text: str) -> tuple[int, float]:
    """Read `100/min` or `5/10s` as a count and its window in seconds."""
    match = re.fullmatch(r"\s*([1-9]\d{0,11})\s*/\s*([1-9]\d{0,5})?\s*([a-z]+)\s*", text)
    if not match or match[3] not in _SECONDS:
        raise ValueError(f"{text!r} is not a rate: write 10/s, 100/min or 5000/h")
    return int(match[1]), int(match[2] or 1) * _SECONDS[match[3]]
