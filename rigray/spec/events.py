"""What an author may say about events: where they come from, what they start, and where emitted ones go."""

import datetime
import re
import zoneinfo
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, SerializeAsAny, model_validator
from pydantic.json_schema import WithJsonSchema

from rigray.errors import suggest
from rigray.spec import expressions, registry
from rigray.spec.brokers import SCHEMES
from rigray.spec.callables import node as with_options
from rigray.spec.fields import Duration, Flag, Identifier, Number, Positive, ServedPath, Spec, Text

_RULE_NAMES = ("event", "payload")


def _json_path(text: str) -> str:
    import jsonpath

    try:
        path = jsonpath.compile(text, strict=True)
    except (jsonpath.JSONPathError, RecursionError) as error:
        raise ValueError(f"{text!r} is not a JSONPath, such as $.order.id: {error.args[0]}") from None
    if not isinstance(path, jsonpath.JSONPath) or not path.singular_query():
        raise ValueError(f"{text!r} can match several values. Name one, as in $.order.id")
    return text


def _cron(text: str) -> str:
    import cronsim

    try:
        next(cronsim.CronSim(text, datetime.datetime(2000, 1, 1)))
    except (cronsim.CronSimError, StopIteration) as error:
        raise ValueError(f'{text!r} is not a cron schedule, such as "30 9 * * MON-FRI": {error}') from None
    return text


def _time_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except LookupError, ValueError, OSError:
        raise ValueError(f'there is no time zone "{name}".{suggest(name, zoneinfo.available_timezones())}') from None
    return name


def _check_url(url: str, *schemes: str) -> str:
    if "${" not in url and not re.match(rf"({'|'.join(schemes)})://.", url):
        raise ValueError(f"the url must begin with {' or '.join(f'{scheme}://' for scheme in schemes)}")
    return url


def _check_reads(reads: Collection[str]) -> None:
    for name in set(reads).difference(_RULE_NAMES):
        raise ValueError(f'a rule cannot read "{name}".{suggest(name, _RULE_NAMES)}')


def _condition(source: str) -> str:
    _check_reads(expressions.condition(source).reads)
    return source


def _templates(source: Any) -> Any:
    _check_reads(expressions.Template(source).reads)
    return source


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _of_type(group: str) -> BeforeValidator:
    def build(given: Any) -> Any:
        if isinstance(given, Spec):
            return given
        if not isinstance(given, dict) or "type" not in given:
            raise ValueError(f'it needs a "type".{suggest("", registry.known(group))}')
        kind = registry.find(group, given["type"])
        keys = {key for field in kind.model_fields.values() for key in field.validation_alias.choices}
        for key in given.keys() - keys:
            raise ValueError(f'there is no key "{key}".{suggest(key, kind.model_fields)}')
        return kind.model_validate(given)

    return BeforeValidator(build)


Word = Annotated[Text, Field(min_length=1, max_length=1000)]
Words = Annotated[list[Word], BeforeValidator(_listed), WithJsonSchema({"type": ["string", "array"]})]
Topic = Annotated[Word, Field(validation_alias=AliasChoices("topic", "stream", "queue"))]
_TYPED = WithJsonSchema({"type": "object", "required": ["type"]})


class Key(Spec):
    """Where a payload holds a key."""

    key: Annotated[str, AfterValidator(_json_path)] | None
    """A JSONPath into the payload, such as `$.order.id`. An event without it is refused."""


class Retry(Spec):
    """How often a delivery is tried, and how long it waits in between."""

    max_attempts: Positive = 3
    delay: Duration = 30.0
    backoff: Annotated[Number, Field(ge=1)] = 2.5
    max_delay: Duration = 86400.0


class SinkRetry(Retry):
    """The same for a sink, which is given about an hour and a half."""

    max_attempts: Positive = 100
    delay: Duration = 1.0
    max_delay: Duration = 60.0


class SourceSpec(Spec):
    """The base of event sources. A plugin adds one with an entry point in `rigray.sources`."""

    runner: ClassVar[str]
    """The `module:name` of its `rigray.events.sources.Source`."""

    type: str
    name: Word | None = None
    """What rules and dead letters call it. By default its path or topic, or else its type."""
    event_type: Word | None = None
    """The type of its events, unless they are CloudEvents. By default a payload's "type", or else its name."""
    idempotency: Key | None = None
    ordering: Key | None = None

    @property
    def label(self) -> str:
        """Its name, given or not."""
        keys = vars(self)  # read for every event, and a model is slow to say that it lacks an attribute
        return str(self.name or keys.get("path") or keys.get("topic", self.type))


class WebhookSourceSpec(SourceSpec):
    """Takes events that are posted to a path."""

    runner = "rigray.events.webhooks:WebhookSource"

    path: ServedPath
    tokens: Annotated[Words, Field(min_length=1)] | None = None
    """Any one of these is accepted as `Authorization: Bearer`."""
    secret: Word | None = None
    """The secret of Standard Webhooks signatures, as `whsec_…`."""
    max_body: Annotated[Positive, Field(le=16 * 2**20)] = 2**20
    """In bytes."""


class TimerSourceSpec(SourceSpec):
    """Makes an event at an interval, or on a cron schedule."""

    runner = "rigray.events.timers:TimerSource"

    every: Annotated[Duration, Field(ge=0.01)] | None = Field(None, validation_alias=AliasChoices("every", "interval"))
    cron: Annotated[str, AfterValidator(_cron)] | None = None
    timezone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    payload: Any = None
    """By default, `{time: …}` with the time for which the firing was scheduled."""
    catch_up: Flag = True
    """Whether the latest firing that was missed while the deployment was down is made up for."""

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if (self.every is None) == (self.cron is None):
            raise ValueError('a timer needs either "every" or "cron"')
        return self


class _OnBroker(Spec):
    type: str
    url: str
    topic: Topic

    @model_validator(mode="after")
    def _url_fits_type(self) -> Self:
        _check_url(self.url, *SCHEMES[self.type])
        return self


class BrokerSourceSpec(SourceSpec, _OnBroker):
    """Consumes a Redis stream, a RabbitMQ queue or a Kafka topic."""

    runner = "rigray.events.consumers:BrokerSource"

    group: Word | None = None
    """The consumer group. By default, the deployment's name."""


class SinkSpec(Spec):
    """The base of event sinks. A plugin adds one with an entry point in `rigray.sinks`."""

    runner: ClassVar[str]
    """The `module:name` of its `rigray.events.sinks.Sink`."""

    type: str
    name: Identifier
    types: Words | None = None
    """Patterns of the emitted types that it takes. By default all, unless it is for outputs or dead letters."""
    outputs: Flag = False
    """Whether it takes the output of each run that succeeds."""
    dead_letters: Flag = False
    """Whether it takes a copy of each dead letter."""
    retry: SinkRetry = Field(default_factory=SinkRetry)


class WebhookSinkSpec(SinkSpec):
    """Posts events to an address."""

    runner = "rigray.events.sinks:WebhookSink"

    url: Annotated[str, AfterValidator(lambda url: _check_url(url, "http", "https"))]
    headers: dict[str, Text] = Field(default_factory=dict)
    secret: Word | None = None
    """Signs each post as Standard Webhooks says."""
    timeout: Annotated[Duration, Field(gt=0)] = 15.0
    concurrency: Annotated[Positive, Field(le=256)] = 8


class BrokerSinkSpec(SinkSpec, _OnBroker):
    """Publishes events to a Redis stream, a RabbitMQ queue or a Kafka topic."""

    runner = "rigray.events.sinks:BrokerSink"


class Rule(Spec):
    """Which events start what. The first rule that matches an event decides."""

    type: Words | None = None
    """Patterns such as `order.*`."""
    source: Words | None = None
    """Names of sources."""
    condition: Annotated[str, AfterValidator(_condition)] | None = None
    """A bare expression over `event` and `payload`."""
    node: Identifier | None = None
    """The entry node at which the run starts."""
    deployment: Identifier | None = None
    """Another deployment, which runs the event instead of this one."""
    input: Annotated[Any, AfterValidator(_templates)] = None
    """Templates that give the run's input. By default, the payload."""
    call: str | None = None
    """A function from the event to the run's input, or to None to leave the event to later rules."""
    code: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_decorated_options(cls, given: Any) -> Any:
        is_captured = isinstance(given, dict) and isinstance(given.get("code"), dict)
        return {**given["code"].get("options", {}), **given} if is_captured else given

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if self.call is not None and self.input is not None:
            raise ValueError('a rule takes "input" or "call", not both')
        return self


def on_event[T: Callable[..., Any]](type: str | list[str] | None = None, **keys: Any) -> Callable[[T], T]:
    """Make a function a rule, to be listed under `events.rules`. It takes a rule's keys, such as `node`.

    The function is given the `Event`. It returns the run's input, or None to leave the event to later rules.
    """
    if callable(type):
        return with_options(type)
    return with_options(type=type, **keys)


class Events(Spec):
    """A topology's sources, rules and sinks, and how events are delivered."""

    sources: list[Annotated[SerializeAsAny[SourceSpec], _of_type("sources"), _TYPED]] = Field(default_factory=list)
    rules: list[Rule] = Field(default_factory=list)
    """Without any, each event starts the topology with its payload."""
    sinks: list[Annotated[SerializeAsAny[SinkSpec], _of_type("sinks"), _TYPED]] = Field(default_factory=list)
    idempotency: Key | None = None
    """Events with the same key are one event."""
    ordering: Key | None = None
    """Events with the same key are delivered one at a time, in the order in which they were received."""
    retry: Retry = Field(default_factory=Retry)
    confirm_within: Annotated[Duration, Field(gt=0)] | None = None
    """An attempt that has not succeeded by then is stopped, and the event is delivered again."""

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        sources = [source.label for source in self.sources]
        paths = [source.path.rstrip("/") for source in self.sources if isinstance(source, WebhookSourceSpec)]
        for what, names in (("path", paths), ("name", sources), ("name", [sink.name for sink in self.sinks])):
            for name in {name for name in names if names.count(name) > 1}:
                raise ValueError(f'the {what} "{name}" is used twice. Give each its own "{what}"')
        for name in {name for rule in self.rules for name in rule.source or ()}.difference(sources):
            raise ValueError(f'a rule names the source "{name}", and there is none.{suggest(name, sources)}')
        return self

    def problems(self, entries: Collection[str], api_path: str | None) -> Iterator[tuple[tuple[Any, ...], str]]:
        """Yield the place and the text of each mistake that shows only beside the topology's entry nodes and path."""
        for index, rule in enumerate(self.rules):
            if rule.node is not None and rule.deployment is None and rule.node not in entries:
                message = f'a rule starts at "{rule.node}", which is not an entry node.{suggest(rule.node, entries)}'
                yield ("events", "rules", index, "node"), message
        for index, source in enumerate(self.sources):
            if isinstance(source, WebhookSourceSpec) and source.path.rstrip("/") == (api_path or "").rstrip("/"):
                yield ("events", "sources", index, "path"), f"the api and a webhook both have the path {source.path}"
