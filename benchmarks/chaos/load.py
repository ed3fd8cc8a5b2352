"""Starts runs at a steady pace, one in five over HTTP, and follows each to its end."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import aiohttp

import rigray
from benchmarks.chaos.ledger import note
from rigray.client.serving import Server

_MAX_IN_FLIGHT = 5000
_BEAT_S = 0.2
_PAUSE_S = 1.0
_STALL_S = 120.0
"""When no run has ended for so long, the load and the faults stop. After as long again, those left count as lost."""


class Load:
    def __init__(self, app: rigray.Deployment, server: Server, ledger: str) -> None:
        self.started = 0
        self.over_http = 0
        self.lasted_s = 0.0
        self.accepted: dict[int, str] = {}
        self.right: set[int] = set()
        self.wrong: dict[int, str] = {}
        self._app, self._server, self._ledger = app, server, ledger

    async def run(self, rate: float, seconds: float, when_all_started: Callable[[], None]) -> None:
        """Start `rate * seconds` runs, which takes longer if too many are in flight, and wait for them."""
        tasks: set[asyncio.Task] = set()
        began, headers = time.monotonic(), {"Authorization": f"Bearer {self._server.token}"}
        connector = aiohttp.TCPConnector(limit=200)
        async with aiohttp.ClientSession(self._server.url, headers=headers, connector=connector) as self._http:
            last_start = began
            while self.started < rate * seconds and (now := time.monotonic()) < last_start + _STALL_S:
                while self.started < min(now - began, seconds) * rate and len(tasks) < _MAX_IN_FLIGHT:
                    last_start = now
                    tasks.add(task := asyncio.create_task(self._follow(self.started)))
                    task.add_done_callback(tasks.discard)
                    self.started += 1
                await asyncio.sleep(_BEAT_S)
            self.lasted_s = time.monotonic() - began
            when_all_started()
            while tasks and (await asyncio.wait(tasks, timeout=_STALL_S))[0]:
                pass
            for task in tasks:
                task.cancel()

    async def _follow(self, number: int) -> None:
        try:
            output = await (self._through_python(number) if number % 5 else self._through_http(number))
            note(self._ledger, number, "caller", output["stamp"])
            if (output["number"], output["amount"]) != (number, 4 * number + 1):
                raise ValueError(f"the output is {output}")
        except Exception as error:
            self.wrong[number] = repr(error)
        else:
            self.right.add(number)

    async def _through_python(self, number: int) -> dict:
        run = await self._app.asubmit(number)  # with no key: the handle itself must not submit twice
        self.accepted[number] = run.id
        while True:
            with contextlib.suppress(rigray.OutcomeUnknown):
                return await run.aresult()
            await asyncio.sleep(_PAUSE_S)

    async def _through_http(self, number: int) -> dict:
        self.over_http += 1
        headers = {"Idempotency-Key": str(number), "Prefer": "respond-async"}
        answer = await self._request("POST", "/v1/runs", json={"input": number}, headers=headers)
        self.accepted[number] = run_id = answer["run_id"]
        while True:
            answer = await self._request("GET", f"/v1/runs/{run_id}/result", headers={"Prefer": "wait=5"})
            if answer["status"] == "succeeded":
                return answer["output"]
            if answer["status"] in ("failed", "cancelled"):
                raise ValueError(answer)
            await asyncio.sleep(_PAUSE_S)

    async def _request(self, method: str, path: str, **options: object) -> dict:
        """Repeat a request as HTTP clients do: after a lost connection, a 429 or a 503."""
        while True:
            with contextlib.suppress(aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError):
                async with self._http.request(method, path, **options) as response:
                    if response.status not in (429, 503):
                        if "run_id" not in (answer := await response.json()):
                            raise ValueError(f"{method} {path} gave {response.status}: {answer}")
                        return answer
            await asyncio.sleep(_PAUSE_S)
