"""The benchmarks' model, which answers a number with the next one. It also takes traces, and drops them.

The model `counter` takes 20 ms, and any other answers at once. Offered a tool, it calls that and repeats the result.
"""

import asyncio
import contextlib
import subprocess
import sys
from collections.abc import Iterator

import msgspec
import uvloop
from aiohttp import web

from benchmarks.systems import ROOT

DELAY_S = 0.02
CHUNKS = 20
"""Of a streamed answer. Each is one digit of the number, with zeros in front."""
_USAGE = b'"usage":{"prompt_tokens":9,"completion_tokens":1,"total_tokens":10}'
_REPLY = (
    b'{"id":"1","object":"chat.completion","created":0,"model":"counter",'
    b'"choices":[{"index":0,"finish_reason":"%s","message":{"role":"assistant",%s}}],' + _USAGE + b"}"
)
_CALL = (
    b'"content":null,"tool_calls":[{"id":"1","type":"function","function":{"name":"%s","arguments":"{\\"x\\":%d}"}}]'
)
_EVENT = b'data: {"id":"1","object":"chat.completion.chunk","created":0,"model":"counter","choices":[{"index":0,%s}\n\n'
_DIGIT = _EVENT % b'"delta":{"content":"%c"}}]'
_LAST = _EVENT % (b'"delta":{},"finish_reason":"stop"}],' + _USAGE) + b"data: [DONE]\n\n"


async def answer(request: web.BaseRequest) -> web.Response:
    body = await request.read()
    if request.path == "/v1/traces":
        return web.Response(content_type="application/x-protobuf")
    asked = msgspec.json.decode(body)
    last = asked["messages"][-1]
    number = int(last["content"].split()[-1])
    if asked["model"] == "counter":
        await asyncio.sleep(DELAY_S)
    if asked.get("stream"):
        digits = b"".join(_DIGIT % digit for digit in b"%0*d" % (CHUNKS, number + 1))
        return web.Response(body=digits + _LAST, content_type="text/event-stream")
    if last["role"] == "tool":
        reply = _REPLY % (b"stop", b'"content":"%d"' % number)
    elif tools := asked.get("tools"):
        reply = _REPLY % (b"tool_calls", _CALL % (tools[0]["function"]["name"].encode(), number))
    else:
        reply = _REPLY % (b"stop", b'"content":"%d"' % (number + 1))
    return web.Response(body=reply, content_type="application/json")


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(
        web.Server(answer, access_log=None), "127.0.0.1", 0, backlog=1024
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # until the benchmark closes the pipe, or dies


@contextlib.contextmanager
def running() -> Iterator[str]:
    """Serve from a process of its own, and give the URL."""
    command = [sys.executable, "-m", "benchmarks.llm_server"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"


if __name__ == "__main__":
    uvloop.run(serve())
