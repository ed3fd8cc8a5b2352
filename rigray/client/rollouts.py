"""A `Rollout`: a handle to a canary or a shadow of one node."""

from typing import Protocol

from rigray.spec.reports import RolloutReport


class Source(Protocol):
    """What a rollout's handle needs from its deployment's."""

    def rollout_report(self, node: str, id: str | None = None, *, wait: float | bool = False) -> RolloutReport: ...


class Rollout:
    """The scheduler does the judging, so a rollout goes on whether or not anyone holds this."""

    def __init__(self, source: Source, node: str, id: str) -> None:
        self.node = node
        self.id = id
        self._source = source

    def report(self) -> RolloutReport:
        """Return both sides' figures so far and, once it has ended, the verdict."""
        return self._source.rollout_report(self.node, self.id)

    def wait(self, timeout: float | None = None) -> str:
        """Wait until it ends, and return "promoted" or "aborted". After a `TimeoutError` it goes on."""
        try:
            return self._source.rollout_report(self.node, self.id, wait=True if timeout is None else timeout).state
        except TimeoutError:
            raise TimeoutError(f"after {timeout:g} s there is no verdict yet.\n{self.report()}") from None

    def _repr_html_(self) -> str | None:
        from rigray.client.display import rollout_html

        return rollout_html(self)

    def __repr__(self) -> str:
        return f"<Rollout of {self.node}>"
