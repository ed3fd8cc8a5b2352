"""What a deployment reports about itself, as data."""

import msgspec


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """The base of all reports."""


class Applied(Report, frozen=True, kw_only=True):
    """What an edit did or, in a dry run, would do."""

    revision: int
    """The deployment's revision afterwards."""
    changed: bool
    diff: str
    started: list[str]
    """The nodes that get new actors."""
    stopped: list[str]
    """The nodes whose old actors go, once their runs have finished."""
    resumed: int = 0
    """After a deploy, how many unfinished runs the store held."""


class ActorStatus(Report, frozen=True, kw_only=True):
    """One process of a version, and the steps that it holds now."""

    pid: int
    host: str
    steps: int


class VersionStatus(Report, frozen=True, kw_only=True):
    """One version of a node. Its counts are of attempts, since the scheduler started."""

    version: str
    role: str
    """`stable`, `canary`, `shadow`, `score`, or `old` for one that an edit has replaced."""
    weight: float
    actors: list[ActorStatus]
    running: int
    steps: int
    errors: int
    rate: float
    p50_s: float | None
    p99_s: float | None
    tokens: int
    cost: float
    problem: str | None = None


class NodeStatus(Report, frozen=True, kw_only=True):
    """A node's load, over all its versions."""

    pool: int
    running: int
    queued: int
    versions: list[VersionStatus]


class Status(Report, frozen=True, kw_only=True):
    """A deployment's load. `pid` and `host` are its scheduler's."""

    name: str
    revision: int
    store: str | None
    pid: int
    host: str
    active_runs: int
    held_runs: int
    nodes: dict[str, NodeStatus]


class SideReport(Report, frozen=True, kw_only=True):
    """What one side of a rollout did in its steps' first tries. Tokens, cost and score are means."""

    steps: int
    errors: int
    p50_s: float | None
    p99_s: float | None
    tokens: float
    cost: float
    score: float | None
    last_error: str | None

    def __str__(self) -> str:
        parts = [f"{self.steps} steps", f"{self.errors / max(self.steps, 1):.1%} errors"]
        if self.p50_s is not None and self.p99_s is not None:
            parts.append(f"p50 {self.p50_s * 1000:,.1f} ms, p99 {self.p99_s * 1000:,.1f} ms")
        if self.tokens or self.cost:
            parts.append(f"{self.tokens:,.0f} tokens and cost {self.cost:.3g} a step")
        if self.score is not None:
            parts.append(f"score {self.score:.2f}")
        return ", ".join(parts)


class RolloutReport(Report, frozen=True, kw_only=True):
    """A canary or a shadow, beside the stable version over the same period."""

    id: str
    node: str
    kind: str
    """`canary` or `shadow`."""
    state: str
    """`running`, `promoted` or `aborted`."""
    weight: float
    steps: list[float]
    stable: SideReport
    candidate: SideReport
    verdict: str
    agreement: float | None
    """For a shadow, the share of its steps that gave the stable version's output."""
    differences: list[dict[str, str]]
    """For a shadow, the first few steps that did not."""
    dropped: int
    """For a shadow, the copies that it had no room for."""

    def __str__(self) -> str:
        lines = [f"{self.kind} of {self.node} at {self.weight:.0%}: {self.state}"]
        lines += [f"  stable: {self.stable}", f"  {self.kind}: {self.candidate}"]
        if self.agreement is not None:
            lines.append(f"  agreement: {self.agreement:.1%}, with {self.dropped} copies dropped")
        if self.candidate.last_error:
            lines.append(f"  last error: {self.candidate.last_error}")
        return "\n".join(lines + [f"  verdict: {self.verdict}"] * bool(self.verdict))


class HistoryEntry(Report, frozen=True, kw_only=True):
    """One revision: who made it, when and why, and how it differs from the one before."""

    revision: int
    kind: str
    """`deploy`, `apply`, `edit`, `rollback` or `rollout`."""
    summary: str
    author: str
    reason: str
    time: float
    diff: str


class Moved(Report, frozen=True, kw_only=True):
    """Which paused runs now follow the current revision, and why the others do not."""

    moved: list[str]
    refused: dict[str, str]
