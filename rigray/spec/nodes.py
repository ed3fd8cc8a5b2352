"""What an author may say about a node: the options that all nodes have, and each built-in type's own keys."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rigray.spec.fields import Count, Duration, Effect, Flag, Identifier, Number, Positive, Rate, Spec, Text

MAX_REPLICAS = 1000


class Replicas(Spec):
    """A number of actors that follows the backlog."""

    min: Positive = 1
    max: Annotated[Positive, Field(le=MAX_REPLICAS)]
    shrink_after: Duration = 30.0
    """How long the load stays low before actors are stopped."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self


class Fallback(Spec):
    """What stands in for a step that has failed: a fixed value, or another node given the same input."""

    value: Any = None
    node: Identifier | None = None


def _fixed_replicas(given: Any) -> Any:
    return given if isinstance(given, dict | Replicas) else {"min": given, "max": given}


def _fallback(given: Any) -> Any:
    if isinstance(given, Fallback) or (isinstance(given, dict) and given.keys() in ({"value"}, {"node"})):
        return given
    raise ValueError("write {value: …} for a fixed value, or {node: ID} for another node")


class Options(Spec):
    """Options that a node sets for itself, or that `execution` sets for all."""

    pool: Positive | None = None
    """Steps that run at once, over all replicas and versions. By default, 8 for each replica."""
    queue: Count = 10_000
    """When so many steps wait, new runs are held back or rejected."""
    overflow: Literal["queue", "reject"] = "queue"
    queue_timeout: Duration | None = None
    rate_limit: Rate | None = None
    replicas: Annotated[Replicas, BeforeValidator(_fixed_replicas, json_schema_input_type=int | Replicas)] | None = None
    resources: dict[str, Number] = Field(default_factory=dict)
    """What each actor reserves: `cpu`, `gpu`, `memory` or a custom Ray resource."""
    runtime_env: dict[str, Any] = Field(default_factory=dict)
    timeout: Annotated[Duration, Field(gt=0)] = 300.0
    """An attempt's running time."""
    retries: Count | None = None
    """By default none, but 2 for a transient model error."""
    retry_delay: Duration = 1.0
    backoff: Annotated[Number, Field(ge=1, le=1000)] = 2.0
    on_error: Literal["fail", "continue", "fallback"] = "fail"
    fallback: Annotated[Fallback, BeforeValidator(_fallback)] | None = None
    effect: Effect | None = None


class NodeSpec(Options):
    """The base of every node type's spec. A plugin subclasses it, and names the class that does the work."""

    runner: ClassVar[str]
    """`module:Class`. The class is built once in the node's actor from a `NodeSetup`, and called for each step."""
    template_keys: ClassVar[tuple[str, ...]] = ()
    """Keys whose strings are templates, which the runner renders."""
    variable_keys: ClassVar[tuple[str, ...]] = ()
    """Template keys in which `${NAME}` works too, such as a URL."""
    takes_value: ClassVar[bool] = True
    """Whether the runner needs the step's input even when no template reads it."""
    default_pool: ClassVar[int | None] = None
    """For a type whose steps cost next to nothing, the pool that it has in place of the usual one."""
    only_reads: ClassVar[bool] = False
    """Whether its steps change nothing outside, so that a shadow or a replay may run them."""

    id: Identifier
    type: str
    description: Text = ""
    input: Any = None
    """Templates that replace the step's input."""
    output: Identifier | None = None
    """A name for the result, which `api.output` can use."""
    join: Literal["all", "any"] = "all"
    for_each: Annotated[Flag | str, Field(union_mode="left_to_right")] = False
    """`true` for one step per item of the input, or a template that gives the list."""
    compensate: Identifier | None = None
    """The node that undoes a finished step, given its `input` and `output`, when an event's retries run out."""
    lock: Text | None = None
    """Steps with the same lock, which may be a template, run one at a time."""

    def default_effect(self, uses: dict[str, dict[str, Any]]) -> Effect:
        """Give the `effect` of a node that sets none."""
        return "none" if self.only_reads else "idempotent"

    def lends_budget(self) -> bool:
        """Say whether a step hands all that is left of its run's budget to someone else. Such steps take turns."""
        return False

    def uses(self) -> dict[str, list[str] | None]:
        """Name the `models`, `tools`, `memory` and `spokes` that the node may reach. None means all of a section."""
        return {}

    def check_uses(self, uses: dict[str, dict[str, Any]]) -> Iterator[tuple[str, str]]:
        """Yield the key and the description of each mistake that shows once its `uses` are known."""
        return iter(())

    def placed(self, *, is_inner: bool, conditions: list[str]) -> Self:
        """Settle the defaults that depend on the node's place in the graph.

        An inner node is a spoke, or part of an included topology. `conditions` are those on its outgoing edges.
        """
        return self

    def route_targets(self) -> list[str]:
        """Name the nodes among which the runner chooses with `ctx.route`. Edges to them are implied."""
        return []

    def templates(self) -> Iterator[tuple[str, Any]]:
        """Yield each key that the runner renders, with its source."""
        for key in self.template_keys:
            yield key, getattr(self, key)

    def also_reads(self) -> list[str]:
        """Name what the runner needs in its scope besides what its templates read, such as `history`."""
        return []

    def input_json_schema(self) -> dict[str, Any] | None:
        """Describe what the node takes, if that is known. Edges are checked against it, and agents are shown it."""
        return None

    def output_json_schema(self) -> dict[str, Any] | None:
        """Describe what the node gives, if that is known."""
        return None


class Code(Spec):
    """What is known about a user's callable once it has been captured. Authors do not write this."""

    digest: str
    takes_context: bool = False
    parameters: list[str] = Field(default_factory=list)
    optional: list[str] = Field(default_factory=list)
    accepts: dict[str, Any] | None = None
    returns: dict[str, Any] | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    doc: str = ""


class FunctionSpec(NodeSpec):
    """Runs a Python function, or an instance of a class with `__call__`."""

    runner = "rigray.nodes.function:build"

    call: str
    """`module:name`. Modules beside the topology file are found."""
    code: Code | None = None
    args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for a class's constructor, or fixed ones for a function."""
    batch_size: Positive | None = None
    """Hands the function a list of up to so many inputs; it returns a list of as many outputs."""
    tools: list[str] = Field(default_factory=list)

    def uses(self) -> dict[str, list[str] | None]:
        takes_context = self.code is None or self.code.takes_context
        if takes_context:
            return {"models": None, "memory": None, "tools": self.tools}
        return {"tools": self.tools} if self.tools else {}  # which it cannot call, but their marks hold

    def input_json_schema(self) -> dict[str, Any] | None:
        return self._single(self.code.accepts) if self.code and not self.args else None

    def output_json_schema(self) -> dict[str, Any] | None:
        return self._single(self.code.returns) if self.code else None

    def _single(self, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is None or self.batch_size is None:
            return schema
        return {**schema["items"], "$defs": schema.get("$defs", {})} if schema.get("items") else None


class TemplateSpec(NodeSpec):
    """Renders text."""

    runner = "rigray.nodes.template:TemplateNode"
    template_keys = ("template",)
    takes_value = False
    only_reads = True

    template: Text

    def output_json_schema(self) -> dict[str, Any] | None:
        return {"type": "string"}


class AggregatorSpec(NodeSpec):
    """Combines the branches of a join, or the items of a list."""

    runner = "rigray.nodes.aggregator:AggregatorNode"
    only_reads = True

    strategy: Literal["list", "merge", "concat", "first", "vote"] = "list"
    separator: Text = "\n"
    """What `concat` puts between texts."""
