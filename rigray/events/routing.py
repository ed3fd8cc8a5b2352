"""From a message to what the inbox is given: its event, its keys, and the rule that takes it."""

import asyncio
import functools
import inspect
import os
import time
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from rigray.errors import BadInput, Failure
from rigray.events.model import (
    ID_HEADERS,
    MAX_ATTRIBUTE_LENGTH,
    MAX_EVENT_BYTES,
    Event,
    Undecodable,
    read_message,
    telling_headers,
)
from rigray.journal.events import EVENT_PREFIX, Arrival
from rigray.nodes.failures import describe
from rigray.observe.traceparent import checked
from rigray.spec import expressions
from rigray.spec.events import Events, Key, Rule, SourceSpec
from rigray.spec.values import digest, encode, to_value

RULE_FAILED = "rule_failed"
RULE_TIMEOUT_S = 10.0
RuleFunction = Callable[[Event], Any]


class MissingKey(BadInput):
    """An event lacks the idempotency or ordering key that the topology asks for."""

    code = "missing_key"


def new_id() -> str:
    """Name an event in the inbox. Ids are in time order, which keeps the indexes compact."""
    return f"{EVENT_PREFIX}{time.time_ns() // 1_000_000:011x}{os.urandom(6).hex()}"


def hashed(*parts: object) -> str:
    """Make a key of any parts."""
    return digest(parts, 32)


def refuse(arrival: Arrival, why: Failure, body: bytes, headers: Mapping[str, str]) -> None:
    """Have an arrival become a dead letter, which keeps what reading the message again needs."""
    arrival.refusal, arrival.payload, arrival.headers = why, body[: MAX_EVENT_BYTES + 1], telling_headers(headers)


@functools.cache
def _path(text: str) -> Any:
    import jsonpath

    return jsonpath.compile(text, strict=True)


def _find_key(key: Key | None, payload: Any, what: str) -> str | None:
    if key is None or key.key is None:
        return None
    # The library would parse text as JSON, so a payload that is text is given as one that has no fields.
    found = _path(key.key).findall(payload) if isinstance(payload, dict | list) else [payload] * (key.key == "$")
    if not found or found[0] is None or found[0] == "":
        raise MissingKey(f"the event has no {what} key at {key.key}")
    if isinstance(found[0], dict | list | bool) or len(text := str(found[0])) > MAX_ATTRIBUTE_LENGTH:
        raise MissingKey(f"the {what} key at {key.key} must be a number or up to {MAX_ATTRIBUTE_LENGTH} characters")
    return text


async def _call(function: RuleFunction, event: Event) -> Any:
    try:
        async with asyncio.timeout(RULE_TIMEOUT_S) as limit:
            is_async = inspect.iscoroutinefunction(function)
            input = function(event) if is_async else await asyncio.to_thread(function, event)
            return await input if inspect.isawaitable(input) else input
    except TimeoutError:
        if limit.expired():
            raise BadInput(f"it did not return within {RULE_TIMEOUT_S:g} s. Do slow work in a node") from None
        raise


class _Route:
    def __init__(self, rule: Rule, function: RuleFunction | None) -> None:
        self.rule = rule
        self._function = function
        self._condition = None if rule.condition is None else expressions.condition(rule.condition)
        self._input = None if rule.input is None else expressions.Template(rule.input)

    async def take(self, event: Event, arrival: Arrival) -> bool:
        """If the rule matches, say in the arrival where it goes, and with what."""
        rule = self.rule
        if rule.source is not None and arrival.source not in rule.source:
            return False
        if rule.type is not None and not any(fnmatchcase(event.type, pattern) for pattern in rule.type):
            return False
        scope = {"event": vars(event), "payload": event.payload}
        if self._condition and not self._condition(scope):
            return False
        if function := self._function:
            if (input := await _call(function, event)) is None:
                return False
            arrival.input = to_value(input, "the rule's result")
        elif self._input:
            arrival.input = to_value(self._input.render(scope), "the rule's input")
        arrival.node, arrival.deployment = rule.node, rule.deployment
        return True


class Router:
    """One revision's keys and rules. `functions` has those of its Python rules, by their place in the list."""

    def __init__(self, events: Events, functions: Mapping[int, RuleFunction]) -> None:
        self._events = events
        self._routes = [_Route(rule, functions.get(index)) for index, rule in enumerate(events.rules)]

    async def read(self, source: SourceSpec, body: bytes, headers: Mapping[str, str], key: str | None) -> Arrival:
        """Read and route a message. One that cannot be has a `refusal`. `key` serves if it has none of its own."""
        headers = telling_headers(headers)
        id, label = new_id(), source.label
        arrival = Arrival(id, id, source.event_type or label, label, time.time(), b"", key)
        try:
            event = self._event(source, arrival, *read_message(body, headers), headers)
        except (Undecodable, MissingKey) as error:
            arrival.refusal = error.to_failure()
        else:
            await self.route(event, arrival)
        if arrival.refusal:
            refuse(arrival, arrival.refusal, body, headers)
        return arrival

    def _event(
        self, source: SourceSpec, arrival: Arrival, payload: Any, cloud: dict[str, Any] | None, headers: dict[str, str]
    ) -> Event:
        event = Event(arrival.id, arrival.type, arrival.source, arrival.time, payload)
        if cloud is not None:
            event.id, event.type, event.source = cloud.pop("id"), cloud.pop("type"), cloud.pop("source")
            event.time, event.attributes = cloud.pop("time", event.time), cloud
        elif source.event_type is None and isinstance(payload, dict):
            named = payload.get("type")
            event.type = named if isinstance(named, str) and 0 < len(named) <= MAX_ATTRIBUTE_LENGTH else event.type
        arrival.type = event.type
        arrival.trace = checked(event.attributes.get("traceparent")) or checked(headers.get("traceparent"))
        own = _find_key(source.idempotency or self._events.idempotency, payload, "idempotency")
        # Before the key is set: a refused message must not take the key that its mended copy will come with.
        ordering = _find_key(source.ordering or self._events.ordering, payload, "ordering")
        arrival.ordering = ordering and hashed(ordering)
        sent = next(filter(None, map(headers.get, ID_HEADERS)), None)
        if own is not None:
            arrival.key = hashed("payload", source.idempotency and source.label, own)
        elif sent:
            arrival.key = hashed("header", source.label, sent)
        elif cloud is not None:
            arrival.key = hashed("cloud", event.source, event.id)
        if cloud is None:
            event.id = (own or sent or event.id)[:MAX_ATTRIBUTE_LENGTH]
        return event

    async def route(self, event: Event, arrival: Arrival) -> None:
        """Fill an arrival in from its event and the first rule that matches."""
        arrival.event_id, arrival.type, arrival.time = event.id, event.type, event.time
        arrival.payload = encode(event.payload)
        for number, route in enumerate(self._routes, 1):
            try:
                if await route.take(event, arrival):
                    return
            except (Exception, SystemExit) as error:
                failure = describe(error)
                message = f"rule {number} failed: {failure.message}"
                arrival.refusal = Failure(RULE_FAILED, message, traceback=failure.traceback)
                return
        if self._routes:  # nor does an ignored event take its key, which one of another type may share
            arrival.ignored, arrival.key = True, None
