"""A run's budget, which its spokes and child runs share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rigray.core.records import Spent
from rigray.errors import Failure

if TYPE_CHECKING:
    from rigray.core.state import Run


def over_budget(name: str, limit: float) -> Failure:
    amount = f"{limit:g} s" if name == "time" else f"{limit:g}"
    return Failure("budget_exceeded", f"the run went over its {name} budget of {amount}", final=True)


def tighter(own: dict[str, Any] | None, given: dict[str, float]) -> dict[str, float]:
    limits = {name: limit for name, limit in (own or {}).items() if limit is not None}
    return limits | {name: min(limit, limits.get(name, limit)) for name, limit in given.items()}


class Account:
    def __init__(self, root: Run, limits: dict[str, Any]) -> None:
        self.root = root
        self.limits = limits
        self.deadline = root.header.created + limits["time"] if limits.get("time") is not None else None
        self.spent: dict[str, float] = dict.fromkeys(Spent.__struct_fields__, 0)

    def add(self, record: Spent) -> None:
        for name in self.spent:
            self.spent[name] += getattr(record, name)

    def left(self, now: float) -> dict[str, float]:
        """Return what remains of each limit that is set."""
        spent = {**self.spent, "time": now - self.root.header.created}
        return {name: max(limit - spent[name], 0) for name, limit in self.limits.items() if limit is not None}

    def charge(self, record: Spent) -> Failure | None:
        """Record spending on the root run, and say which budget it has broken, if any."""
        self.add(record)
        self.root.log.append(record)
        for name, spent in self.spent.items():
            if (limit := self.limits.get(name)) is not None and spent > limit:
                return over_budget(name, limit)
        return None
