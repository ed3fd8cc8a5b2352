"""The adapter for a tool of an MCP server. An actor's tools that name the same server share one connection to it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TextIO

from rigray.errors import BadInput, suggest
from rigray.models.failures import retry_after_s
from rigray.spec.extras import require
from rigray.spec.tool_schemas import expects_data
from rigray.spec.values import MAX_VALUE_BYTES, decode, digest
from rigray.tools import faults
from rigray.tools.adapter import Adapter, Setup, ToolCall
from rigray.tools.faults import Fault

if TYPE_CHECKING:
    import httpx2
    from mcp import Client

_SERVER_KEYS = ("command", "args", "env", "cwd", "url", "headers")
_REFUSALS = (-32601, -32602)
"""JSON-RPC's codes for a request that was not carried out: no such method, invalid parameters.

Its parse error is not one: the library gives that for a reply that it cannot read.
"""
_TRUSTED_S = 1.0
"""For so long after an answer, a call that may be repeated is sent without first asking whether the server is there."""
_STDERR_BYTES = 1000


class _Server:
    """A connection to a server. One task opens and closes it, as the library demands, and others make the calls."""

    client: Client

    def __init__(self, settings: dict[str, Any]) -> None:
        self.tools: dict[str, Any] = {}
        self.calls = 0
        """How many are under way."""
        self.answered_at = 0.0
        self._settings = settings
        self._lock = asyncio.Lock()
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[None]
        self._stderr = b""

    async def connect(self, trusted_s: float) -> None:
        """Make sure that the server answers now, so that one which died while idle leaves no call in doubt."""
        timeout_s = self._settings["start_timeout"]
        async with self._lock:
            is_open = self._holder and not self._holder.done()
            # A busy server that serves calls in turn would look dead, and be stopped in the middle of one.
            if is_open and (self.calls or time.monotonic() - self.answered_at < trusted_s):
                return None
            self.answered_at = 0.0
            try:
                async with asyncio.timeout(timeout_s):
                    if is_open:
                        with contextlib.suppress(Exception):
                            return await self._list()
                    await self.close()
                    self._opened, self._stderr = asyncio.get_running_loop().create_future(), b""
                    self._holder = asyncio.create_task(self._hold())
                    return await self._list()
            except Exception as error:
                await self.close()
                why = f"no answer within {timeout_s:g} s" if isinstance(error, TimeoutError) else _reason(error)
                said = self._stderr.decode(errors="replace").strip()
                command = self._settings["command"]
                what = f"{command} did not start" if command else "cannot be used"
                message = f"its MCP server {what}: {why}" + (f". It printed: {said}" if said else "")
                raise Fault(message, faults.UNAVAILABLE, "refused") from None

    async def _list(self) -> None:
        assert self._holder is not None
        await asyncio.wait([self._opened, self._holder], return_when=asyncio.FIRST_COMPLETED)
        if self._holder.done():
            self._holder.result()
        page = await self.client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await self.client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        self.tools = {tool.name: tool for tool in tools}

    async def _hold(self) -> None:
        import httpx2
        from mcp import Client
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        settings = self._settings
        async with contextlib.AsyncExitStack() as stack:
            if settings["url"]:
                hooks = {"response": [_keep_status]}
                http = httpx2.AsyncClient(headers=settings["headers"], timeout=None, trust_env=False, event_hooks=hooks)
                transport = streamable_http_client(
                    settings["url"],
                    http_client=await stack.enter_async_context(http),
                    max_sse_event_size=MAX_VALUE_BYTES,
                    keep_open_on_network_error=True,
                )
            else:
                parameters = StdioServerParameters(**{key: settings[key] for key in ("command", "args", "env", "cwd")})
                transport = stdio_client(parameters, stack.enter_context(self._kept_stderr()))
            self.client = await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))
            self._opened.set_result(None)
            await asyncio.Event().wait()

    @contextlib.contextmanager
    def _kept_stderr(self) -> Iterator[TextIO]:
        """Give the server a pipe for its errors, and keep their end for when it fails to start."""
        loop, (reader, writer) = asyncio.get_running_loop(), os.pipe()
        os.set_blocking(reader, False)

        def read() -> None:
            with contextlib.suppress(BlockingIOError):
                self._stderr = (self._stderr + os.read(reader, 2**16))[-_STDERR_BYTES:]

        loop.add_reader(reader, read)
        with open(writer, "w") as file:
            try:
                yield file
            finally:
                read()
                loop.remove_reader(reader)
                os.close(reader)

    async def close(self) -> None:
        """End the connection, and the server's process if it was started here."""
        if holder := self._holder:
            if not holder.cancelling():  # a second cancellation would cut short the stopping of the process
                holder.cancel()
            await asyncio.wait([holder])
            if not holder.cancelled():
                holder.exception()  # whoever was using it has been told
            self._holder = None


async def _keep_status(response: httpx2.Response) -> None:
    """The library reports a 401 or a 429 as it does a crash. Only a transport's error reaches the caller whole."""
    import httpx2

    request, status = response.request, response.status_code
    if status <= 400 or status in (404, 500):  # which have a meaning in the protocol
        return
    if request.method == "POST" and request.headers.get("mcp-method") != "server/discover":  # older servers refuse it
        outcome, wait_s = faults.outcome_of_status(status), retry_after_s(response.headers)
        fault = Fault(f"it answered {status} {response.reason_phrase}", f"http_{status}", outcome, retry_after_s=wait_s)
        raise httpx2.RequestError(str(fault)) from fault


def _innermost(error: BaseException) -> BaseException:
    """Find the error that the library's groups and wrappers stand for."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    status = error.__cause__ and error.__cause__.__cause__
    return status if isinstance(status, Fault) else error


def _reason(error: BaseException) -> str:
    return str(cause := _innermost(error)) or type(cause).__name__


def _servers(setup: Setup) -> dict[str, _Server]:
    servers: dict[str, _Server] = {}
    setup.on_close(lambda: asyncio.gather(*(server.close() for server in servers.values())))
    return servers


class McpAdapter(Adapter):
    """Calls one tool of a server, which is started or reached when it is first needed."""

    gives_plain_data = True

    async def load(self) -> None:
        """Import the library."""
        try:
            await asyncio.to_thread(require, "mcp", "mcp", "an MCP tool")
        except BadInput as error:
            raise Fault(str(error), faults.UNAVAILABLE) from None
        key = digest([self.settings[key] for key in _SERVER_KEYS])
        self._server = self.setup.service(_servers).setdefault(key, _Server(self.settings))
        self._remote: str = self.settings["tool"] or self.name

    async def connect(self) -> None:
        """Start or reach the server, and see that it has the tool."""
        await self._server.connect(0 if self.settings["effect"] == "once" else _TRUSTED_S)
        if self._remote not in (tools := self._server.tools):
            message = f'its MCP server has no tool "{self._remote}".{suggest(self._remote, tools)}'
            raise Fault(message, faults.UNAVAILABLE)

    async def describe(self) -> dict[str, Any]:
        """Give what the server says of the tool."""
        await self.connect()
        tool = self._server.tools[self._remote]
        return {"description": tool.description, "input_schema": tool.input_schema, "output_schema": tool.output_schema}

    async def call(self, arguments: dict[str, Any], call: ToolCall) -> Any:
        """Return the structured result if there is one, else the text, else the list of content blocks."""
        from mcp.shared.exceptions import MCPError, SessionNotFoundError

        server = self._server
        server.calls += 1
        try:
            reply = await server.client.call_tool(self._remote, arguments)
        except SessionNotFoundError:
            raise Fault("its MCP server has ended the session", faults.UNAVAILABLE, "refused") from None
        except Exception as error:
            if isinstance(status := _innermost(error), Fault):
                raise status from None
            if isinstance(error, MCPError) and error.code in _REFUSALS:
                raise Fault(f"its MCP server refused the call: {error}", data=error.data) from None
            raise Fault(f"its MCP server gave no result: {_reason(error)}", faults.DISCONNECTED, "unclear") from None
        finally:
            server.calls -= 1
            server.answered_at = 0.0
        server.answered_at = time.monotonic()
        texts = [block.text for block in reply.content if block.type == "text"]
        text = "\n".join(texts)
        if reply.is_error:
            raise Fault(text or "it reported an error", data=reply.structured_content or text)
        if reply.structured_content is not None:
            return reply.structured_content
        if len(texts) < len(reply.content):
            return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in reply.content]
        try:
            return decode(text) if expects_data(self.settings["output_schema"]) else text
        except ValueError as error:
            raise Fault(f"its reply breaks its contract: {error}", faults.BAD_RESULT, "unclear") from None
