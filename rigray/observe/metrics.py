"""The metrics that a deployment has, and their text for Prometheus."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec

from rigray.core.statistics import BOUNDS_S, Tally

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
METRICS = {
    "revision": ("gauge", "The current revision."),
    "runs": ("counter", "Runs that have ended, by status."),
    "run_duration_seconds": ("histogram", "From a run's acceptance to its end."),
    "runs_active": ("gauge", "Runs in memory, child runs included."),
    "runs_held": ("gauge", "Submissions that wait for room."),
    "questions_pending": ("gauge", "Questions that wait for a person."),
    "steps": ("counter", "Attempts that have ended."),
    "step_errors": ("counter", "Attempts that have failed."),
    "step_duration_seconds": ("histogram", "How long attempts ran."),
    "queue_wait_seconds": ("summary", "How long attempts waited for a slot."),
    "queue_depth": ("gauge", "Steps that wait for a slot."),
    "pool_size": ("gauge", "Slots in a node's pool."),
    "pool_used": ("gauge", "Slots that are taken."),
    "actors": ("gauge", "Actors that serve a version."),
    "version_weight": ("gauge", "The share of runs that a version takes."),
    "calls": ("counter", "Calls to models, tools, memories and deployments, by outcome."),
    "call_duration_seconds": ("histogram", "How long those calls took."),
    "refusals": ("counter", "Calls that were refused."),
    "tokens": ("counter", "Tokens used."),
    "cost": ("counter", "What the tokens cost, in the currency of the models' prices."),
    "dead_letters": ("gauge", "Dead letters that wait for an operator."),
    "alerts": ("counter", "Causes for an alert, by kind."),
}
"""The type and the description of each, by its name after `rigray_`."""
_COARSER = 4
"""Of a tally's bounds, every fourth is shown: each is then twice the last."""


class Sample(msgspec.Struct, array_like=True):
    """One line of the text. `suffix` is such as `_bucket`; a counter needs none."""

    metric: str
    labels: dict[str, str]
    value: float
    suffix: str = ""


def histogram(metric: str, labels: dict[str, str], tally: Tally) -> Iterator[Sample]:
    """Yield the samples of a tally's durations."""
    seen = 0
    for index, bound in enumerate(BOUNDS_S):
        seen += tally.buckets[index]
        if index % _COARSER == 0:
            yield Sample(metric, {**labels, "le": f"{bound:.8g}"}, seen, "_bucket")
    yield Sample(metric, {**labels, "le": "+Inf"}, tally.steps, "_bucket")
    yield Sample(metric, labels, tally.steps, "_count")
    yield Sample(metric, labels, tally.elapsed_s, "_sum")


class Exposition:
    """One scrape of a deployment."""

    def __init__(self, deployment: str, samples: Iterable[Sample]) -> None:
        self._deployment = deployment
        self._samples = samples

    def collect(self) -> Iterable[Metric]:
        """Group the samples, as a collector of `prometheus_client` does."""
        from prometheus_client import Metric

        families = {name: Metric(f"rigray_{name}", text, type) for name, (type, text) in METRICS.items()}
        for sample in self._samples:
            family = families[sample.metric]
            suffix = "_total" if family.type == "counter" else sample.suffix
            family.add_sample(family.name + suffix, {"deployment": self._deployment, **sample.labels}, sample.value)
        return families.values()

    def text(self) -> bytes:
        """Write it in Prometheus's text format."""
        from prometheus_client import generate_latest

        return generate_latest(self)
