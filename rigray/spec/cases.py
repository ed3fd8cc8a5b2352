"""A case: one recorded run, as a line of a case file holds it. This is a stored format."""

from typing import Any

import msgspec

from rigray.errors import Failure
from rigray.spec.messages import ASK, CHILD, SPOKE
from rigray.spec.revision import Version
from rigray.spec.values import digest

FORMAT = 1
MEMORY = "memory"
DELEGATED = (SPOKE, CHILD)
"""Kinds of call whose work is done by other steps."""


class CaseCall(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A call that a step made, and how it ended."""

    kind: str
    target: str
    key: str = ""
    """Names its arguments. It is empty if that would tell something about a masked value."""
    fingerprint: str = ""
    """Of the model, tool or memory that answered."""
    effect: bool = False
    input: Any = None
    output: Any = None
    error: Failure | None = None
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0


class CaseStep(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A step of the run, or of one of its child runs."""

    step: str
    """Its place, such as `draft@1`, `score[3]`, `planner/search` or `checks/lint`."""
    node: str
    fingerprint: str
    seen: str
    """Names all that the step was sent."""
    effect: bool = False
    reused: bool = False
    """Whether a fork took its result from another run, so that its calls are not here."""
    input: Any = None
    output: Any = None
    error: Failure | None = None
    route: str | None = None
    calls: list[CaseCall] = []
    emitted: list[Any] = []
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    """The time of its own calls or, if it made none, its own. Waiting for people and other steps is left out."""


class Case(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A run's input, its outcome, and its steps in the order in which they ended."""

    format: int
    id: str
    topology: str
    revision: int = 0
    input: Any
    output: Any = None
    error: Failure | None = None
    entry: str | None = None
    history: Any = None
    budget: dict[str, float] | None = None
    default_model: str | None = None
    masked: bool = False
    """Whether placeholders stand in it for sensitive values."""
    steps: list[CaseStep]


def has_effects(version: Version) -> bool:
    """Say whether a node's own code must not run in a replay."""
    return version.effect != "none" or (version.type == "topology" and version.child is None)


def call_key(kind: str, arguments: Any) -> str:
    """Name a call's arguments, as a step's record of its calls does. A question is the same whatever its deadline."""
    if kind == ASK:
        schema = {key: part for key, part in (arguments["schema"] or {}).items() if key != "$comment"}
        arguments = [arguments["prompt"], schema]
    return digest(arguments, 12)


def seen_key(sent: dict[str, Any]) -> str:
    """Name what a step is sent: its `value` and whatever else its templates read."""
    return digest(sent, 12)


def same_data(one: Any, other: Any) -> bool:
    """Compare JSON data. Unlike with `==`, true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_data(part, other[key]) for key, part in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_data, one, other, strict=True))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
