"""The ways in. Each sends the inputs, with the meter running for just that, and returns the outputs."""

import asyncio
import concurrent.futures
import functools
import os
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import redis
from msgspec import json

import rigray
from benchmarks import processes

API_PATH = "/run"


@dataclass
class Cost:
    wall_s: float = 0
    cpu_s: float = 0
    """Of the caller, and all of the deployment's and Ray's processes."""
    caller_s: float = 0
    scheduler_s: float = 0


class Interfaces:
    """The deployment is of `file`, whose Redis source, if it has one, reads the stream of the deployment's name."""

    def __init__(self, app: rigray.Deployment, file: Path, in_flight: int, redis_url: str | None) -> None:
        self._app, self._file, self._in_flight, self._redis_url = app, file, in_flight, redis_url
        self._scheduler = psutil.Process(app.status().pid)
        self._cost = Cost()

    def send(self, interface: str, inputs: list[Any]) -> tuple[list[Any], Cost]:
        self._cost = Cost()
        return getattr(self, f"_by_{interface}")(inputs), self._cost

    @contextmanager
    def _meter(self, sign: int = 1) -> Iterator[None]:
        def count(sign: int) -> None:
            self._cost.cpu_s += sign * processes.cpu_s(tree)
            self._cost.caller_s += sign * processes.cpu_s(tree[:1])
            self._cost.scheduler_s += sign * processes.cpu_s([self._scheduler])

        tree = processes.tree(os.getpid())
        count(-sign)
        started = time.perf_counter()
        yield
        self._cost.wall_s += sign * (time.perf_counter() - started)
        count(sign)

    @functools.cached_property
    def _url(self) -> str:
        return self._app.serve(port=0).url

    async def _in_tasks(self, run: Callable[[Any], Awaitable[Any]], inputs: list[Any]) -> list[Any]:
        outputs, left = [None] * len(inputs), enumerate(inputs)

        async def caller() -> None:
            for index, value in left:
                outputs[index] = await run(value)

        with self._meter():
            await asyncio.gather(*(caller() for _ in range(self._in_flight)))
        return outputs

    def _in_threads(self, run: Callable[[Any], Any], inputs: list[Any]) -> list[Any]:
        with concurrent.futures.ThreadPoolExecutor(self._in_flight) as pool, self._meter():
            return list(pool.map(run, inputs))

    def _by_async(self, inputs: list[Any]) -> list[Any]:
        return asyncio.run(self._in_tasks(self._app.arun, inputs))

    def _by_threads(self, inputs: list[Any]) -> list[Any]:
        return self._in_threads(self._app.run, inputs)

    def _by_imap(self, inputs: list[Any]) -> list[Any]:
        with self._meter():
            return list(self._app.imap(inputs, window=self._in_flight))

    def _by_stream(self, inputs: list[Any]) -> list[Any]:
        def follow(value: Any) -> Any:
            list((run := self._app.submit(value)).stream())
            return run.result()

        return self._in_threads(follow, inputs)

    def _by_cli(self, inputs: list[Any]) -> list[Any]:
        """The command joins the running deployment. What it costs with only one line is taken off."""
        command = [sys.executable, "-m", "rigray", "run", self._file, "--inputs", "inputs.jsonl"]
        for sign, lines in [(-1, inputs[:1]), (1, inputs[:1] + inputs)]:
            Path("inputs.jsonl").write_bytes(json.Encoder().encode_lines(lines))
            with open("outputs.jsonl", "wb") as outputs, self._meter(sign):
                done = subprocess.run(command, stdout=outputs, stderr=subprocess.PIPE, text=True)
            if done.returncode:
                raise AssertionError(done.stderr)
        return json.Decoder().decode_lines(Path("outputs.jsonl").read_bytes())[1:]

    def _by_http(self, inputs: list[Any]) -> list[Any]:
        async def post_all(url: str) -> list[Any]:
            async def post(value: Any) -> Any:
                async with session.post(url, data=json.encode(value), raise_for_status=True) as response:
                    return json.decode(await response.read())["output"]

            async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
                return await self._in_tasks(post, inputs)

        return asyncio.run(post_all(self._url + API_PATH))

    def _by_redis(self, inputs: list[Any]) -> list[Any]:
        """Timed until every message is acknowledged and every run has ended. The outputs are read afterwards."""
        stream, _ = self._app.name, self._url
        with redis.from_url(self._redis_url) as client, self._meter():
            pipeline = client.pipeline(transaction=False)
            for value in inputs:
                pipeline.xadd(stream, {"body": json.encode(value)})
            last, give_up = pipeline.execute()[-1], time.monotonic() + 60
            while not any(g["last-delivered-id"] == last and not g["pending"] for g in client.xinfo_groups(stream)):
                if time.monotonic() > give_up:
                    raise AssertionError("the messages were not all taken within a minute")
                time.sleep(0.01)
            while self._app.status().active_runs:
                time.sleep(0.01)
        runs: list[Any] = []
        while left := len(inputs) - len(runs):
            runs += self._app.runs(limit=min(left, 500), before=runs[-1].id if runs else None)
        return [self._app.get_run(run.id).result() for run in reversed(runs)]
