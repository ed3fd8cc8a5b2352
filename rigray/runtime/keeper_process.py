"""The keeper's program: starts an embedded Ray, and detached schedulers in it on request."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import signal
import time
from collections.abc import Sequence

import msgspec

from rigray.errors import RigrayError
from rigray.runtime import embedded, endpoints, keeper, ray_launch, stream
from rigray.runtime.links import Link
from rigray.runtime.ray_actors import find_actor
from rigray.runtime.service import Launch
from rigray.spec.messages import Reply, Request

_CHECK_S = 0.25
_FIRST_REQUEST_S = 10.0
_DRAIN_S = 10.0


class Keeper:
    def __init__(self) -> None:
        self._file = endpoints.home() / keeper.FILE
        self._names: set[str] = set()
        self._links: set[Link] = set()
        self._requests: set[asyncio.Task[None]] = set()
        self._needed_until = time.monotonic() + _FIRST_REQUEST_S
        self._terminated = asyncio.Event()

    async def run(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._terminated.set)
        endpoint, server = await stream.listen("127.0.0.1", secrets.token_urlsafe(32), self._accept)
        endpoints.publish(self._file, endpoint)
        print(f"{time.ctime()}: process {os.getpid()} keeps Ray, whose logs are in {embedded.logs()}", flush=True)
        # Without its file, as when the folder has been deleted, nobody could ever reach it again.
        while self._is_needed() and endpoints.read(self._file) == endpoint and embedded.is_alive():
            await asyncio.sleep(_CHECK_S)
        endpoints.withdraw(self._file, endpoint)
        server.close()
        if embedded.is_alive():
            await asyncio.gather(*(ray_launch.shut_down(name, _DRAIN_S) for name in self._names))

    def _is_needed(self) -> bool:
        if self._terminated.is_set():
            return False
        if self._links or self._requests or time.monotonic() < self._needed_until:
            return True
        self._names = {name for name in self._names if not embedded.is_alive() or find_actor(name) is not None}
        return bool(self._names)

    def _accept(self, link: Link) -> None:
        def receive(requests: Sequence[Request]) -> None:
            self._requests.add(task := asyncio.create_task(self._answer(link, requests[0])))
            task.add_done_callback(self._requests.discard)

        self._links.add(link)
        link.on_messages = receive
        link.on_close = lambda: self._links.discard(link)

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
        self._names.add(launch.name)
        _, is_new = await asyncio.to_thread(ray_launch.start_scheduler, launch)
        return is_new


def main() -> None:
    embedded.start()
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(Keeper().run())


if __name__ == "__main__":
    main()
