"""What an author may say about an `agent` node, and the transitions that its machine has by default."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, computed_field, model_validator

from rigray.errors import suggest
from rigray.spec.fields import Count, Effect, Flag, Identifier, Positive, Schema, Spec
from rigray.spec.models import LlmSpec
from rigray.spec.tools import effect_of

MAX_TURNS = 1000

State = Literal["plan", "execute", "verify", "converge", "fail"]
Event = Literal["planned", "tools_used", "tool_failed", "answered", "passed", "rejected"]

TARGETS: dict[Event, tuple[State, ...]] = {
    "planned": ("execute",),
    "tools_used": ("execute", "plan"),
    "tool_failed": ("plan", "execute", "fail"),
    "answered": ("verify", "converge"),
    "passed": ("converge",),
    "rejected": ("execute", "plan", "converge", "fail"),
}
"""Where each event may lead. Only an event that has an answer can end in `converge`."""


class Transition(Spec):
    """Where an event leads."""

    to: State
    max: Count | None = None
    """How often it may be taken in one step."""
    then: State = "fail"
    """Where the event leads after that."""


class Verifier(Spec):
    """A node that judges an answer, in place of the model."""

    node: Identifier


def _transition(given: Any) -> Any:
    return {"to": given} if isinstance(given, str) else given


def _plan(given: Any) -> Any:
    if not isinstance(given, bool | str):
        raise ValueError("write true, or instructions as text")
    return given


def _verify(given: Any) -> Any:
    names_node = isinstance(given, dict) and given.keys() == {"node"} and isinstance(given["node"], str)
    if not (names_node or isinstance(given, bool | str | Verifier)):
        raise ValueError("write true, the criteria as text, or {node: ID}")
    return given


class AgentSpec(LlmSpec):
    """Lets a model use tools and spokes until it has an answer."""

    runner = "rigray.nodes.agent:build"

    tools: list[str] = Field(default_factory=list)
    """The only tools, or groups of them, that the model sees and may call. Its call edges are added."""
    must_call: list[str] = Field(default_factory=list)
    """Tools and spokes that have to have succeeded before an answer counts."""
    handoffs: dict[Identifier, Schema] = Field(default_factory=dict)
    """For a spoke, the schema of what the model hands to it. By default, what its annotations or its tool say."""
    max_turns: Annotated[Positive, Field(le=MAX_TURNS)] = 10
    """How often the model may be asked for its next move."""
    max_repeats: Positive | None = None
    """How often one call may be made with the same arguments. By default 2, but never a `once` call in a row."""
    max_idle_turns: Positive = 3
    """How many turns in a row may bring no new result."""
    parallel: Flag = True
    """Whether the calls of one turn run at once."""
    plan: Annotated[Flag | str, Field(union_mode="left_to_right"), BeforeValidator(_plan)] = False
    """`true`, or instructions for the plan that the model writes first."""
    verify: Annotated[Flag | str | Verifier, Field(union_mode="left_to_right"), BeforeValidator(_verify)] = False
    """`true`, the criteria by which the model judges its answer, or a node that judges it."""
    transitions: dict[Event, Annotated[Transition, BeforeValidator(_transition, str | Transition)]] = Field(
        default_factory=dict
    )
    hooks: dict[State, Identifier] = Field(default_factory=dict)
    """For a state, a node that is called whenever the agent enters it."""

    @model_validator(mode="after")
    def _sound_transitions(self) -> Self:
        for event, transition in self.transitions.items():
            allowed = TARGETS[event]
            for target in (transition.to, *[transition.then] * (transition.then != "fail")):
                if target not in allowed:
                    raise ValueError(f'transitions: "{event}" can lead to {" or ".join(allowed)}, not to "{target}"')
                if target in ("plan", "verify") and not getattr(self, target):
                    raise ValueError(f'transitions: "{event}" leads to "{target}", so set {target}: true')
        for state in ("plan", "verify"):
            if state in self.hooks and not getattr(self, state):
                raise ValueError(f'hooks: the agent never enters "{state}" unless you set {state}: true')
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def machine(self) -> dict[Event, Transition]:
        """The default transitions, with the author's in their place."""
        defaults: dict[Event, Transition] = {
            "planned": Transition(to="execute"),
            "tools_used": Transition(to="execute"),
            "tool_failed": Transition(to="plan" if self.plan else "execute"),
            "answered": Transition(to="verify" if self.verify else "converge"),
            "passed": Transition(to="converge"),
            "rejected": Transition(to="execute", max=1),
        }
        return defaults | self.transitions

    @computed_field  # type: ignore[prop-decorator]
    @property
    def own_spokes(self) -> dict[str, str]:
        """The spokes that the machine calls and the model does not see, each with the key that names it."""
        verifier = {self.verify.node: "verify"} if isinstance(self.verify, Verifier) else {}
        return dict.fromkeys(self.hooks.values(), "hooks") | verifier

    def default_effect(self, uses: dict[str, dict[str, Any]]) -> Effect:
        """That of its tools."""
        return effect_of(uses)

    def uses(self) -> dict[str, list[str] | None]:
        """Its model, its tools and all its spokes."""
        return {**super().uses(), "tools": self.tools, "spokes": None}

    def check_uses(self, uses: dict[str, dict[str, Any]]) -> Iterator[tuple[str, str]]:
        """Find the keys that name a tool or a spoke which the node does not have."""
        tools, spokes, own = uses.get("tools", {}), uses.get("spokes", {}), self.own_spokes
        for name, key in (dict.fromkeys(self.handoffs, "handoffs") | own).items():
            if name not in spokes:
                yield key, f'names "{name}" under {key}, but has no call edge to it.{suggest(name, spokes)}'
        for name in sorted(tools.keys() & spokes.keys()):
            yield "tools", f'has a tool and a spoke that are both named "{name}". Rename one.'
        offered = {*tools, *spokes} - own.keys()
        for name in self.must_call:
            if name not in offered:
                yield (
                    "must_call",
                    f'must call "{name}", which is not among its tools or spokes.{suggest(name, offered)}',
                )
