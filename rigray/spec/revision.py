"""A revision: the frozen, stored form of a topology, with every default and setting resolved."""

from collections.abc import Iterator
from typing import Any

import msgspec

START = "start"
END = "end"


class Frozen(msgspec.Struct, frozen=True, kw_only=True):
    """Defaults are written out, so that a stored revision means the same to every later rigray."""


class Bundle(Frozen, frozen=True, kw_only=True):
    """A copy of a user's code: an importable `target` or a pickle, with the local modules that it needs."""

    target: str
    modules: dict[str, str] = {}
    paths: dict[str, str] = {}
    pickle: bytes | None = None
    python: str | None = None
    lines: dict[str, dict[int, str]] = {}
    """For tracebacks, the source of the pickled functions, by file and line."""


class Version(Frozen, frozen=True, kw_only=True):
    """One implementation of a node: all that its actor needs, and how its steps are tried."""

    id: str = ""
    node: str
    type: str
    runner: str
    config: dict[str, Any] = {}
    uses: dict[str, dict[str, Any]] = {}
    """The models, tools and memories that it may reach, by section and name."""
    code: tuple[str, ...] = ()
    """Digests of the bundles that it runs."""
    reads: tuple[str, ...] = ("value",)
    """What its steps are sent."""
    effect: str = "none"
    timeout_s: float = 300.0
    retries: int | None = None
    retry_delay_s: float = 1.0
    backoff: float = 2.0
    on_error: str = "fail"
    fallback_node: str | None = None
    fallback_value: Any = None
    compensate: str | None = None
    input: Any = None
    for_each: str | bool = False
    batch_size: int | None = None
    lock: str | None = None
    resources: dict[str, float] = {}
    runtime_env: dict[str, Any] = {}
    child: Graph | None = None
    lends_budget: bool = False
    """Whether its steps hand on all that is left of their run's budget, and so take turns."""


class Limits(Frozen, frozen=True, kw_only=True):
    """A node's bounds, shared by all its versions. They apply as soon as a revision is committed."""

    pool: int | None = None
    max_pool: int | None = None
    queue: int = 10_000
    overflow: str = "queue"
    queue_timeout_s: float | None = None
    rate: tuple[int, float] | None = None
    min_replicas: int = 1
    max_replicas: int = 1
    shrink_after_s: float = 30.0


class Candidate(Frozen, frozen=True, kw_only=True):
    """A second version of a node: a canary that takes a share of runs, or a shadow that gets copies."""

    version: str
    weight: float
    salt: str
    shadow: bool = False
    rollout: dict[str, Any] | None = None
    scorer: str | None = None
    """The version that runs the user's score function."""


class Node(Frozen, frozen=True, kw_only=True):
    id: str
    version: str
    limits: Limits = Limits()
    candidate: Candidate | None = None
    join_any: bool = False
    calls: tuple[str, ...] = ()
    routes: tuple[str, ...] = ()


class Edge(Frozen, frozen=True, kw_only=True):
    source: str
    target: str
    key: str
    """The name of the source's output in a dict of inputs."""
    condition: str | None = None
    max_loops: int | None = None


class Loop(Frozen, frozen=True, kw_only=True):
    """Nodes that run in passes. `resets` gives, for each back edge's target, the nodes that run again."""

    body: tuple[str, ...]
    back_edges: tuple[tuple[str, str], ...]
    resets: dict[str, tuple[str, ...]]


class Graph(Frozen, frozen=True, kw_only=True):
    """Nodes and edges, with the edges from `start` and to `end` written out. Inner loops come first."""

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    loops: tuple[Loop, ...] = ()
    output: Any = None


class Revision(Frozen, frozen=True, kw_only=True):
    """One state of a deployed topology."""

    name: str
    graph: Graph
    versions: dict[str, Version]
    document: dict[str, Any] = {}
    """The topology as its author would write it, from which a `TopologyGraph` is rebuilt."""
    settings: dict[str, Any] = {}
    """What applies to the whole deployment, such as `api`, `budget` and `max_runs`."""
    rates: dict[str, tuple[int, float]] = {}
    """Rate limits of models and tools, by the name that `ctx.permit` is given."""
    secrets: tuple[str, ...] = ()

    def all_nodes(self) -> Iterator[Node]:
        """Yield every node, those of included topologies too."""
        yield from self.graph.nodes
        for version in self.versions.values():
            if version.child:
                yield from version.child.nodes


class Change(Frozen, frozen=True, kw_only=True):
    """How a revision came to be."""

    number: int = 0
    kind: str
    summary: str = ""
    author: str = ""
    process: str = ""
    reason: str = ""
    time: float = 0.0
    restores: int | None = None
    withdrawn: dict[str, str] = {}
    """Versions that earlier runs may no longer start, each with its replacement."""


class Package(Frozen, frozen=True, kw_only=True):
    """A revision on its way to a scheduler, with the code and credentials that travel beside it."""

    revision: Revision
    bundles: dict[str, Bundle] = {}
    secrets: dict[str, str] = {}
