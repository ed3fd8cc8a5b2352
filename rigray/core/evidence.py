"""Compares a canary with the stable version by tests that stay valid however often they are looked at.

Observations of the two sides from the same moment are paired, giving a difference between -1 and 1. A gambler bets
on each difference. If the claim that is bet against is true, the stake's expected growth is nil, so by Ville's
inequality it ever reaches N times its size with a chance of at most 1/N. Each measure has two gamblers: one bets
that the canary is worse by more than a tolerance, the other that it is not worse by as much as the margin.
"""

import math

import msgspec

WORSE_AT = 300.0
"""With six measures, an equal canary is aborted at most 6 times in 300."""
FINE_AT = 200.0
"""A canary that is worse than a margin is promoted at most once in 200."""
SUSPECT_AT = 3.0
PAIRS_PER_STEP = 30
LATENCY_SLACK_S = 0.010
MARGINS = {"errors": 0.05, "runs": 0.05, "latency": 0.5, "tokens": 0.5, "cost": 0.5, "score": 0.05}
"""Errors, failed runs and scores differ by so much; the others by this share of the stable version's typical figure."""

_RATIOS = {"latency": LATENCY_SLACK_S, "tokens": 0.0, "cost": 0.0}
_STAKES = (0.05, 0.15, 0.4, 0.8)
_GROUP = 20


class Gambler(msgspec.Struct):
    """Spreads its money over several fixed stakes, since the best one depends on what it does not know."""

    log_wealth: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(_STAKES))

    def bet(self, gain: float, worst_loss: float) -> None:
        for index, stake in enumerate(_STAKES):
            self.log_wealth[index] += math.log1p(stake * gain / worst_loss)

    def wealth(self) -> float:
        return sum(math.exp(min(log, 50)) for log in self.log_wealth) / len(_STAKES)


class Comparison(msgspec.Struct):
    """The evidence on one measure, on which more is worse."""

    name: str
    margin: float
    pairs: int = 0
    worse: Gambler = msgspec.field(default_factory=Gambler)
    fine: Gambler = msgspec.field(default_factory=Gambler)
    unpaired: tuple[list[float], list[float]] = msgspec.field(default_factory=lambda: ([], []))

    def add(self, is_canary: bool, observed: float) -> None:
        stable, canary = self.unpaired
        side = canary if is_canary else stable
        side.append(float(observed))
        del side[:-_GROUP]
        if not (stable and canary):
            return
        self.pairs += 1
        if self.name in _RATIOS:
            self.worse.bet(self._excess(0.4 * self.margin), 1)
            self.fine.bet(-self._excess(self.margin), 1)
        else:
            difference, tolerance = sum(canary) / len(canary) - sum(stable) / len(stable), 0.2 * self.margin
            self.worse.bet(difference - tolerance, 1 + tolerance)
            self.fine.bet(self.margin - difference, 1 - self.margin)
        self.unpaired = ([], [])

    def _excess(self, share: float) -> float:
        """Return how much more often than not the canary is above the stable version by this share."""
        stable, canary = self.unpaired
        above = sum(ours > theirs * (1 + share) + _RATIOS[self.name] for ours in canary for theirs in stable)
        return 2 * above / (len(stable) * len(canary)) - 1


class Judge(msgspec.Struct):
    comparisons: dict[str, Comparison]
    pairs_at_step: int = 0
    """How many pairs there were when the present share was set."""

    @classmethod
    def with_margins(cls, margins: dict[str, float | None], *, scored: bool) -> Judge:
        """A margin of None leaves its measure out, but for errors."""
        chosen = {**MARGINS, **margins}
        names = [
            name for name in chosen if name == "errors" or (chosen[name] is not None and (scored or name != "score"))
        ]
        return cls({name: Comparison(name, chosen[name] or MARGINS[name]) for name in names})

    def add(self, measure: str, is_canary: bool, observed: float) -> None:
        if comparison := self.comparisons.get(measure):
            comparison.add(is_canary, observed)

    def pairs(self) -> int:
        return min(comparison.pairs for comparison in self.comparisons.values())

    def worse_on(self) -> list[str]:
        return [name for name, comparison in self.comparisons.items() if comparison.worse.wealth() >= WORSE_AT]

    def may_advance(self, *, is_last_step: bool) -> bool:
        """A larger share needs enough pairs and no suspicion. Promotion needs proof on every measure."""
        comparisons = self.comparisons.values()
        if self.pairs() - self.pairs_at_step < PAIRS_PER_STEP:
            return False
        if is_last_step:
            return all(comparison.fine.wealth() >= FINE_AT for comparison in comparisons)
        return all(c.worse.wealth() < SUSPECT_AT or c.fine.wealth() >= FINE_AT for c in comparisons)
