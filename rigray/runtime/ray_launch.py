"""Joins or starts a Ray, and starts or finds a deployment's scheduler actor in it."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import time
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rigray.errors import AlreadyOwned, DeployFailed, Failure, Unavailable, refusal
from rigray.journal.sqlite import IN_MEMORY
from rigray.runtime.ray_actors import NAMESPACE, SchedulerActor, find_actor
from rigray.runtime.service import Launch
from rigray.runtime.stream import Endpoint

_lock = threading.Lock()
_NAME_PATIENCE_S = 3.0
"""A scheduler that has just been shut down, or whose owner has just died, keeps its name for a moment."""


def cluster_address(address: str | None) -> str | None:
    return address or os.environ.get("RAY_ADDRESS")


def ensure_ray(address: str | None) -> None:
    """Join the Ray that is initialised or addressed, or else start an embedded one."""
    with _lock:
        if ray.is_initialized():
            return
        if address := cluster_address(address):
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError, RayError) as error:
                raise Unavailable(f"cannot join the Ray cluster at {address}: {error}") from None
        else:
            from rigray.runtime import embedded

            embedded.start()


def start_scheduler(launch: Launch, *, detached: bool) -> Any:
    options: dict[str, Any] = {"name": launch.name, "namespace": NAMESPACE, "num_cpus": 0, "enable_task_events": False}
    options |= {"max_restarts": 0 if launch.store == IN_MEMORY else -1, "lifetime": "detached" if detached else None}
    if "://" not in launch.store:  # a file is on this machine
        here = ray.get_runtime_context().get_node_id()
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(here, soft=False)
    give_up = time.monotonic() + _NAME_PATIENCE_S
    while find_actor(launch.name) is not None:
        if time.monotonic() > give_up:
            raise AlreadyOwned(f'"{launch.name}" is already deployed in this Ray. Use rigray.connect("{launch.name}").')
        time.sleep(0.02)
    actor = ray.remote(SchedulerActor).options(**options).remote(launch)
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
    except ActorDiedError:
        raise Unavailable("its scheduler is gone") from None
    except RayError as error:
        raise ConnectionError(str(error)) from None
    if isinstance(answer, Failure):
        raise refusal(answer)
    return answer


def kill(actor: Any) -> None:
    if ray.is_initialized():
        ray.kill(actor)
