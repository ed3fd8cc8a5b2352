"""The model and the tool, on loopback. The tool charges whenever it is asked to: it has no idempotency of its own."""

import asyncio
import contextlib
import http.client
import random
from collections import Counter

from aiohttp import web

from benchmarks.chaos.ledger import note

TIMEOUT_S = 5.0
"""Of each step and call. The longer freezes and delays outlast it."""


class Outside:
    def __init__(self, ledger: str, seed: int) -> None:
        self.receipts: dict[int, dict] = {}
        self.troubles: Counter[str] = Counter()
        """How many faults of each kind are on now."""
        self._ledger = ledger
        self._chance = random.Random(seed)

    async def start(self) -> str:
        """Listen, and return the URL."""
        loop = asyncio.get_running_loop()
        server = await loop.create_server(web.Server(self._answer, access_log=None), "127.0.0.1", 0, backlog=1024)
        self._port = server.sockets[0].getsockname()[1]
        return f"http://127.0.0.1:{self._port}"

    def catch_up(self) -> None:
        """From another thread, queue behind the connections that the tool has yet to accept: they may hold charges."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("GET", "/")
            connection.getresponse()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        if request.method == "GET":
            return web.Response()
        try:
            body = await request.json()
        except ConnectionError:
            return web.Response(status=400)
        service = "tool" if request.path == "/charge" else "model"
        trouble = None
        if self.troubles[f"{service} fails"]:
            trouble = self._chance.choice([None, "refuses", "fails before", "fails after", "hangs up"])
        if trouble in ("refuses", "fails before"):
            return web.Response(status=429 if trouble == "refuses" else 500)
        reply = self._charge(body) if service == "tool" else self._complete(body)
        if self.troubles[f"{service} is slow"]:
            await asyncio.sleep(self._chance.uniform(0, 1.3 * TIMEOUT_S))
        if trouble == "hangs up" and request.transport:
            request.transport.abort()
        return web.Response(status=503) if trouble == "fails after" else web.json_response(reply)

    def _charge(self, order: dict) -> dict:
        number = order["number"]
        self.receipts[number] = order | {"stamp": note(self._ledger, number, "charge", order["stamp"])}
        return self.receipts[number]

    def _complete(self, request: dict) -> dict:
        number, seen = request["messages"][-1]["content"].split()
        text = f"{number} {2 * int(number)} {note(self._ledger, int(number), 'ask', seen)}"
        return {
            "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}],
            "usage": {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12},
        }
