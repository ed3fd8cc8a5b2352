"""Durable intake by webhook and from Redis, beside the Python API, on the same one-node topology.

Each figure counts from the first input until every run has succeeded, and every output is then checked in the store.
The senders, and redis-server, share the machine and are part of the time.
"""

import argparse
import asyncio
import contextlib
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import redis
import uvloop
from redis.backoff import ConstantBackoff
from redis.retry import Retry

import rigray
from benchmarks import work
from rigray.journal.reader import JournalReader

IN_FLIGHT = 256
TOKEN = "the-benchmarks-token"
STREAM = "numbers"
API = "Python API"
_REQUEST = (
    b"POST /hook HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
)
_ADD_NUMBERS = "for n = tonumber(ARGV[1]), tonumber(ARGV[2]) do redis.call('XADD', KEYS[1], '*', 'body', n) end"

Send = Callable[[range], Awaitable[None]]


class Poster(asyncio.Protocol):
    """One connection with one post under way. A client library would cost more than the server does."""

    def __init__(self, host: str, numbers: Iterator[int]) -> None:
        self.done = asyncio.get_running_loop().create_future()
        self._host, self._numbers, self._reply = host.encode(), numbers, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._post(next(self._numbers, None))

    def _post(self, number: int | None) -> None:
        self._number = number
        if number is None:
            self.done.set_result(None)
            self._transport.close()
        else:
            body = b"%d" % number
            self._transport.write(_REQUEST % (self._host, TOKEN.encode(), len(body), body))

    def data_received(self, data: bytes) -> None:
        self._reply += data
        if not self._reply.rstrip().endswith(b"}"):
            return
        reply, self._reply = self._reply, b""
        if reply.startswith(b"HTTP/1.1 202"):
            self._post(next(self._numbers, None))
        elif reply.startswith(b"HTTP/1.1 429"):
            asyncio.get_running_loop().call_later(0.05, self._post, self._number)
        else:
            self.done.set_exception(AssertionError(reply.decode()))

    def connection_lost(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(error or ConnectionError("the server hung up"))


@contextlib.contextmanager
def redis_server(folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--appendonly", "yes", "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            with redis.Redis("127.0.0.1", port, retry=Retry(ConstantBackoff(0.05), 200)) as client:
                client.ping()
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


def topology(redis_url: str) -> rigray.TopologyGraph:
    sources = [
        {"type": "webhook", "path": "/hook", "tokens": [TOKEN]},
        {"type": "redis", "url": redis_url, "stream": STREAM},
    ]
    return rigray.TopologyGraph.chain("intake", work.add_one, execution={"pool": 256}, events={"sources": sources})


def senders(app: rigray.Deployment, url: str, client: redis.Redis) -> dict[str, Send]:
    async def by_api(numbers: range) -> None:
        async def caller(left: Iterator[int]) -> None:
            for number in left:
                await app.arun(number)

        await asyncio.gather(*map(caller, [iter(numbers)] * IN_FLIGHT))

    async def by_webhook(numbers: range) -> None:
        loop, place, left = asyncio.get_running_loop(), urlsplit(url), iter(numbers)

        async def poster() -> None:
            _, protocol = await loop.create_connection(lambda: Poster(place.netloc, left), place.hostname, place.port)
            await protocol.done

        await asyncio.gather(*(poster() for _ in range(IN_FLIGHT)))

    async def by_redis(numbers: range) -> None:
        for start in numbers[::1000]:
            client.eval(_ADD_NUMBERS, 1, STREAM, start, min(start + 1000, numbers.stop) - 1)

    return {API: by_api, "webhook": by_webhook, "Redis": by_redis}


async def measure(send: Send, journal: JournalReader, count: int) -> float:
    """Return runs a second."""
    before, started = journal.last_run_number(), time.perf_counter()
    numbers = range(before, before + count)
    await send(numbers)
    running = "status != 'succeeded' AND status = 'running' LIMIT 1"
    while journal.last_run_number() < numbers.stop or journal.runs(running):
        await asyncio.sleep(0.005)
    elapsed_s = time.perf_counter() - started
    found = sorted((int(run.header.input), run.output) for run in journal.runs("number > ?", [before]))
    if found != [(number, b"%d" % (number + 1)) for number in numbers]:
        raise AssertionError("an input was lost, ran twice, or gave a wrong output")
    return count / elapsed_s


async def compare(count: int, rounds: int) -> dict[str, list[float]]:
    with contextlib.ExitStack() as stack:
        # /tmp may be memory, which needs no fsync.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=".")))
        redis_url = stack.enter_context(redis_server(folder))
        app = stack.enter_context(rigray.deploy(topology(redis_url), store=folder / "rigray.db"))
        journal = stack.enter_context(contextlib.closing(JournalReader.open(str(folder / "rigray.db"))))
        ways = senders(app, app.serve(port=0, token=TOKEN).url, stack.enter_context(redis.from_url(redis_url)))
        for send in ways.values():
            await measure(send, journal, min(count, 2000))
        figures: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(rounds):
            for name, send in ways.items():
                figures[name].append(await measure(send, journal, count))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intake", description=__doc__)
    parser.add_argument("--events", type=int, default=30_000, help="how many go each way in each round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    figures = uvloop.run(compare(arguments.events, arguments.rounds))
    for name, rates in figures.items():
        median, spread = statistics.median(rates), f"({min(rates):,.0f} to {max(rates):,.0f})"
        share = "" if name == API else f"{median / statistics.median(figures[API]):.2f} of the API's rate"
        print(f"{name:12} {median:9,.0f} runs/s {spread:22} {share}".rstrip())


if __name__ == "__main__":
    main()
