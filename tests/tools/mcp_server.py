"""An MCP server whose tools go wrong on request. Its arguments are a tally's path and, for HTTP, a socket's number."""

import asyncio
import os
import re
import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("faulty", log_level="ERROR")


def mark(text):
    with open(sys.argv[1], "a") as file:
        file.write(f"{text}\n")


@server.tool()
async def act(how: str) -> dict[str, int]:
    """Do as told."""
    mark(how)
    if how == "hang":
        await asyncio.Event().wait()
    if how == "die":
        os._exit(1)
    if how == "refuse":
        raise ToolError("out of stock")
    return {"pid": os.getpid()}


@server.tool(structured_output=False)
def say(text: str) -> str:
    """Answer in plain text."""
    return text


def requiring_token(app):
    """It also answers a call that has "say STATUS" in it with that status, as a gateway would."""

    async def guarded(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        received = [await receive()]
        while received[-1].get("more_body"):
            received.append(await receive())
        asked = re.search(rb"say (\d+)", b"".join(message.get("body", b"") for message in received))
        if asked or (b"authorization", b"Bearer s3cret-token-1") not in scope["headers"]:
            status, headers = int(asked[1]) if asked else 401, [(b"content-type", b"application/json")]
            await send({"type": "http.response.start", "status": status, "headers": headers})
            return await send({"type": "http.response.body", "body": b"{"})

        async def again():
            return received.pop(0) if received else await receive()

        return await app(scope, again, send)

    return guarded


if __name__ == "__main__":
    if len(sys.argv) == 2:
        server.run()
    else:
        config = uvicorn.Config(requiring_token(server.streamable_http_app()), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
