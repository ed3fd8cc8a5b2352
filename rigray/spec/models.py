"""What an author may say about models, and about the nodes that call them."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, computed_field, model_validator

from rigray.errors import suggest
from rigray.spec.fields import Duration, Flag, Identifier, Number, Positive, Rate, Schema, ServiceSpec, Spec, Text
from rigray.spec.nodes import NodeSpec
from rigray.spec.routes import read_comparison

DEFAULT_MODEL = "default"
_OWN_PARAMETERS = {"model", "messages", "stream", "tools", "response_format", "n"}


def _address(url: str) -> str:
    if "${" in url:  # a variable that is filled in later
        return url
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write an address that begins with http:// or https://, such as http://localhost:8000/v1")
    return url


def _parameters(given: dict[str, Any]) -> dict[str, Any]:
    if taken := sorted(_OWN_PARAMETERS & given.keys()):
        raise ValueError(f'"{taken[0]}" is set by rigray, and cannot be among the params')
    return given


def _switch(given: Any) -> Any:
    """Read `true` as a section with its defaults, and `false` as none."""
    return {} if given in (True, "true") else None if given in (False, "false") else given


def _prompt(source: str) -> str:
    """With Python's braces in place of a template's, the prompt would be sent without the input."""
    if "{{" not in source and (found := re.search(r"\{((?:input|value|item|nodes)(?:\.[\w.]+)?)\}", source)):
        raise ValueError(f"{found[0]} is not filled in. Write {{{{ {found[1]} }}}}")
    return source


Prompt = Annotated[Text, AfterValidator(_prompt)]
Address = Annotated[str, AfterValidator(_address)]
Parameters = Annotated[dict[str, Any], AfterValidator(_parameters)]


class Price(Spec):
    """What a million tokens cost."""

    input: Number
    output: Number = 0.0


class CircuitBreaker(Spec):
    """When to stop calling something that keeps failing."""

    failures: Positive = 5
    """So many failures in a row open the circuit."""
    cooldown: Duration = 30.0
    """How long it stays open before one call may try again."""


OptionalBreaker = Annotated[CircuitBreaker | None, BeforeValidator(_switch, bool | CircuitBreaker | None)]


class ModelSpec(ServiceSpec):
    """A model at an OpenAI-compatible endpoint."""

    model: Annotated[Text, Field(min_length=1)]
    base_url: Address | None = None
    """By default, `OPENAI_BASE_URL` as it is at deploy."""
    api_key: Text | None = None
    """By default `OPENAI_API_KEY`, unless the model has a `base_url` of its own."""
    headers: dict[str, Text] = Field(default_factory=dict)
    proxy: Address | None = None
    params: Parameters = Field(default_factory=dict)
    """More fields for each request, such as `top_p` or `reasoning_effort`."""
    context_window: Annotated[Positive, Field(ge=256)] | None = None
    """The tokens that a request and its reply may take together."""
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    """How long one request may take. By default the node's timeout, or half of it if there is a fallback."""
    price: Price | None = None
    rate_limit: Rate | None = None
    """Requests, such as `500/min`, over the whole deployment."""
    token_rate_limit: Rate | None = None
    """Tokens, such as `30000/min`, over the whole deployment."""
    fallback: Text | None = None
    """The model that is asked when this one is out of reach."""
    circuit_breaker: OptionalBreaker = None
    """On by default for a model that has a fallback."""

    @model_validator(mode="before")
    @classmethod
    def _break_towards_fallback(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("fallback") and "circuitBreaker" not in given:
            return {"circuit_breaker": True, **given}
        return given

    def needs(self) -> dict[str, list[str]]:
        return {"models": [self.fallback]} if self.fallback else {}

    def rates(self, name: str) -> dict[str, str]:
        rates = {f"model:{name}": self.rate_limit, f"tokens:{name}": self.token_rate_limit}
        return {permit: rate for permit, rate in rates.items() if rate}


class HistorySpec(Spec):
    """How much of a session's earlier turns a model sees."""

    max_tokens: Positive = 4000
    summary: Flag = False
    """Whether the turns that do not fit are given as a rolling summary."""


class ChatSpec(Spec):
    """The keys that an `llm` node and `ctx.llm` have in common."""

    model: Text = DEFAULT_MODEL
    system: Text | None = None
    temperature: Number | None = None
    max_tokens: Positive | None = None
    """The longest reply. One that is cut off there is an error."""
    params: Parameters = Field(default_factory=dict)
    """More fields for the request, such as `seed` or `stop`."""
    response_schema: Schema | None = None
    stream: Flag = False
    """Whether tokens go to `run.stream()` as they come."""
    context_strategy: Literal["truncate", "map_reduce", "refine"] | None = None
    """What is done with a prompt that is over its token budget. By default, it is sent whole."""
    context_tokens: Annotated[Positive, Field(ge=100)] | None = None
    """That budget. By default, the model's `context_window` less room for the reply, or else 8000."""


class LlmSpec(NodeSpec, ChatSpec):
    """Asks a model, and gives its text or data that fits `response_schema`."""

    runner = "rigray.nodes.llm:build"
    template_keys = ("system", "prompt", "images")
    takes_value = False
    only_reads = True

    prompt: Prompt = "{{ value }}"
    images: str | list[str] = Field(default_factory=list)
    """Templates that give the images for the prompt, each as an http, https or data URL."""
    history: Annotated[HistorySpec | None, BeforeValidator(_switch, bool | HistorySpec | None)] = Field(
        default_factory=HistorySpec
    )
    """Whether a session's earlier turns go before the prompt. Off in a spoke, an included topology or a `for_each`."""

    @model_validator(mode="before")
    @classmethod
    def _calls_no_tools(cls, given: Any) -> Any:
        if isinstance(given, dict) and "tools" in given and "tools" not in cls.model_fields:
            raise ValueError("an llm node calls no tools. Write type: agent")
        return given

    def placed(self, *, is_inner: bool, conditions: list[str]) -> Self:
        """A step that works on a part of the task is not shown the conversation, unless its author asks for that."""
        is_aside = (is_inner or self.for_each) and "history" not in self.model_fields_set
        return self.model_copy(update={"history": None}) if is_aside else self

    def uses(self) -> dict[str, list[str] | None]:
        return {"models": [self.model]}

    def also_reads(self) -> list[str]:
        return ["history"] if self.history else []

    def output_json_schema(self) -> dict[str, Any] | None:
        return {"type": "string"} if self.response_schema is None else self.response_schema


class RouterSpec(NodeSpec):
    """Sends its input down one of its routes."""

    runner = "rigray.nodes.router:build"
    template_keys = ("prompt",)
    only_reads = True

    routes: Annotated[dict[Text, Identifier], Field(min_length=1)]
    """For each label, a node. A label such as `>= 10` compares numbers, and the first that holds is taken."""
    default: Identifier | None = None
    """The node for an input that has no route. Without one, such an input fails."""
    input_field: Annotated[Text, Field(min_length=1)] | None = None
    """The field that decides, such as `customer.tier`. By default, the whole input."""
    prompt: Prompt | None = None
    """Has a model choose the label."""
    model: Text = DEFAULT_MODEL
    examples: dict[Text, Annotated[list[Text], Field(min_length=1)]] = Field(default_factory=dict)
    """For each label, texts. The label with the example most like the input is taken."""
    embedding: Text | None = None
    """The entry under `models` that compares with the examples by meaning. Without one, wording is compared."""
    min_similarity: Annotated[Number, Field(le=1)] = 0.25
    """An input that is less like every example has no route."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def labels(self) -> list[str]:
        """The labels as a list, so that another order makes another version."""
        return list(self.routes)

    @model_validator(mode="after")
    def _one_way_to_choose(self) -> Self:
        if self.prompt is not None and self.examples:
            raise ValueError("a router has a prompt or examples, not both")
        if self.prompt is None and self.model != DEFAULT_MODEL:
            raise ValueError("model goes with a prompt. For examples, name the model as embedding")
        if self.embedding and not self.examples:
            raise ValueError("embedding goes with examples")
        for label in self.examples:
            if label not in self.routes:
                raise ValueError(f'examples has "{label}", which is not among the routes.{suggest(label, self.routes)}')
        for label in self.routes:
            if self.examples and label not in self.examples:
                raise ValueError(f'the route "{label}" has no examples, so it would never be taken')
            if self.prompt is None and not self.examples:
                read_comparison(label)
        return self

    def uses(self) -> dict[str, list[str] | None]:
        model = self.model if self.prompt is not None else self.embedding
        return {"models": [model]} if model else {}

    def route_targets(self) -> list[str]:
        return list(dict.fromkeys([*self.routes.values(), *filter(None, [self.default])]))
