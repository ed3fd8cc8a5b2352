"""The `ray` host: places, finds and ends node actors. Their steps travel on the stream, not through Ray."""

import asyncio
import contextlib
import functools
import os
import secrets
from collections import Counter
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError

from rigray.errors import DeployFailed, refusal
from rigray.journal.database import shown
from rigray.runtime import embedded, machines
from rigray.runtime.ray_actors import NAMESPACE, NodeActor, find_actor
from rigray.runtime.service import Launch
from rigray.runtime.stream import Endpoint
from rigray.runtime.worker import Assignment
from rigray.spec.revision import Version
from rigray.spec.secrets import references, reveal
from rigray.spec.values import digest

PLACEMENT_TIMEOUT_S = 20.0
"""How long an actor that reserves resources may wait for them."""
START_TIMEOUT_S = 600.0
"""How long an actor may take to start: installing its `runtime_env`, importing its code and building its class."""
_CLOSE_TIMEOUT_S = 3.0
_SPARE_PATIENCE_S = 5.0
_FIRST_SPARE_DELAY_S = 1.0
"""A short script is over before a spare actor could be of use."""
_SPARE = "spare"
_RAY_NAMES = {"cpu": "CPU", "num_cpus": "CPU", "gpu": "GPU", "num_gpus": "GPU"}
_OWN_PYTHON = {"pip", "uv", "conda", "py_executable"}
_SET_BY_ACTIVATION = {"PATH", "VIRTUAL_ENV", "CONDA_PREFIX"}


@functools.cache
def _node_class() -> Any:
    return ray.remote(NodeActor)


class RayHost:
    endpoint: Endpoint

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._prefix = f"{launch.name}/{digest(shown(launch.store), 8)}/"
        self._actors: dict[str, tuple[asyncio.Future[tuple[Any, Any]], str]] = {}
        """By worker id, the actor as it is being created, and its lane."""
        self._machines: dict[str, str] = {}
        """By worker id, the machine that it was sent to."""
        self._spare: asyncio.Task[Any] | None = None
        self._spare_timer: asyncio.TimerHandle | None = None
        self._spare_delay_s = _FIRST_SPARE_DELAY_S
        self._is_closed = False

    async def _create(
        self, options: dict[str, Any], environment: dict[str, str], *, warm: bool = False
    ) -> tuple[Any, Any]:
        """Return a new actor, and a reference that is ready when it is."""

        def create() -> tuple[Any, Any]:
            # Detached, since other actors die with their creator even if it restarts. They exit by themselves.
            name = self._prefix + secrets.token_hex(6)
            settings = {"name": name, "namespace": NAMESPACE, "lifetime": "detached", "enable_task_events": False}
            actor = (
                _node_class().options(**{"num_cpus": 0, **settings, **options}).remote(self.launch.name, environment)
            )
            return actor, actor.ready.remote(warm)

        return await asyncio.to_thread(create)

    async def _place(
        self, worker: str, lane: str, options: dict[str, Any], environment: dict[str, str]
    ) -> tuple[Any, Any]:
        """Create an actor where its version has fewest. Only Ray knows where resources are free, so it places those."""
        alive, silent = await asyncio.to_thread(machines.survey)
        if options.keys() - {"runtime_env"} or not alive:
            return await self._create(
                options | {"scheduling_strategy": "SPREAD"} | machines.away_from(silent), environment
            )
        placed = [(self._machines.get(other, ""), its_lane) for other, (_, its_lane) in self._actors.items()]
        replicas = Counter(machine for machine, its_lane in placed if its_lane == lane)
        chosen = machines.choose(alive, replicas, Counter(machine for machine, _ in placed))
        self._machines[worker] = chosen
        return await self._create(options | machines.on(chosen, only=True), environment, warm=worker == _SPARE)

    async def _take(self, spare: asyncio.Task[tuple[Any, Any]], worker: str, lane: str) -> tuple[Any, Any]:
        """Use the spare actor, unless it is silent, or it or its machine has been lost."""
        actor, ready = await spare
        self._machines[worker] = its_machine = self._machines.pop(_SPARE, "")
        alive, _ = await asyncio.to_thread(machines.survey)
        with contextlib.suppress(RayError, TimeoutError):
            if any(machine.id == its_machine for machine in alive):
                await asyncio.wait_for(actor.ready.remote(False), _SPARE_PATIENCE_S)
                return actor, ready
        await asyncio.to_thread(ray.kill, actor)
        return await self._place(worker, lane, {}, self.launch.environment)

    async def start(self, assignment: Assignment, epoch: int) -> None:
        version = assignment.version
        timeout_s = self.launch.start_timeout_s
        options = _options(version, assignment.secrets)
        subject = f'node "{version.node}"'
        if version.resources and timeout_s is None:
            await asyncio.to_thread(check_fit, version)
        is_replica = any(lane == assignment.lane for _, lane in self._actors.values())
        if self._spare is not None and not options and not is_replica:
            creating = asyncio.create_task(self._take(self._spare, assignment.worker, assignment.lane))
            self._spare = None
        else:
            environment = _environment(self.launch.environment, version, assignment.secrets)
            creating = asyncio.create_task(self._place(assignment.worker, assignment.lane, options, environment))
        self._actors[assignment.worker] = (creating, assignment.lane)
        waiting_for = (
            f"was not given {version.resources}; other actors may hold them" if version.resources else "got no actor"
        )
        try:
            actor, ready = await asyncio.shield(creating)
            placement_s = PLACEMENT_TIMEOUT_S if version.resources and not version.runtime_env else START_TIMEOUT_S
            await asyncio.wait_for(ready, waited_s := timeout_s or placement_s)
            waiting_for = "did not finish loading"
            failure = await asyncio.wait_for(actor.load.remote(assignment), waited_s := timeout_s or START_TIMEOUT_S)
            if failure is None:
                waiting_for = "did not reach the scheduler"
                await asyncio.wait_for(self.reattach(assignment.worker, epoch), waited_s)
        except TimeoutError:
            raise DeployFailed(
                f"after {waited_s:g} s, {subject} {waiting_for}. To wait longer, deploy with start_timeout"
            ) from None
        except (RayError, ValueError, TypeError, RuntimeError) as error:
            raise DeployFailed(f"{subject} cannot start: {error}") from None
        if failure:
            raise refusal(failure)

    async def survivors(self) -> list[str]:
        """Find this store's actors. Those that hold no worker, such as a spare, are ended."""

        def find() -> list[Any]:
            listed = ray.util.list_named_actors(all_namespaces=True)
            names = [entry["name"] for entry in listed if entry["namespace"] == NAMESPACE]
            return [actor for name in names if name.startswith(self._prefix) and (actor := find_actor(name))]

        async def identify(actor: Any) -> None:
            worker, is_silent = None, False
            try:
                worker = await asyncio.wait_for(actor.worker_id.remote(), _CLOSE_TIMEOUT_S)
            except (RayError, TimeoutError) as error:
                is_silent = not isinstance(error, ActorDiedError)
            if worker is None:
                await asyncio.to_thread(ray.kill, actor)
                await asyncio.sleep(embedded.kill_delay_s() if is_silent else 0)
            else:
                found: asyncio.Future[tuple[Any, Any]] = asyncio.Future()
                found.set_result((actor, None))
                self._actors[worker[0]] = (found, worker[1])
                self._machines[worker[0]] = worker[2]

        self._actors, self._machines, self._spare = {}, {}, None
        await asyncio.gather(*map(identify, await asyncio.to_thread(find)))
        return list(self._actors)

    async def reattach(self, worker: str, epoch: int) -> dict[str, str]:
        try:
            actor, _ = await self._actors[worker][0]
            given: dict[str, str] | None = await actor.attach.remote(self.endpoint, epoch)
        except (RayError, KeyError) as error:
            raise DeployFailed(f"an actor could not reach the scheduler at {self.endpoint.url}: {error}") from None
        if given is None:
            raise DeployFailed("an actor belongs to a later scheduler")
        return given

    async def stop(self, worker: str, *, force: bool) -> None:
        self._machines.pop(worker, None)
        if entry := self._actors.pop(worker, None):
            await asyncio.shield(self._end(entry[0], force=force))
            await asyncio.sleep(embedded.kill_delay_s() if force else 0)

    async def _end(self, creating: asyncio.Future[tuple[Any, Any]], *, force: bool) -> None:
        with contextlib.suppress(RayError, ValueError, TypeError, RuntimeError):
            actor, _ = await creating
            with contextlib.suppress(RayError, TimeoutError):
                if not force:
                    await asyncio.wait_for(actor.close.remote(), _CLOSE_TIMEOUT_S)
            await asyncio.to_thread(ray.kill, actor)

    def settled(self) -> None:
        """Keep one empty actor warm, so that a swap or a replacement need not wait for a process to start."""

        def make_spare() -> None:
            self._spare_timer = None
            if self._spare is None and not self._is_closed:
                self._spare = asyncio.create_task(self._place(_SPARE, _SPARE, {}, self.launch.environment))

        if self._spare is None and self._spare_timer is None:
            self._spare_timer = asyncio.get_running_loop().call_later(self._spare_delay_s, make_spare)
            self._spare_delay_s = 0.05

    async def close(self) -> None:
        self._is_closed = True
        spare = [self._end(self._spare, force=True)] if self._spare else []
        await asyncio.gather(*spare, *(self.stop(worker, force=False) for worker in list(self._actors)))


def _amounts(version: Version) -> dict[str, float]:
    return {_RAY_NAMES.get(name.lower(), name): amount for name, amount in version.resources.items()}


def _options(version: Version, given: dict[str, str]) -> dict[str, Any]:
    custom = _amounts(version)
    options = {
        "num_cpus": custom.pop("CPU", None),
        "num_gpus": custom.pop("GPU", None),
        "memory": custom.pop("memory", None),
        "resources": custom,
        "runtime_env": reveal(version.runtime_env, given),
    }
    return {name: setting for name, setting in options.items() if setting}


def _environment(deployers: dict[str, str], version: Version, given: dict[str, str]) -> dict[str, str]:
    """Return the variables that an actor sets for itself, after Ray has applied its `runtime_env`."""
    own = version.runtime_env.get("env_vars")
    own = own if isinstance(own, dict) else {}  # Ray says what is wrong with anything else
    variables = {name: value for name, value in deployers.items() if name not in own}
    if "working_dir" in version.runtime_env:
        variables.pop("PWD", None)
    if version.runtime_env.keys() & _OWN_PYTHON:
        variables = {name: value for name, value in variables.items() if name not in _SET_BY_ACTIVATION}
        if paths := variables.get("PYTHONPATH"):
            others = [path for path in paths.split(os.pathsep) if not path.endswith(("site-packages", "dist-packages"))]
            variables["PYTHONPATH"] = os.pathsep.join(others)
    # Ray takes a "$" in a credential for the start of a variable.
    return variables | {name: reveal(value, given) for name, value in own.items() if references(value)}


def check_fit(version: Version) -> None:
    """Raise `DeployFailed` if no machine has the resources that a version asks for."""
    wanted = _amounts(version)
    if not any(machine.fits(wanted) for machine in machines.listed()):
        asked = ", ".join(f"{amount:g} {name}" for name, amount in wanted.items())
        raise DeployFailed(
            f'node "{version.node}" asks for {asked}, and no machine in the cluster has that. '
            "If the cluster adds machines on demand, deploy with start_timeout to wait for one."
        )
