"""`deploy` and `connect`: the one place that assembles a host, a journal, a scheduler and a handle."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import importlib
import logging
import math
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rigray.client.connection import Connection, Dial
from rigray.client.deployment import Deployment
from rigray.client.editing import apply_package, change_by_us, package_of
from rigray.errors import AlreadyOwned, BadInput, NotFound, Unavailable, suggest
from rigray.journal.database import is_url, shown
from rigray.journal.sqlite import IN_MEMORY
from rigray.runtime import endpoints, keeper, stream
from rigray.runtime.hosts import LocalHost
from rigray.runtime.links import Link, memory_pair
from rigray.runtime.loops import LoopThread
from rigray.runtime.service import Launch, Service
from rigray.spec.revision import Package

if TYPE_CHECKING:
    from rigray.topology.graph import TopologyGraph

DEFAULT_STORE: Any = "default"
_JOB_FOLDER = "runtime_resources"
"""Ray unpacks a job's working directory under a folder of this name, and deletes it when nothing uses it."""


@dataclass
class _Owned:
    """A deployment that this process created, and that ends with it."""

    store: str
    host: str
    dial: Dial
    handle: Deployment

    def another_handle(self) -> Deployment:
        """A local host's links work only in its own thread."""
        return _handle(self.handle.name, self.dial, self.handle.connection.thread if self.host == "local" else None)


_owned: dict[str, _Owned] = {}


def _running_here(name: str) -> _Owned | None:
    owned = _owned.get(name)
    return owned if owned and not owned.handle.connection.gone else None


def deploy(
    graph: TopologyGraph | Package | str | os.PathLike[str],
    *,
    store: str | os.PathLike[str] | None = DEFAULT_STORE,
    host: Literal["ray", "local"] = "ray",
    address: str | None = None,
    detached: bool = False,
    force: bool = False,
    start_timeout: float | None = None,
) -> Deployment:
    """Start a graph, or the topology file at a path, and resume its store's unfinished runs.

    `store` is a SQLite file, by default under `.rigray/`, or a `postgresql://` URL; with None, nothing is kept.
    The `ray` host joins the Ray that is initialised or at `address`, or else starts one on loopback.
    The `local` host runs the nodes in this process, for breakpoints and unit tests.
    A `detached` deployment outlives this process, until `shutdown`. Deploying to it again applies the graph.
    A graph that would undo another process's live edit, or a canary, needs `force`.
    `start_timeout` is how many seconds an actor may wait for a place and load its code.
    """
    if host not in ("ray", "local"):
        raise BadInput(f'there is no host "{host}".{suggest(host, ["ray", "local"])}')
    if detached and host == "local":
        raise BadInput('the local host runs in this process, so it cannot be detached. Use host="ray".')
    if start_timeout is not None and not 0 < start_timeout < math.inf:
        raise BadInput(f"start_timeout is a number of seconds above 0, not {start_timeout!r}")
    package = graph if isinstance(graph, Package) else package_of(graph)
    name = package.revision.name
    location = _store_location(store, name)
    launch = Launch(name, location, package.secrets, start_timeout_s=start_timeout, detached=detached)
    if detached:
        return _deploy_detached(launch, address, package, force)
    if (owned := _running_here(name)) and (owned.store, owned.host) == (location, host):
        _apply(owned.handle.connection, package, force)  # as when a notebook's cell is run again
        return Deployment(owned.handle.connection, owns=False)  # on one line, so no result overtakes what is printed
    thread = LoopThread(f"rigray-{name}")
    try:
        dial, release = _start_local(launch, thread) if host == "local" else _start_on_ray(launch, address)
    except BaseException:
        thread.stop()
        raise
    return _own(launch, host, Connection(name, thread, dial), dial, release, lambda c: _apply(c, package, force))


def _deploy_detached(launch: Launch, address: str | None, package: Package, force: bool) -> Deployment:
    if _JOB_FOLDER in Path(launch.store).parts:
        raise BadInput(
            f"the store {launch.store} is in a Ray job's temporary folder, which a detached deployment outlives. "
            "Give a store that lasts: an absolute path elsewhere, or a postgresql:// URL."
        )
    for version in package.revision.versions.values():
        for name, memory in version.uses.get("memory", {}).items():
            if _JOB_FOLDER in Path(memory.get("path") or "").parts:
                raise BadInput(
                    f'the memory "{name}" is in a Ray job\'s temporary folder, which a detached deployment outlives. '
                    "Give it an absolute path elsewhere."
                )
    if _has_cluster(address):
        from rigray.runtime import ray_launch

        actor, is_new = _start_scheduler(launch, address)
        dial = _dial_actor(actor)
        if not is_new:
            ray_launch.wait_for_scheduler(launch.name)
    else:
        if (file := _endpoint_file(launch.name)) is None:
            raise BadInput(f"a detached deployment needs a cluster's address, or to write to {endpoints.HOME}/ here")
        log_file = str(Path(file).with_suffix(".log"))
        is_new = keeper.start_scheduler(
            replace(launch, endpoint_file=file, log_file=log_file, environment=_environment())
        )
        dial = _dial_file(Path(file))
        if not is_new:
            keeper.wait_for_scheduler(launch.name)
    app = _handle(launch.name, dial)
    try:
        app.connection.listen_to_prints()
        _apply(app.connection, package, force)
    except BaseException:
        app.shutdown(drain=0) if is_new else app.close()
        raise
    return app


def _environment() -> dict[str, str]:
    """What an actor would have inherited, had its Ray been started here and now. Ray sets its own, and GPUs."""
    variables = {**os.environ, "PWD": os.getcwd(), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return {
        name: value
        for name, value in variables.items()
        if not name.startswith("RAY_") and not name.endswith("VISIBLE_DEVICES") and _is_text(name + value)
    }


def _is_text(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _import_ray_quietly() -> None:
    """In a notebook without ipywidgets, Ray would warn twice about displays that rigray does not use."""
    logging.getLogger("ray.widgets.util").disabled = True
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        importlib.import_module("ray")


def _has_cluster(address: str | None) -> bool:
    if not (address or os.environ.get("RAY_ADDRESS") or "ray" in sys.modules):
        return False  # without the second that importing Ray takes
    _import_ray_quietly()
    from rigray.runtime import ray_launch

    return ray_launch.outlasts_us(address)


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
    _owned[launch.name] = _Owned(launch.store, host, dial, handle)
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
    if is_url(text := os.fspath(store)):
        shown(text)  # which refuses a bad one before anything starts
        return text
    return str(Path(text).expanduser().resolve())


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
    _import_ray_quietly()
    from rigray.runtime import ray_launch

    actor, _ = _start_scheduler(launch, address)
    return _dial_actor(actor), lambda: ray_launch.kill(actor)


def _start_scheduler(launch: Launch, address: str | None) -> tuple[Any, bool]:
    from rigray.runtime import embedded, ray_launch

    ray_launch.ensure_ray(address)
    if embedded.is_embedded():  # it may have been started for an earlier deployment
        launch = replace(launch, environment=_environment())
    may_move = is_url(launch.store) and ray_launch.outlasts_us(None)  # and leave a file that points to where it was
    is_findable = not may_move and _JOB_FOLDER not in Path.cwd().parts
    return ray_launch.start_scheduler(
        replace(launch, endpoint_file=_endpoint_file(launch.name) if is_findable else None)
    )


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
    connection = Connection(name, thread, dial)

    def release() -> None:
        connection.close()
        if not shared_thread:
            thread.stop()

    try:
        connection.open()
    except BaseException:
        release()
        raise
    return Deployment(connection, owns=False, release=release)


def connect(name: str, *, address: str | None = None, token: str | None = None) -> Deployment:
    """Get a handle to a running deployment: one made from this folder, or one in the Ray cluster at `address`.

    `name` may be its server's URL, whose `token` is by default `RIGRAY_TOKEN`.
    Closing the handle leaves the deployment running.
    """
    if "://" in name:
        from rigray.client.remote import connect_url

        if address is not None:
            raise BadInput("give a server's URL or a cluster's address, not both")
        return connect_url(name, token)
    if app := _find(name, address):
        return app
    where = "in that cluster." if address else "from this folder or in this Ray. For a cluster, give its address."
    others = [other for other in running(address) if other != name]
    raise NotFound(f'no deployment "{name}" is running {where}{suggest(name, others)}')


def _find(name: str, address: str | None) -> Deployment | None:
    if address is None and (owned := _running_here(name)):
        return owned.another_handle()
    if address is None and (path := endpoints.endpoint_file(name)).exists():
        with contextlib.suppress(OSError, NotFound):  # it was killed, or is restarting
            return _handle(name, _dial_file(path))
        if keeper.wait_for_scheduler(name):
            return _handle(name, _dial_file(path))
    if _join_ray(address):
        from rigray.runtime import ray_actors, ray_launch

        if ray_launch.wait_for_scheduler(name) and (actor := ray_actors.find_actor(name)):
            with contextlib.suppress(OSError, Unavailable):
                return _handle(name, _dial_actor(actor))
    return None


def running(address: str | None = None) -> list[str]:
    """Return the names that `connect` may find. One that was killed can still be among them."""
    names = set() if address else {*endpoints.names(), *_owned}
    if _join_ray(address):
        from rigray.runtime import ray_launch

        names.update(ray_launch.names())
    return sorted(names)


def _join_ray(address: str | None) -> bool:
    """Join the Ray that is initialised or addressed, if there is one. This never starts one."""
    if not (_has_cluster(address) or ("ray" in sys.modules and sys.modules["ray"].is_initialized())):
        return False
    from rigray.runtime import ray_launch

    ray_launch.ensure_ray(address)
    return True


def join_live(
    graph: TopologyGraph, *, store: str | None = DEFAULT_STORE, address: str | None = None
) -> Deployment | None:
    """Return a handle to the running deployment of this very graph, if there is one."""
    from rigray.topology.freeze import freeze

    if (app := _find(graph.id, address)) is None:
        return None
    with contextlib.ExitStack() as stack:
        stack.enter_context(app)
        if store is not DEFAULT_STORE and app.status().store != shown(_store_location(store, graph.id)):
            return None
        if apply_package(app.connection, freeze(graph), change_by_us("deploy"), force=False, dry_run=True).changed:
            raise AlreadyOwned(
                f'"{graph.id}" is running with a different graph. Apply this one to it first, or shut it down.'
            )
        app.connection.listen_to_prints()
        stack.pop_all()
    return app
