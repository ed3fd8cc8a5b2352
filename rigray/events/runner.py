"""Runs a revision's sources, sinks and exports in the ingress, and restarts only those that a later one changes."""

import asyncio
import functools
import logging
import pkgutil
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rigray.client.connection import Connection
from rigray.errors import DeployFailed, RigrayError
from rigray.events.intake import Intake, insist
from rigray.events.routing import Router, RuleFunction
from rigray.events.sinks import PeerSink, Rereader
from rigray.events.webhooks import WebhookSource
from rigray.journal.events import PEER, REREAD
from rigray.spec.bundles import load_bundle
from rigray.spec.events import Events
from rigray.spec.revision import Bundle, Revision
from rigray.spec.secrets import Scrubber, reveal

log = logging.getLogger("rigray.events")
_RESTART_DELAY_S = 1.0
_STOP_PATIENCE_S = 4.0

_Built = tuple[Any, Callable[[], Awaitable[None]]]
"""A source or a sink, and what runs it."""


@dataclass
class _Part:
    settings: object
    """It is built anew when these change."""
    worker: Any = None
    task: asyncio.Task[None] | None = None
    error: str | None = None


class Runner:
    """All its methods are for the ingress's event loop."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._intake = Intake(self._connection)
        self._rereader = Rereader(self._intake)
        self._parts: dict[str, _Part] = {}
        self._webhooks: dict[str, WebhookSource] = {}
        self._functions: dict[str, RuleFunction] = {}
        self._scrubber = Scrubber()
        self._has_started = False

    @property
    def webhook_paths(self) -> list[str]:
        """The paths that take events."""
        return [hook.spec.path for hook in self._webhooks.values()]

    def webhook(self, path: str) -> WebhookSource | None:
        """Return the webhook that has a path, if one does."""
        return self._webhooks.get(path.rstrip("/"))

    @property
    def problems(self) -> dict[str, str]:
        """Why each source or sink that does not work now does not."""
        found = {name: part.error or getattr(part.worker, "problem", None) for name, part in self._parts.items()}
        return {name: self._scrubber.text(problem) for name, problem in found.items() if problem}

    async def follow(self, revision: Revision, secrets: Mapping[str, str]) -> None:
        """Run what a revision asks for. The first time, what cannot be built is an error; later, a problem."""
        self._scrubber = Scrubber(secrets.values())
        settings = revision.settings | {
            key: reveal(revision.settings.get(key), secrets) for key in ("events", "exports")
        }
        events = _validated(settings["events"] or {})
        wanted = {name: (given, build) for name, given, build in self._wanted(events, settings)}
        stale = [name for name, part in self._parts.items() if name not in wanted or wanted[name][0] != part.settings]
        async with self._intake.rerouting:
            router = Router(events, await self._rule_functions(events))
            await self._stop(stale)
            self._intake.latest_router = router
            self._rereader.sources = {source.label: source for source in events.sources}
        for name, (given, build) in wanted.items():
            if name not in self._parts:
                await self._start(name, _Part(given), build)
        workers = [part.worker for part in self._parts.values()]
        self._webhooks = {hook.spec.path.rstrip("/"): hook for hook in workers if isinstance(hook, WebhookSource)}
        self._has_started = True

    async def stop(self) -> None:
        """Stop taking and delivering events. What was not committed is not acknowledged, and so comes again."""
        self._webhooks = {}
        await self._stop(list(self._parts))

    def _wanted(self, events: Events, settings: dict[str, Any]) -> Iterator[tuple[str, object, Callable[[], _Built]]]:
        def source(spec: Any) -> _Built:
            built = pkgutil.resolve_name(spec.runner)(spec, self._intake)
            return built, built.run

        def sink(name: str, kind: Any, *arguments: Any) -> _Built:
            built = kind(*arguments)
            return built, functools.partial(built.run, self._connection, name)

        def exports() -> _Built:
            from rigray.events.federation import Exporter

            return (built := Exporter(self._connection, settings)), built.run

        for taken in events.sources:
            whole = taken.model_copy(update={"ordering": taken.ordering or events.ordering})
            yield f"source {taken.label}", whole, functools.partial(source, whole)
        for given in events.sinks:
            kind = pkgutil.resolve_name(given.runner)
            yield f"sink {given.name}", given, functools.partial(sink, given.name, kind, given)
        for peer in {rule.deployment for rule in events.rules if rule.deployment}:
            yield (
                f"deployment {peer}",
                None,
                functools.partial(sink, PEER + peer, PeerSink, peer, self._connection.name),
            )
        yield "redrive", None, functools.partial(sink, REREAD, lambda: self._rereader)
        if (settings["exports"] or {}).get("via"):
            yield "exports", settings["exports"], exports

    async def _start(self, name: str, part: _Part, build: Callable[[], _Built]) -> None:
        self._parts[name] = part
        try:
            part.worker, run = build()
        except RigrayError as error:
            if not self._has_started:
                await self.stop()
                raise
            self._failed(name, part, error)
        else:
            part.task = asyncio.create_task(self._keep_running(name, part, run))

    async def _keep_running(self, name: str, part: _Part, run: Callable[[], Awaitable[None]]) -> None:
        while not self._connection.gone:
            try:
                part.error = None
                return await run()
            except Exception as error:
                if not self._connection.gone:
                    self._failed(name, part, error)
            await asyncio.sleep(_RESTART_DELAY_S)
        return None

    def _failed(self, name: str, part: _Part, error: Exception) -> None:
        part.error = self._scrubber.text(str(error) if isinstance(error, RigrayError) else repr(error))
        log.error("%s failed: %s", name, part.error)

    async def _stop(self, names: list[str]) -> None:
        tasks = [task for name in names if (task := self._parts.pop(name).task)]
        for patience_s in (_STOP_PATIENCE_S, _RESTART_DELAY_S):  # twice, since a library may swallow a cancellation
            if tasks := [task for task in tasks if task.cancel()]:
                await asyncio.wait(tasks, timeout=patience_s)

    async def _rule_functions(self, events: Events) -> dict[int, RuleFunction]:
        digests = {index: rule.code["digest"] for index, rule in enumerate(events.rules) if rule.code}
        if missing := sorted(set(digests.values()) - self._functions.keys()):
            for digest, bundle in (
                await insist(self._connection, "bundles", dict[str, Bundle], digests=missing)
            ).items():
                self._functions[digest] = await self._load(digest, bundle)
        return {index: self._functions[digest] for index, digest in digests.items()}

    async def _load(self, digest: str, bundle: Bundle) -> RuleFunction:
        """A rule that cannot be loaded after a live edit sends its events to the dead letters."""
        try:
            function: RuleFunction = (await asyncio.to_thread(load_bundle, digest, bundle, shared_process=True))[0]
        except Exception as error:
            problem = f"the rule {bundle.target} cannot be loaded: {error!r}"
            if not self._has_started:
                raise DeployFailed(problem) from None
            return functools.partial(_fail, problem)
        return function


def _fail(problem: str, event: object) -> None:
    raise DeployFailed(problem)


def _validated(section: dict[str, Any]) -> Events:
    """Check the section again, now that its credentials are filled in. The error does not show them."""
    import pydantic

    try:
        return Events.model_validate(section)
    except pydantic.ValidationError as error:
        found = (f"events.{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise DeployFailed("; ".join(found)) from None
