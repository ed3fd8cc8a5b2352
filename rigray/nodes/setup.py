"""What a node type's runner is built from, once, in its actor."""

from __future__ import annotations

import pkgutil
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from rigray.spec.bundles import load_bundle
from rigray.spec.revision import Bundle, Version
from rigray.spec.secrets import reveal

if TYPE_CHECKING:
    from rigray.spec.expressions import Template


class NodeSetup:
    """A node's settings, and the services that its steps share."""

    def __init__(
        self, version: Version, bundles: Mapping[str, Bundle], secrets: Mapping[str, str], *, shared_process: bool
    ) -> None:
        self.version = version
        self.node = version.node
        self.config: dict[str, Any] = reveal(version.config, secrets)
        """The type's own keys, with defaults and credentials filled in."""
        self.uses: dict[str, dict[str, Any]] = reveal(version.uses, secrets)
        """The settings of the models, tools, memories and spokes that the node may reach, by section and name."""
        self._bundles = bundles
        self._shared_process = shared_process
        self._services: dict[object, Any] = {}
        self._cleanup = AsyncExitStack()

    def template(self, key: str, *, text: bool = False) -> Template:
        """Compile one of the spec's `template_keys`, for `ctx.render`."""
        from rigray.spec.expressions import Template

        return Template(self.config[key], text=text)

    def load_code(self, digest: str) -> tuple[Any, dict[str, Any] | None]:
        """Load a captured callable. Return it, and its annotations if they were resolved at capture."""
        return load_bundle(digest, self._bundles[digest], shared_process=self._shared_process)

    def service[T](self, build: Callable[[NodeSetup], T]) -> T:
        """Return the actor's one instance of a service, building it on first use."""
        if build not in self._services:
            self._services[build] = build(self)
        service: T = self._services[build]
        return service

    def on_close(self, close: Callable[[], Awaitable[object]]) -> None:
        """Have something closed when the actor stops."""
        self._cleanup.push_async_callback(close)

    async def close(self) -> None:
        """Close all that was given to `on_close`."""
        await self._cleanup.aclose()

    def runner_factory(self) -> Callable[[NodeSetup], Any]:
        """Return the function with which the node's type builds what runs its steps."""
        factory: Callable[[NodeSetup], Any] = pkgutil.resolve_name(self.version.runner)
        return factory
