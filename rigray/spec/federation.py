"""What an author may say about a node that starts a child run, and about what a topology offers to others."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rigray.spec.brokers import TYPE_OF_SCHEME
from rigray.spec.fields import Duration, Effect, Flag, Identifier, Schema, Spec, Text
from rigray.spec.nodes import NodeSpec

_FEDERATION_KEYS = ("via", "mode", "deadline", "parallel")


class Link(Spec):
    """The broker through which two deployments talk."""

    type: Literal["redis", "rabbitmq", "kafka"] | None = None
    """By default, what the url's scheme says."""
    url: Text
    topic: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")] | None = None
    """Where requests go. By default, `rigray.NAME`, with the id of the topology that is called."""

    @model_validator(mode="after")
    def _known_scheme(self) -> Self:
        scheme = self.url.partition("://")[0]
        if self.type is None and scheme not in TYPE_OF_SCHEME and "${" not in scheme:  # a credential comes later
            raise ValueError(f"a broker's url begins with {', '.join(f'{name}://' for name in TYPE_OF_SCHEME)}")
        return self


def broker_of(link: dict[str, Any], deployment: str) -> tuple[str, str, str]:
    """Return the type, url and topic of a frozen `Link` whose credentials are filled in."""
    scheme = link["url"].partition("://")[0] if "://" in link["url"] else ""
    return link["type"] or TYPE_OF_SCHEME.get(scheme, scheme), link["url"], link["topic"] or f"rigray.{deployment}"


def _link(given: Any) -> Any:
    return {"url": given} if isinstance(given, str) else given


Via = Annotated[Link, BeforeValidator(_link, json_schema_input_type=str | Link)]


class Exports(Spec):
    """What other deployments may send to this topology, and what they get back."""

    input: Schema | None = None
    output: Schema | None = None
    via: Via | None = None
    """A broker from which requests are served."""


class TopologyNodeSpec(NodeSpec):
    """Starts a child run: of an included topology, or of another deployment."""

    runner = "rigray.nodes.topology:build"

    file: str | None = None
    graph: dict[str, Any] | None = None
    """A topology written in place."""
    deployment: Identifier | None = None
    """Another deployment, with its own store and revisions."""
    via: Via | None = None
    """The broker that reaches it. Without one, it is in the same Ray cluster."""
    mode: Literal["request", "fire_and_forget"] = "request"
    deadline: Annotated[Duration, Field(gt=0)] = 3600.0
    """How long a call may take in all, including the wait for a deployment that is down."""
    parallel: Flag = False
    """Whether calls that share a budget are made at once. Each may then spend all that is left of it."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        included = self.graph is not None or self.file is not None
        if included == (self.deployment is not None):
            raise ValueError("a topology node needs exactly one of file, graph and deployment")
        if included and (extra := [key for key in _FEDERATION_KEYS if key in self.model_fields_set]):
            raise ValueError(f'"{extra[0]}" applies only to a call of another deployment')
        return self

    def default_effect(self, uses: dict[str, dict[str, Any]]) -> Effect:
        return "idempotent" if self.deployment else "none"

    def lends_budget(self) -> bool:
        return self.deployment is not None and self.mode == "request" and not self.parallel
