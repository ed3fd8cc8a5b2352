"""Joins or starts a Ray, and starts or finds a deployment's scheduler actor in it."""

import asyncio
import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator
from typing import Any

import ray
from ray.exceptions import (
    ActorAlreadyExistsError,
    ActorDiedError,
    ActorHandleNotFoundError,
    ActorUnschedulableError,
    RayError,
)

from rigray.errors import AlreadyOwned, BadInput, DeployFailed, Failure, RigrayError, Unavailable, refusal
from rigray.journal.database import is_url, shown
from rigray.journal.sqlite import IN_MEMORY
from rigray.runtime import embedded, machines, stream
from rigray.runtime.links import Link
from rigray.runtime.ray_actors import NAMESPACE, SchedulerActor, find_actor
from rigray.runtime.service import Launch
from rigray.runtime.stream import Endpoint
from rigray.spec.messages import Request

_lock = threading.Lock()
_JOIN_PATIENCE_S = 5.0
_RESTART_PATIENCE_S = 60.0
_NAME_PATIENCE_S = 3.0
"""A scheduler that has just been shut down, or whose owner has just died, keeps its name for a moment."""


def cluster_address(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def outlasts_us(address: str | None) -> bool:
    """Say whether the Ray that `ensure_ray` gives is a cluster, and not one that ends with this process."""
    if ray.is_initialized() and address is None:
        return not embedded.is_ours()
    return bool(cluster_address(address))


def ensure_ray(address: str | None) -> None:
    """Join the Ray that is initialised or addressed, or else start an embedded one."""
    with _lock:
        if ray.is_initialized():
            if address:
                _refuse_another(address)
        elif address := cluster_address(address):
            with _reaching(address):
                embedded.join(address)
        else:
            embedded.start()


def _refuse_another(address: str) -> None:
    """A process can be in one Ray only."""
    if address in ("local", joined := ray.get_runtime_context().gcs_address):
        return
    if embedded.is_ours():
        raise BadInput(
            f"this process runs a Ray of its own, so it cannot also join the one at {address}. "
            "Give that address from the start, or use another process."
        )
    with _reaching(address):
        is_same = address == "auto" or embedded.has_joined(address)
    if not is_same:
        raise BadInput(
            f"this process has joined the Ray at {joined}, so it cannot also join the one at {address}. "
            "Use another process, or connect to the deployment's URL."
        )


@contextlib.contextmanager
def _reaching(address: str) -> Iterator[None]:
    if address.startswith("ray://"):
        raise BadInput(
            "rigray does not work through Ray Client (ray://). "
            "Run this on a machine of the cluster, as `ray job submit` and `ray submit` do."
        )
    try:
        plain = re.fullmatch(r"\[?([^/]+?)\]?:(\d{1,5})", address)
        if plain and not machines.answers((plain[1], int(plain[2])), _JOIN_PATIENCE_S):  # Ray would try for minutes
            raise ConnectionError("nothing answers there")
        yield
    except (OSError, OverflowError, ValueError, RuntimeError, RayError) as error:
        raise Unavailable(f"cannot join the Ray cluster at {address}: {error}") from None


def names() -> list[str]:
    """Return the deployments in this Ray."""
    listed = ray.util.list_named_actors(all_namespaces=True)
    return sorted(entry["name"] for entry in listed if entry["namespace"] == NAMESPACE and "/" not in entry["name"])


def start_scheduler(launch: Launch) -> tuple[Any, bool]:
    """Return a scheduler that listens, and whether it is new. A detached launch joins its like, if that is running."""
    give_up = time.monotonic() + _NAME_PATIENCE_S
    while True:
        if (actor := find_actor(launch.name)) is None:
            with contextlib.suppress(ActorAlreadyExistsError):
                return _started(ray.remote(SchedulerActor).options(**_options(launch)).remote(launch)), True
        elif launch.detached and (terms := _terms(actor)) and terms[1]:
            if terms[0] != shown(launch.store):
                raise AlreadyOwned(
                    f'"{launch.name}" is already deployed, from the store {terms[0]}. '
                    "Give that store, or shut it down first."
                )
            return actor, False
        if time.monotonic() > give_up:
            raise AlreadyOwned(f'"{launch.name}" is already deployed in this Ray. Use rigray.connect("{launch.name}").')
        time.sleep(0.02)


def _options(launch: Launch) -> dict[str, Any]:
    options = {"name": launch.name, "namespace": NAMESPACE, "num_cpus": 0, "enable_task_events": False}
    options |= {"max_restarts": 0 if launch.store == IN_MEMORY else -1}
    options |= {"lifetime": "detached" if launch.detached else None}
    if not is_url(launch.store):  # a file is on this machine
        return options | machines.on(machines.here(), only=True)
    alive, _ = machines.survey()
    return options | (machines.on(machines.choose(alive)) if alive else {})


def _terms(actor: Any) -> tuple[str, bool] | None:
    try:
        terms: tuple[str, bool] | None = ray.get(actor.terms.remote(), timeout=_RESTART_PATIENCE_S)
    except RayError:
        return None
    return terms


def _started(actor: Any) -> Any:
    try:
        answer = ray.get(actor.endpoint.remote())
        if isinstance(answer, Failure):
            raise refusal(answer)
    except BaseException as error:
        ray.kill(actor)
        if isinstance(error, RayError):
            raise DeployFailed(f"the scheduler could not start. Is rigray installed on the cluster? {error}") from None
        raise
    return actor


async def locate(actor: Any) -> Endpoint:
    """Ask a scheduler where it listens. Raises `OSError` while it restarts, and `Unavailable` once it is gone."""
    if not ray.is_initialized():
        raise Unavailable("its Ray has been shut down")
    try:
        answer: Endpoint | Failure = await asyncio.wait_for(actor.endpoint.remote(), 10)
    except ActorDiedError, ActorUnschedulableError:  # the second, if it was pinned to a machine that has died
        raise Unavailable("its scheduler is gone") from None
    except RayError as error:
        raise ConnectionError(str(error)) from None
    if isinstance(answer, Failure):
        raise refusal(answer)
    return answer


def wait_for_scheduler(name: str) -> bool:
    """Wait until a deployment's scheduler, which may be restarting, listens. Return False if there is none."""
    give_up = time.monotonic() + _RESTART_PATIENCE_S
    while (actor := find_actor(name)) is not None and time.monotonic() < give_up:
        try:
            return isinstance(ray.get(actor.endpoint.remote(), timeout=_JOIN_PATIENCE_S), Endpoint)
        except RayError:
            time.sleep(0.1)
    return False


async def until_gone(name: str) -> None:
    """Return once a deployment has ended for good. A scheduler that is restarting keeps its name."""
    while actor := await asyncio.to_thread(find_actor, name):
        with contextlib.suppress(RayError):
            await actor.outlive.remote()
        await asyncio.sleep(0.1)


async def shut_down(name: str, drain_s: float) -> None:
    """Ask a deployment to shut down, and wait until it has."""
    closed = asyncio.Event()

    def connected(link: Link) -> None:
        link.on_close = closed.set
        link.send([Request(1, "shutdown", {"drain_s": drain_s})])

    with contextlib.suppress(OSError, RigrayError):
        if actor := find_actor(name):
            await stream.connect(await locate(actor), connected)
            await asyncio.wait_for(closed.wait(), drain_s + _JOIN_PATIENCE_S)


def kill(actor: Any) -> None:
    if ray.is_initialized():
        with contextlib.suppress(ActorHandleNotFoundError):  # it ended with an earlier Ray of this process
            ray.kill(actor)
