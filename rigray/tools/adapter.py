"""The `Adapter`: the part of a tool type that makes the call. All that a contract promises is done around it."""

import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol


class Setup(Protocol):
    """What an adapter can ask of the actor in which it lives."""

    def service[T](self, build: Callable[[Any], T]) -> T:
        """Return the actor's one instance of a service, building it on first use."""

    def on_close(self, close: Callable[[], Awaitable[object]]) -> None:
        """Have something closed when the actor stops."""

    def load_code(self, digest: str) -> tuple[Any, dict[str, Any] | None]:
        """Load a captured callable."""


@dataclass
class ToolCall:
    """One call of a tool. A tool's function gets it if it has a parameter named `ctx`."""

    idempotency_key: str
    """The same for every try of this call, in every attempt of its step, and for no other call."""
    run_id: str = ""
    node: str = ""
    threads: list[threading.Thread] = field(default_factory=list)
    """Those that the call started. If one outlasts the call, the actor is replaced."""


class Adapter:
    """The base of a tool type's adapter, which is built once in each actor that may call the tool."""

    gives_plain_data = False
    """Whether its results come straight from a JSON decoder, and so need no conversion."""

    def __init__(self, name: str, settings: dict[str, Any], setup: Setup) -> None:
        self.name = name
        self.settings = settings
        """The keys of the tool's spec, with defaults and credentials filled in."""
        self.setup = setup

    async def load(self) -> None:
        """Do, once, what needs no other machine. For a `tool` node, an error here fails the deploy."""

    async def connect(self) -> None:
        """Get ready for a try. Whatever goes wrong here, the call has provably not been made."""

    async def describe(self) -> dict[str, Any]:
        """Give the `description`, `input_schema` and `output_schema` that stand where the author wrote none."""
        return {}

    async def call(self, arguments: dict[str, Any], call: ToolCall) -> Any:
        """Try the call with checked arguments. Return JSON data, or raise a `Fault`. It is cancelled at its timeout."""
        raise TypeError(f"{type(self).__name__} has no call method")
