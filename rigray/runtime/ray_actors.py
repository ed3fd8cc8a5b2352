"""The two Ray actors: the scheduler, and the node. Each is a thin shell around code that knows nothing of Ray."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import functools
import gc
import logging
import os
import secrets
import signal
import sys
import threading
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import ray
from ray.experimental import internal_kv

from rigray.errors import Failure, RigrayError, Unavailable
from rigray.runtime import endpoints, stream
from rigray.runtime.links import Link
from rigray.runtime.loops import LoopThread
from rigray.runtime.prints import Caught
from rigray.runtime.worker import Assignment, Worker

if TYPE_CHECKING:
    from rigray.runtime.service import Launch

NAMESPACE = "rigray"
_ORPHAN_CHECK_S = 1.0
_PR_SET_PDEATHSIG = 1


def find_actor(name: str) -> Any:
    try:
        return ray.get_actor(name, namespace=NAMESPACE)
    except ValueError:
        return None


def exit_actor() -> None:
    ray.kill(ray.get_runtime_context().current_actor)


def adopt_environment(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    with contextlib.suppress(KeyError, OSError):  # a deployment may outlast its folder
        os.chdir(environment["PWD"])
    sys.path += [path for path in environment.get("PYTHONPATH", "").split(os.pathsep) if path and path not in sys.path]


def calm_collector() -> None:
    """Steps make many short-lived objects. Looking for cycles among them less often saves a tenth of the time."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def _let_forks_be_terminated() -> None:
    """A fork would inherit Ray's handler of SIGTERM, and a `multiprocessing.Pool` would wait for it for ever."""

    def in_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock()

    unblock = functools.partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, [signal.SIGTERM])
    block = functools.partial(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGTERM])
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=in_child)


class SchedulerActor:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._is_closed = False
        adopt_environment(launch.environment)
        calm_collector()
        if launch.log_file:
            with open(launch.log_file, "ab") as log:
                os.dup2(log.fileno(), 2)
        # Credentials are not stored. Those of later edits wait for a restart in Ray's memory, beside `launch`.
        self._secrets_key = f"rigray/{ray.get_runtime_context().get_actor_id()}"
        with warnings.catch_warnings(action="ignore"):  # Ray warns of its own use of a deprecated name
            self._was_restarted = ray.get_runtime_context().was_current_actor_reconstructed
        self._started = asyncio.run_coroutine_threadsafe(self._start(), LoopThread("rigray-scheduler").loop)

    async def _start(self) -> stream.Endpoint | Failure:
        from rigray.runtime.ray_host import RayHost
        from rigray.runtime.service import Service

        launch = self._launch
        host = RayHost(launch)
        service = Service(launch, host)
        if self._was_restarted and (kept := internal_kv._internal_kv_get(self._secrets_key)):
            service.secrets.update(msgspec.json.decode(kept))
        service.secrets.on_change = lambda now: internal_kv._internal_kv_put(
            self._secrets_key, msgspec.json.encode(now)
        )
        service.on_closed = lambda: self._closed(host.endpoint)
        host.endpoint, self._server = await stream.listen(
            ray.util.get_node_ip_address(), secrets.token_urlsafe(32), service.accept
        )
        try:
            if not self._was_restarted:
                await service.open(serve=False)
            elif not await service.reopen(serve=True):
                exit_actor()
        except RigrayError as error:
            return error.to_failure()
        if launch.endpoint_file:
            endpoints.publish(Path(launch.endpoint_file), host.endpoint)
        calm_collector()
        self._serving = asyncio.create_task(self._serve(service))
        return host.endpoint

    def _closed(self, endpoint: stream.Endpoint) -> None:
        self._is_closed = True
        if self._launch.endpoint_file:
            endpoints.withdraw(Path(self._launch.endpoint_file), endpoint)
        internal_kv._internal_kv_del(self._secrets_key)

    async def _serve(self, service: Any) -> None:
        try:
            await service.run()
            await asyncio.sleep(0.05)  # for the last frames to leave
        except Exception:
            logging.getLogger("rigray").exception("the scheduler failed")
        exit_actor()

    async def endpoint(self) -> stream.Endpoint | Failure:
        if self._is_closed:
            return Unavailable("it has been shut down").to_failure()
        return await asyncio.wrap_future(self._started)

    async def outlive(self) -> None:
        """Never return, so that the caller's error says when this process has ended."""
        await asyncio.Event().wait()

    async def terms(self) -> tuple[str, bool] | None:
        """Return its store, as it is shown, and whether it is detached. One that is on its way out has none."""
        from rigray.journal.database import shown

        return None if self._is_closed else (shown(self._launch.store), self._launch.detached)


class NodeActor:
    """Starts empty, so that one can be kept warm for whichever node next needs an actor."""

    def __init__(self, scheduler_name: str, environment: dict[str, str]) -> None:
        adopt_environment(environment)
        calm_collector()
        if sys.platform == "linux":  # if its raylet dies, Ray ends it from here on, and its child processes too
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, 0)
            _let_forks_be_terminated()
        self._scheduler_name = scheduler_name
        self._worker: Worker | None = None
        self._attached = threading.Event()
        self._detached = threading.Event()
        self._detached.set()
        threading.Thread(target=self._exit_if_orphaned, daemon=True).start()

    def _exit_if_orphaned(self) -> None:
        """A scheduler that is restarting keeps its name, so its workers wait for it."""
        while self._detached.wait():
            if find_actor(self._scheduler_name) is None:
                exit_actor()
            self._attached.wait(_ORPHAN_CHECK_S)

    async def ready(self, warm: bool) -> None:
        if warm:
            import pydantic

            pydantic.TypeAdapter(list[int])
            __import__("rigray.nodes.function")
            __import__("rigray.spec.expressions")

    async def load(self, assignment: Assignment) -> Failure | None:
        try:
            self._worker = worker = Worker(assignment, shared_process=False)
            # Kept, since a node may wrap their buffers and drop them, which would close those.
            self._streams = Caught(worker.lines, stderr=False), Caught(worker.lines, stderr=True)
            sys.stdout, sys.stderr = self._streams
            await worker.load()
        except RigrayError as error:
            return error.to_failure()
        calm_collector()
        return None

    async def worker_id(self) -> tuple[str, str, str] | None:
        """Return the id, lane and machine of a worker that has served a scheduler."""
        worker, machine = self._worker, ray.get_runtime_context().get_node_id()
        return (worker.assignment.worker, worker.assignment.lane, machine) if worker and worker.link else None

    async def attach(self, endpoint: stream.Endpoint, epoch: int) -> dict[str, str] | None:
        """Connect to a scheduler, unless a later one has been here. Return the worker's credentials."""
        worker = self._worker
        if worker is None or epoch < worker.epoch:
            return None
        worker.epoch = epoch

        def connected(link: Link) -> None:
            worker.attach(link)
            link.on_close = lambda: self._set_attached(False) if worker.link is link else None
            self._set_attached(True)

        await stream.connect(endpoint, connected)
        return worker.assignment.secrets

    def _set_attached(self, attached: bool) -> None:
        (self._detached if attached else self._attached).clear()
        (self._attached if attached else self._detached).set()

    async def close(self) -> None:
        if self._worker:
            await self._worker.close()
