"""The `llm` workload's model: after 20 ms it answers a number with the next one. It prints its port and serves."""

import asyncio
import sys

import msgspec
import uvloop
from aiohttp import web

DELAY_S = 0.02
REPLY = (
    b'{"id":"1","object":"chat.completion","created":0,"model":"counter","choices":[{"index":0,"finish_reason":"stop",'
    b'"message":{"role":"assistant","content":"%d"}}],"usage":{"prompt_tokens":9,"completion_tokens":1,"total_tokens":10}}'
)


async def answer(request: web.BaseRequest) -> web.Response:
    prompt = msgspec.json.decode(await request.read())["messages"][-1]["content"]
    await asyncio.sleep(DELAY_S)
    return web.Response(body=REPLY % (int(prompt.split()[-1]) + 1), content_type="application/json")


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(
        web.Server(answer, access_log=None), "127.0.0.1", 0, backlog=1024
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # until the benchmark closes the pipe, or dies


if __name__ == "__main__":
    uvloop.run(serve())
