"""The ingress as a Ray actor: Ray restarts it, it outlives its scheduler's restarts, and it exits when that is gone."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError

from rigray.errors import BadInput, DeployFailed, Failure, RigrayError, refusal
from rigray.runtime import machines, stream
from rigray.runtime.ingress_places import Address, Server, new_server
from rigray.runtime.links import Link
from rigray.runtime.loops import LoopThread
from rigray.runtime.ray_actors import NAMESPACE, adopt_environment, calm_collector, exit_actor, find_actor
from rigray.runtime.ray_launch import locate
from rigray.runtime.service import Launch

log = logging.getLogger("rigray")
_REBIND_PAUSE_S = 0.5
_LINGER_S = 5.0
"""An ingress that could not start waits so long to be asked why."""


class IngressActor:
    """A thin shell around the server."""

    def __init__(self, launch: Launch, address: Address, scheduler: Any) -> None:
        adopt_environment(launch.environment)
        if launch.log_file:
            log.addHandler(logging.FileHandler(launch.log_file, encoding="utf-8"))
        self._name = launch.name
        self._address = address
        self._scheduler = scheduler
        self._was_restarted = ray.get_runtime_context().was_current_actor_reconstructed
        self._server: Server | None = None
        self._thread = LoopThread("rigray-ingress")
        self._started = asyncio.run_coroutine_threadsafe(self._start(), self._thread.loop)

    async def _dial(self, connected: Callable[[Link], None]) -> None:
        await stream.connect(await locate(self._scheduler), connected)

    async def _start(self) -> Failure | None:
        while True:
            server = new_server(self._name, self._address, self._thread, self._dial)
            try:
                await server.start()
            except RigrayError as error:
                if not (self._was_restarted and isinstance(error, BadInput)):
                    asyncio.get_running_loop().call_later(_LINGER_S, exit_actor)
                    return error.to_failure()
                log.warning("%s", error)  # its last process may hold the port for a moment
                await asyncio.sleep(_REBIND_PAUSE_S)
            else:
                calm_collector()
                self._server, self._serving = server, asyncio.create_task(self._serve(server))
                return None

    async def _serve(self, server: Server) -> None:
        try:
            await server.run()
        except Exception:
            log.exception("the ingress failed, and is restarted")
            ray.kill(ray.get_runtime_context().current_actor, no_restart=False)
        else:
            exit_actor()

    async def started(self) -> Address | Failure:
        """Return where it listens, once it does, or why it cannot."""
        return await asyncio.wrap_future(self._started) or self._address

    async def stop_intake(self) -> None:
        """Take no more work."""
        if self._server:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._server.stop_intake(), self._thread.loop))


class OnRay:
    """Places the ingress beside the scheduler. Its name holds the scheduler's id, which a restart keeps."""

    def __init__(self, launch: Launch) -> None:
        self.lock = asyncio.Lock()
        self._launch = dataclasses.replace(launch, store="", secrets={})
        self._context = ray.get_runtime_context()
        self._actor_name = f"{launch.name}/ingress/{self._context.get_actor_id()}"

    async def address(self) -> Address | None:
        actor = await asyncio.to_thread(find_actor, self._actor_name)
        return actor and await self._started(actor)

    async def start(self, address: Address) -> None:
        def create() -> Any:
            # Detached, since other actors die with their creator even if it restarts.
            settings = {"name": self._actor_name, "namespace": NAMESPACE, "lifetime": "detached", "num_cpus": 0}
            settings |= {"max_restarts": -1, "max_task_retries": 3, "enable_task_events": False}
            settings |= machines.on(machines.here())
            actor_class = ray.remote(IngressActor).options(**settings)
            return actor_class.remote(self._launch, address, self._context.current_actor)

        await self._started(await asyncio.to_thread(create))

    async def _started(self, actor: Any) -> Address:
        try:
            answer: Address | Failure = await actor.started.remote()
        except RayError as error:
            answer = DeployFailed(f"the ingress could not start: {error}").to_failure()
        if isinstance(answer, Failure):
            await asyncio.to_thread(ray.kill, actor)
            raise refusal(answer)
        return answer

    async def stop_intake(self) -> None:
        if actor := await asyncio.to_thread(find_actor, self._actor_name):
            with contextlib.suppress(RayError):
                await actor.stop_intake.remote()
