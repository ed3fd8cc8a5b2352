"""How long a store keeps what has ended, and the report of what pruning removed."""

import datetime

import msgspec

from rigray.errors import BadInput
from rigray.spec.units import parse_duration


def parse_age(given: object) -> float:
    """Read an age as seconds. A bare number is refused: who writes 30 may mean days, and would lose them."""
    if isinstance(given, datetime.timedelta) or (isinstance(given, str) and given.strip()[-1:].isalpha()):
        return parse_duration(given)
    raise ValueError(f"{given!r:.60} is not an age: write it with its unit, as in 30d or 12h")


def parse_ages(older_than: object, keys_older_than: object) -> tuple[float, float | None]:
    """Read both ages as seconds. Raises `BadInput`."""
    try:
        return parse_age(older_than), None if keys_older_than is None else parse_age(keys_older_than)
    except ValueError as error:
        raise BadInput(str(error)) from None


class Pruned(msgspec.Struct, kw_only=True):
    """What pruning deleted or, in a dry run, would delete."""

    dry_run: bool = False
    runs: int = 0
    child_runs: int = 0
    audit_entries: int = 0
    events: int = 0
    """Those that left the inbox, and those of which only the key and the times are left."""
    spared: dict[str, int] = {}
    """How many runs that are old enough stay, by what needs them."""
