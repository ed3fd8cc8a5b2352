"""The keeper's program: starts an embedded Ray, and detached schedulers in it on request."""

import asyncio
import contextlib
import os
import secrets
import signal
import time
from collections.abc import Coroutine
from typing import Any

import msgspec

from rigray.errors import RigrayError
from rigray.runtime import embedded, endpoints, keeper, ray_launch, stream
from rigray.runtime.links import Link
from rigray.runtime.service import Launch
from rigray.spec.messages import Reply, Request

_FILE_CHECK_S = 5.0
_FIRST_REQUEST_S = 10.0
_DRAIN_S = 10.0


class Keeper:
    def __init__(self) -> None:
        self._file = endpoints.home() / keeper.FILE
        self._deployments: dict[str, asyncio.Task[None]] = {}
        """By name, a task that ends when that deployment does."""
        self._links: set[Link] = set()
        self._requests: set[asyncio.Task[None]] = set()
        self._needed_until = time.monotonic() + _FIRST_REQUEST_S
        self._is_terminated = False
        self._changed = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._terminate)
        loop.add_signal_handler(signal.SIGCHLD, self._changed.set)  # Ray's processes are this one's children
        endpoint, server = await stream.listen("127.0.0.1", secrets.token_urlsafe(32), self._accept)
        endpoints.publish(self._file, endpoint)
        print(f"{time.ctime()}: process {os.getpid()} keeps Ray, whose logs are in {embedded.logs()}", flush=True)
        # Without its file, as when the folder has been deleted, nobody could ever reach it again.
        while self._is_needed() and endpoints.read(self._file) == endpoint and embedded.is_alive():
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _FILE_CHECK_S)
        endpoints.withdraw(self._file, endpoint)
        server.close()
        if embedded.is_alive():
            await asyncio.gather(*(ray_launch.shut_down(name, _DRAIN_S) for name in self._deployments))

    def _terminate(self) -> None:
        self._is_terminated = True
        self._changed.set()

    def _is_needed(self) -> bool:
        is_busy = self._links or self._requests or not all(task.done() for task in self._deployments.values())
        return not self._is_terminated and (bool(is_busy) or time.monotonic() < self._needed_until)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._requests.discard)
        task.add_done_callback(lambda _: self._changed.set())
        return task

    def _accept(self, link: Link) -> None:
        def closed() -> None:
            self._links.discard(link)
            self._changed.set()

        self._links.add(link)
        link.on_messages = lambda requests: self._requests.add(self._spawn(self._answer(link, requests[0])))
        link.on_close = closed

    async def _answer(self, link: Link, request: Request) -> None:
        try:
            if request.method == "start":
                result = await self._start(msgspec.convert(request.arguments["launch"], Launch))
            else:
                result = await asyncio.to_thread(ray_launch.wait_for_scheduler, request.arguments["name"])
            link.send([Reply(request.ticket, msgspec.json.encode(result))])
        except RigrayError as error:
            link.send([Reply(request.ticket, None, error.to_failure())])
        finally:
            link.close()

    async def _start(self, launch: Launch) -> bool:
        self._needed_until = 0
        _, is_new = await asyncio.to_thread(ray_launch.start_scheduler, launch)
        earlier = self._deployments.get(launch.name)
        if is_new or earlier is None or earlier.done():  # each watch holds one of the 1,000 calls that an actor takes
            if earlier:
                earlier.cancel()
            self._deployments[launch.name] = self._spawn(ray_launch.until_gone(launch.name))
        return is_new


def main() -> None:
    embedded.start()
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(Keeper().run())


if __name__ == "__main__":
    main()
