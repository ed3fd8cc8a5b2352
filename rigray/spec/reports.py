"""What a deployment reports about itself, as data."""

from __future__ import annotations

import msgspec


class Report(msgspec.Struct, frozen=True, kw_only=True):
    pass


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
    pid: int
    host: str
    steps: int


class VersionStatus(Report, frozen=True, kw_only=True):
    """One version of a node. Its counts are of attempts, since the scheduler started."""

    version: str
    role: str
    """`stable`, `canary`, `shadow`, or `old` for one that an edit has replaced."""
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
    pool: int
    running: int
    queued: int
    versions: list[VersionStatus]


class Status(Report, frozen=True, kw_only=True):
    name: str
    revision: int
    store: str | None
    pid: int
    host: str
    active_runs: int
    held_runs: int
    nodes: dict[str, NodeStatus]
