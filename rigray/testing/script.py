"""What a scripted server can be told to answer, and what it remembers of each request."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as text are sent as they are, so they can be broken."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class Say:
    """A well-formed reply, streamed if the request asks for that."""

    text: str = ""
    calls: Sequence[Call] = ()
    _: KW_ONLY
    finish_reason: str | None = None
    usage: tuple[int, int] | None = (10, 5)
    """Input and output tokens. With None, the server reports none."""
    gate: threading.Event | None = None
    """The reply is held back until this is set."""


@dataclass(frozen=True)
class Fault:
    """An HTTP error."""

    status: int = 500
    message: str = "a scripted fault"
    _: KW_ONLY
    retry_after: float | str | None = None
    code: str | None = None


@dataclass(frozen=True)
class Raw:
    """Exactly this body or, with `chunks`, these server-sent events. Data is sent as JSON, and text as it is."""

    body: Any = None
    _: KW_ONLY
    chunks: Sequence[Any] | None = None
    done: bool = True
    """Whether `[DONE]` follows the chunks."""
    drop: bool = False
    """Whether the connection is cut after the chunks or, with none, before any answer."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Endless:
    """A reply that drips until the client hangs up: tokens if it is streamed, and spaces if not."""

    text: str = "more "
    every_s: float = 0.02


@dataclass
class Request:
    """A request that the server has had."""

    path: str
    """With its query, if it has one."""
    headers: dict[str, str]
    """By their names in lower case."""
    body: dict[str, Any]
    time: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event, repr=False)
    """Set when it has been answered, or the client has hung up."""

    @property
    def model(self) -> str:
        """The model that it names."""
        return str(self.body.get("model"))

    @property
    def messages(self) -> list[dict[str, Any]]:
        """Its messages, as they were sent."""
        return list(self.body.get("messages", ()))

    @property
    def prompt(self) -> str:
        """The text of its last message."""
        return _text(self.messages[-1])

    @property
    def text(self) -> str:
        """The text of all its messages."""
        return "\n".join(map(_text, self.messages))

    @property
    def tools(self) -> list[str]:
        """The names of the tools that it offers."""
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def schema(self) -> dict[str, Any] | None:
        """The JSON Schema in its `response_format`."""
        schema: dict[str, Any] | None = self.body.get("response_format", {}).get("json_schema", {}).get("schema")
        return schema


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
