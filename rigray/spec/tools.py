"""What an author may say about tools, and about the `tool` and `http` nodes."""

import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self, overload

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, computed_field, model_validator

from rigray.errors import suggest
from rigray.spec.callables import node
from rigray.spec.expressions import Template, condition
from rigray.spec.fields import (
    Count,
    Duration,
    Effect,
    Flag,
    Identifier,
    Number,
    Positive,
    Rate,
    Schema,
    ServiceSpec,
    Spec,
    Text,
)
from rigray.spec.messages import TOOL
from rigray.spec.models import OptionalBreaker
from rigray.spec.nodes import Code, NodeSpec
from rigray.spec.schemas import SchemaCheck
from rigray.spec.secrets import references
from rigray.spec.tool_schemas import MAX_RESULT_CHARS, closed, field_names
from rigray.spec.urls import UrlTemplate
from rigray.spec.values import MAX_VALUE_BYTES

_UNCLEAR_CODES = re.compile(r"5\d\d|5xx|tool_timeout|tool_disconnected|tool_bad_result")


@overload
def tool[T: Callable[..., Any]](target: T, /) -> T: ...
@overload
def tool[T: Callable[..., Any]](**contract: Any) -> Callable[[T], T]: ...
def tool(target: Any = None, /, **contract: Any) -> Any:
    """Give a function the parts of a tool's contract that its annotations and docstring do not, such as `effect`.

    The function stays an ordinary one. What the topology's `tools` section sets comes first.
    """
    return node(target, **contract)


def _reading(*names: str) -> AfterValidator:
    """Check a bare expression that may read only these names."""

    def check(source: Any) -> Any:
        if isinstance(source, str) and (unknown := sorted(condition(source).reads - set(names))):
            raise ValueError(f'it reads "{unknown[0]}", and can read only {" and ".join(names)}')
        return source

    return AfterValidator(check)


def _url(source: str) -> str:
    UrlTemplate(source)
    return source


def _header_names(headers: dict[str, Any]) -> dict[str, Any]:
    for name in headers:
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
            raise ValueError(f"{name!r} cannot be a header's name")
    return headers


Timeout = Annotated[Duration, Field(gt=0)]
Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"],
    BeforeValidator(lambda given: given.upper() if isinstance(given, str) else given),
]


class Example(Spec):
    """A call that a model is shown. It has to fit the tool's schemas."""

    input: dict[str, Any]
    output: Any = None
    description: Text = ""


class ErrorCodes(Spec):
    """What follows each error code: an HTTP status such as `404` or `4xx`, an exception's name, or a tool's own."""

    retry: list[Text] = Field(default_factory=list)
    """The call is made again. For a `once` tool, this says that such an error means that nothing was done."""
    replan: list[Text] = Field(default_factory=list)
    """The call is not made again, and an agent may try something else."""
    stop: list[Text] = Field(default_factory=list)
    """The step fails."""

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        codes = [*self.retry, *self.replan, *self.stop]
        if repeated := [code for code in codes if codes.count(code) > 1]:
            raise ValueError(f'the code "{repeated[0]}" is listed twice')
        return self


class ToolSpec(ServiceSpec):
    """A tool's contract, and the base of every tool type's spec. A plugin names the class that makes the call."""

    adapter: ClassVar[str]
    """`module:Class`, a subclass of `rigray.tools.adapter.Adapter`."""
    describes_itself: ClassVar[bool] = False
    """Whether its adapter's `describe` has to be asked for the whole contract."""

    type: str
    description: Text = ""
    version: Text = ""
    groups: list[Identifier] = Field(default_factory=list)
    """Names by which a node's `tools` can permit it, along with the other tools of that group."""
    input_schema: Schema | None = None
    """Arguments that it does not name are refused, unless it has `additionalProperties`."""
    output_schema: Schema | None = None
    examples: list[Example] = Field(default_factory=list)
    success: Annotated[str, _reading("output", "input")] | None = None
    """A condition that a reply has to meet, such as `output.ok`."""
    error_code: Annotated[str, _reading("output", "input")] | None = None
    """An expression that finds the tool's own code in a failed reply, such as `output.error.code`."""
    errors: ErrorCodes = Field(default_factory=ErrorCodes)
    on_error: Literal["fail", "continue"] = "fail"
    """With `continue`, an agent may answer while a call of this tool stands failed."""
    effect: Effect = "once"
    timeout: Timeout = 30.0
    """The time that one try may take."""
    retries: Annotated[Count, Field(le=100)] | None = None
    """By default none, but 2 for a code under `errors.retry`."""
    retry_delay: Duration = 1.0
    backoff: Annotated[Number, Field(ge=1, le=1000)] = 2.0
    rate_limit: Rate | None = None
    circuit_breaker: OptionalBreaker = None
    """Each actor counts the failures that it has seen."""
    sensitive: list[Text] = Field(default_factory=list)
    """Fields of the arguments or the result, at any depth, whose values are masked wherever they are shown."""
    requires: list[Text] = Field(default_factory=list)
    """Tools that must have succeeded first: in the same step, or in a `tool` node that always comes before."""
    approval: Annotated[Flag | str, Field(union_mode="left_to_right"), _reading("input")] = False
    """`true`, or a condition such as `input.amount > 100`, for a call to wait until a person approves it."""
    approval_deadline: Timeout | None = None
    max_result_chars: Annotated[Positive, Field(ge=100)] = MAX_RESULT_CHARS
    """How much of a result a model is shown."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def called_by(self) -> str:
        """The `adapter`, among the settings, so that an actor need not import the spec."""
        return self.adapter

    def rates(self, name: str) -> dict[str, str]:
        """Give its rate limit, if it has one."""
        return {f"{TOOL}:{name}": self.rate_limit} if self.rate_limit else {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.input_schema and self.input_schema.get("type", "object") != "object":
            raise ValueError("input_schema describes named arguments, as in {city: string}")
        if self.effect == "once" and (unclear := list(filter(_UNCLEAR_CODES.fullmatch, self.errors.retry))):
            raise ValueError(
                f'after "{unclear[0]}" the call may have taken effect, so a once tool cannot retry it. '
                "If repeating it is safe, say effect: idempotent"
            )
        for number, example in enumerate(self.examples):
            problem = SchemaCheck(closed(self.input_schema or {})).problem(example.input, "input")
            if not problem and example.output is not None:
                problem = SchemaCheck(self.output_schema or {}).problem(example.output, "output")
            if problem:
                raise ValueError(f"example {number + 1} does not fit: {problem}")
        if self.input_schema and self.output_schema:
            fields = field_names(self.input_schema) | field_names(self.output_schema)
            for name in self.sensitive:
                if name not in fields and "*" not in fields:
                    raise ValueError(f'the sensitive field "{name}" is in neither schema.{suggest(name, fields)}')
        if dotted := [name for name in self.sensitive if "." in name]:
            raise ValueError(f'sensitive takes the names of fields, at any depth: write "{dotted[0].split(".")[-1]}"')
        return self


def effect_of(uses: dict[str, dict[str, Any]]) -> Effect:
    """Give the effect of a node that acts only through its tools. A `once` call guards itself."""
    return "idempotent" if any(tool["effect"] == "idempotent" for tool in uses.get("tools", {}).values()) else "none"


class FunctionToolSpec(ToolSpec):
    """A Python function, or a class with `__call__`. Its docstring and annotations give its contract."""

    adapter = "rigray.nodes.tool_functions:FunctionAdapter"

    type: str = "function"
    call: str
    """`module:name`. Modules beside the topology file are found."""
    code: Code | None = None
    args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for a class's constructor."""

    @model_validator(mode="before")
    @classmethod
    def _from_annotations(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or "parameters" not in keys.get("code", ()):
            return keys
        code = Code.model_validate(keys["code"])
        derived = {"description": code.doc, "input_schema": _arguments_schema(code), "output_schema": code.returns}
        written = {key.replace("Schema", "_schema") for key in keys}
        return {key: part for key, part in derived.items() if part and key not in written} | keys


def _arguments_schema(code: Code) -> dict[str, Any]:
    """A node's only parameter takes the whole value; a tool's has a name like any other."""
    accepts = dict(code.accepts or {})
    if accepts.pop("x-or-first", False) or (accepts and len(code.parameters) != 1):
        return accepts
    shared = {"$defs": accepts.pop("$defs")} if "$defs" in accepts else {}
    required = [name for name in code.parameters if name not in code.optional]
    return {"type": "object", "properties": dict.fromkeys(code.parameters, accepts), "required": required, **shared}


class Request(Spec):
    """An HTTP request, whose strings are templates."""

    url: Annotated[str, AfterValidator(_url)]
    method: Method = "GET"
    headers: Annotated[dict[str, Text], AfterValidator(_header_names)] = Field(default_factory=dict)
    params: dict[str, Any] | str | None = None
    """The query, or a template that gives it as a dict. A null is left out, and a list is repeated."""
    body: Any = Field(None, validation_alias=AliasChoices("json", "body"))
    """The body. It is sent as JSON, unless a `Content-Type` header says that it is a form or text."""
    ok_statuses: list[Annotated[int, Field(ge=300, le=499)]] = Field(default_factory=list)
    """Statuses that count as success, besides 2xx."""
    max_response_bytes: Annotated[Positive, Field(le=MAX_VALUE_BYTES)] = 10 * 2**20

    @model_validator(mode="after")
    def _credentials_stay_home(self) -> Self:
        if references([self.url, self.headers, self.params, self.body]) and UrlTemplate(self.url).has_open_host:
            raise ValueError("the request carries a credential, so its host cannot come from a template. Name the host")
        return self


class HttpToolSpec(Request, ToolSpec):
    """An HTTP endpoint. Its templates read the arguments by name; the others go in the query or the JSON body."""

    adapter = "rigray.tools.http_adapter:HttpAdapter"

    @model_validator(mode="after")
    def _reads_arguments(self) -> Self:
        reads = Template([self.url, self.headers, self.params, self.body]).reads
        if (names := (self.input_schema or {}).get("properties")) is not None:
            for name in sorted(reads - names.keys()):
                raise ValueError(f'a template reads "{name}", which is not an argument.{suggest(name, names)}')
        return self


class McpToolSpec(ToolSpec):
    """One tool of an MCP server, which gives whatever description and schemas are not written here."""

    adapter = "rigray.tools.mcp_adapter:McpAdapter"
    describes_itself = True

    tool: Text | None = None
    """Its name on the server. By default, its name here."""
    command: Text | None = None
    """The program that serves it over stdio."""
    args: list[Text] = Field(default_factory=list)
    env: dict[str, Text] = Field(default_factory=dict)
    """Its variables. It inherits only a few, such as `PATH` and `HOME`."""
    cwd: Text | None = None
    url: Annotated[str, Field(pattern=r"^(https?://|\$\{)")] | None = None
    """The endpoint that serves it over HTTP."""
    headers: Annotated[dict[str, Text], AfterValidator(_header_names)] = Field(default_factory=dict)
    start_timeout: Timeout = 30.0
    """How long the server may take to start and list its tools."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either command, for a server on stdio, or url")
        if stray := self.model_fields_set & ({"args", "env", "cwd"} if self.url else {"headers"}):
            raise ValueError(f'"{min(stray)}" does not go with {"url" if self.url else "command"}')
        return self


class ToolNodeSpec(NodeSpec):
    """Calls a tool with its input as the arguments, and gives the checked result."""

    runner = "rigray.nodes.tool:build"

    tool: Text

    def default_effect(self, uses: dict[str, dict[str, Any]]) -> Effect:
        """That of its tool."""
        return effect_of(uses)

    def uses(self) -> dict[str, list[str] | None]:
        """Only its tool."""
        return {"tools": [self.tool]}


class HttpNodeSpec(Request, NodeSpec):
    """Makes an HTTP request, and gives the reply's body."""

    runner = "rigray.nodes.http:HttpNode"
    template_keys = ("url", "headers", "params", "body")
    variable_keys = ("url", "headers", "params", "body")
    takes_value = False

    response_schema: Schema | None = None

    def default_effect(self, uses: dict[str, dict[str, Any]]) -> Effect:
        """`none` for a request that only reads, and otherwise `once`."""
        return "none" if self.method in ("GET", "HEAD") else "once"

    def output_json_schema(self) -> dict[str, Any] | None:
        """Its `response_schema`."""
        return self.response_schema
