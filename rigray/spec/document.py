"""What an author may say about a topology as a whole, and about its edges."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator

from rigray.spec.events import Events
from rigray.spec.federation import Exports
from rigray.spec.fields import Count, Duration, Flag, Identifier, Number, Positive, Rate, Schema, ServedPath, Spec, Text
from rigray.spec.models import ModelSpec
from rigray.spec.nodes import Options
from rigray.spec.retention import parse_age


def _condition(given: Any) -> Any:
    return str(given).lower() if isinstance(given, bool) else given


def _rising(steps: list[float]) -> list[float]:
    if steps != sorted(set(steps)):
        raise ValueError("each share must be larger than the one before")
    return steps


def _age(given: Any) -> Any:
    seconds = parse_age(given)
    return given if isinstance(given, str) else f"{seconds:f}s"


def _retention(given: Any) -> Any:
    return given if given is None or isinstance(given, dict | Retention) else {"runs": given}


Age = Annotated[str, BeforeValidator(_age)]
Measure = Literal["errors", "runs", "latency", "tokens", "cost", "score"]


class EdgeSpec(Spec):
    """A flow edge."""

    source: Identifier = Field(validation_alias=AliasChoices("from"))
    target: Identifier = Field(validation_alias=AliasChoices("to"))
    condition: Annotated[str, BeforeValidator(_condition)] | None = None
    """A bare expression. The edge is taken when it is true."""
    max_loops: Positive | None = None
    """Lets the edge point backwards, and be taken so many times in a run."""
    key: Identifier | None = None
    """The source's name in a dict of inputs. By default, its id."""


class RolloutSpec(Spec):
    """How a canary is judged."""

    steps: Annotated[list[Annotated[Number, Field(gt=0, lt=1)]], AfterValidator(_rising)] = Field(default_factory=list)
    """The shares that it goes through. With none, it is measured, and a person decides."""
    margins: dict[Measure, Annotated[Number, Field(gt=0)] | None] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _differences_below_one(self) -> Self:
        if any((self.margins.get(name) or 0) >= 1 for name in ("errors", "runs", "score")):
            raise ValueError(
                "the margins of errors, runs and score are differences between shares, so they are below 1"
            )
        return self


class CandidateSpec(Spec):
    """A canary or a shadow of a node."""

    node: dict[str, Any]
    weight: Annotated[Number, Field(le=1)]
    salt: str = ""
    shadow: Flag = False
    rollout: RolloutSpec | None = None
    score: dict[str, Any] | None = None
    """A node that gives each output a score from 0 to 1."""


class Execution(Options):
    """Options for every node that does not set its own."""

    max_pool: Positive | None = None
    """No node's pool may be set, or resized, above this."""


class Budget(Spec):
    """What one run may use, with its spokes and child runs."""

    steps: Count | None = None
    tool_calls: Count | None = None
    tokens: Count | None = None
    cost: Number | None = None
    time: Duration | None = None


class Quota(Spec):
    """What the whole deployment admits."""

    runs: Positive | None = None
    """Runs that are active at once; 10,000 by default."""
    rate: Rate | None = None
    """Runs that may start, such as `600/min`."""


class Retention(Spec):
    """How long the store keeps what has ended."""

    runs: Age
    """Runs and events that ended longer ago are deleted, unless something needs them."""
    keys: Age | None = None
    """After this, an idempotency key no longer keeps its run, and is forgotten. By default, never."""


class Api(Spec):
    """How the topology is published over HTTP."""

    path: ServedPath
    method: Literal["POST", "PUT"] = "POST"
    input: Schema | None = None
    output: Identifier | None = None
    """The node, or the `output` name of a node, whose result is the reply."""


class Settings(Spec):
    """A topology, apart from its nodes and edges."""

    id: Identifier
    name: Text = ""
    version: Text = ""
    description: Text = ""
    execution: Execution = Field(default_factory=Execution)
    budget: Budget | None = None
    quota: Quota | None = None
    retention: Annotated[
        Retention | None, BeforeValidator(_retention, json_schema_input_type=Retention | str | None)
    ] = None
    """An age such as `30d` is short for `{runs: 30d}`. By default, nothing is deleted."""
    models: dict[str, ModelSpec] = Field(default_factory=dict)
    tools: dict[str, dict[str, Any]] = Field(default_factory=dict)
    memory: dict[str, dict[str, Any]] = Field(default_factory=dict)
    api: Api | None = None
    events: Events | None = None
    exports: Exports | None = None
    output: Any = None
    """Templates that give the run's output."""
    environment: dict[str, str] = Field(default_factory=dict)
    """The variables that gave the default model, as they were at deploy. Authors do not write this."""


TYPED_SECTIONS = ("tools", "memory")
"""Sections whose entries have a `type`, whose spec class the registry knows under the section's name."""
