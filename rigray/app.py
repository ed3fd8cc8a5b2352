"""`deploy` and `connect`: the one place that assembles a host, a journal, a scheduler and a handle."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rigray.client.connection import Connection, Dial
from rigray.client.deployment import Deployment
from rigray.client.editing import apply_package, change_by_us
from rigray.errors import AlreadyOwned, BadInput, NotFound, suggest
from rigray.journal.sqlite import IN_MEMORY
from rigray.runtime import endpoints, stream
from rigray.runtime.hosts import LocalHost
from rigray.runtime.links import Link, memory_pair
from rigray.runtime.loops import LoopThread
from rigray.runtime.service import Launch, Service
from rigray.spec.revision import Package

if TYPE_CHECKING:
    from rigray.topology.graph import TopologyGraph

DEFAULT_STORE: Any = "default"


@dataclass
class _Owned:
    """A deployment that this process created, and that ends with it."""

    store: str
    host: str
    connection: Connection
    dial: Dial
    handle: Deployment


_owned: dict[str, _Owned] = {}


def deploy(
    graph: TopologyGraph | str | os.PathLike[str],
    *,
    store: str | os.PathLike[str] | None = DEFAULT_STORE,
    host: Literal["ray", "local"] = "ray",
    address: str | None = None,
    force: bool = False,
    start_timeout: float | None = None,
) -> Deployment:
    """Start a graph, or the topology file at a path, and resume its store's unfinished runs.

    `store` is a SQLite file, by default under `.rigray/`; with None, nothing outlives the deployment.
    The `ray` host joins the Ray that is initialised or at `address`, or else starts one on loopback.
    The `local` host runs the nodes in this process, for breakpoints and unit tests.
    A graph that would undo another process's live edit, or a canary, needs `force`.
    `start_timeout` is how many seconds an actor may wait for a place and load its code.
    """
    from rigray.topology.documents import load
    from rigray.topology.freeze import freeze

    if host not in ("ray", "local"):
        raise BadInput(f'there is no host "{host}".{suggest(host, ["ray", "local"])}')
    package = freeze(load(graph) if isinstance(graph, str | os.PathLike) else graph)
    name = package.revision.name
    location = _store_location(store, name)
    owned = _owned.get(name)
    if owned and not owned.connection.gone and (owned.store, owned.host) == (location, host):
        _apply(owned.connection, package, force)  # as when a notebook's cell is run again
        return _handle(name, owned.dial, owned.connection.thread if host == "local" else None)
    launch = Launch(name, location, package.secrets, _endpoint_file(name) if host == "ray" else None, start_timeout)
    thread = LoopThread(f"rigray-{name}")
    try:
        dial, release = _start_local(launch, thread) if host == "local" else _start_on_ray(launch, address)
    except BaseException:
        thread.stop()
        raise
    return _own(launch, host, Connection(name, thread, dial), dial, release, lambda c: _apply(c, package, force))


def _own(
    launch: Launch,
    host: str,
    connection: Connection,
    dial: Dial,
    release: Callable[[], None],
    apply: Callable[[Connection], None],
) -> Deployment:
    def release_all() -> None:
        atexit.unregister(handle.shutdown)
        if launch.name in _owned and _owned[launch.name].handle is handle:
            del _owned[launch.name]
        release()
        connection.thread.stop()

    handle = Deployment(connection, owns=True, release=release_all)
    try:
        connection.open()
    except BaseException:
        release_all()
        raise
    try:
        connection.listen_to_prints()
        apply(connection)
    except BaseException:
        handle.shutdown(drain=0)
        raise
    _owned[launch.name] = _Owned(launch.store, host, connection, dial, handle)
    atexit.register(handle.shutdown, drain=1)
    return handle


def _apply(connection: Connection, package: Package, force: bool) -> None:
    if resumed := apply_package(connection, package, change_by_us("deploy"), force=force).resumed:
        print(f'rigray: "{connection.name}" resumes {resumed} unfinished run{"s" * (resumed > 1)}', file=sys.stderr)


def _store_location(store: str | os.PathLike[str] | None, name: str) -> str:
    if store is None:
        return IN_MEMORY
    if store is DEFAULT_STORE:
        try:
            return str(endpoints.home() / f"{name}.db")
        except OSError as error:
            raise BadInput(
                f"cannot make {error.filename} for the store: {error.strerror}. Give another store."
            ) from None
    return str(store) if "://" in str(store) else str(Path(store).expanduser().resolve())


def _endpoint_file(name: str) -> str | None:
    try:
        endpoints.home()
    except OSError:  # a folder that cannot be written to: others must find the deployment through Ray
        return None
    return str(endpoints.endpoint_file(name))


def _start_local(launch: Launch, thread: LoopThread) -> tuple[Dial, Callable[[], None]]:
    host = LocalHost()
    service = Service(launch, host)
    host.accept = service.accept
    thread.run(service.open(serve=False))
    serving = asyncio.run_coroutine_threadsafe(service.run(), thread.loop)

    async def dial(connected: Callable[[Link], None]) -> None:
        if serving.done():
            raise NotFound("its scheduler has stopped")
        ours, theirs = memory_pair()
        service.accept(theirs)
        connected(ours)

    return dial, lambda: None


def _start_on_ray(launch: Launch, address: str | None) -> tuple[Dial, Callable[[], None]]:
    from rigray.runtime import ray_launch

    ray_launch.ensure_ray(address)
    actor = ray_launch.start_scheduler(launch, detached=False)
    return _dial_actor(actor), lambda: ray_launch.kill(actor)


def _dial_actor(actor: Any) -> Dial:
    from rigray.runtime import ray_launch

    async def dial(connected: Callable[[Link], None]) -> None:
        await stream.connect(await ray_launch.locate(actor), connected)

    return dial


def _dial_file(path: Path) -> Dial:
    async def dial(connected: Callable[[Link], None]) -> None:
        if (endpoint := endpoints.read(path)) is None:
            raise NotFound("it has been shut down")
        await stream.connect(endpoint, connected)

    return dial


def _handle(name: str, dial: Dial, shared_thread: LoopThread | None = None) -> Deployment:
    thread = shared_thread or LoopThread(f"rigray-{name}")
    release: Callable[[], None] = (lambda: None) if shared_thread else thread.stop
    connection = Connection(name, thread, dial)
    try:
        connection.open()
    except BaseException:
        release()
        raise
    return Deployment(connection, owns=False, release=release)


def connect(name: str, *, address: str | None = None) -> Deployment:
    """Get a handle to a running deployment: one made from this folder, or one in the Ray cluster at `address`.

    Closing the handle leaves the deployment running.
    """
    if address is None and (owned := _owned.get(name)) and not owned.connection.gone:
        return _handle(name, owned.dial, owned.connection.thread if owned.host == "local" else None)
    if address is None and (path := endpoints.endpoint_file(name)).exists():
        try:
            return _handle(name, _dial_file(path))
        except (OSError, NotFound):
            pass  # the file of a deployment that was killed
    if address or os.environ.get("RAY_ADDRESS") or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        from rigray.runtime import ray_actors, ray_launch

        ray_launch.ensure_ray(address)
        if actor := ray_actors.find_actor(name):
            return _handle(name, _dial_actor(actor))
    raise NotFound(
        f'no deployment "{name}" is running from this folder or in this Ray. For a cluster, give its address.'
    )


def join_live(
    graph: TopologyGraph, *, store: str | None = DEFAULT_STORE, address: str | None = None
) -> Deployment | None:
    """Return a handle to the running deployment of this very graph, if there is one."""
    from rigray.topology.freeze import freeze

    try:
        app = connect(graph.id, address=address)
    except NotFound:
        return None
    with contextlib.ExitStack() as stack:
        stack.enter_context(app)
        if (
            store is not DEFAULT_STORE
            and "://" not in str(store)
            and app.status().store != _store_location(store, graph.id)
        ):
            return None
        if apply_package(app._connection, freeze(graph), change_by_us("deploy"), force=False, dry_run=True).changed:
            raise AlreadyOwned(
                f'"{graph.id}" is running with a different graph. Apply this one to it first, or shut it down.'
            )
        app._connection.listen_to_prints()
        stack.pop_all()
    return app
