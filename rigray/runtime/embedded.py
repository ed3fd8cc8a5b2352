"""Starts a Ray of our own that listens on loopback and contacts nobody.

Ray has no public switch for that: its head asks the cloud metadata addresses who hosts it, and it listens on the
LAN address. So this module and `ray_child`, and no other, reach for private names.
If one moves, starting fails rather than leaks.
"""

import atexit
import contextlib
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, services, state, utils, worker
from ray._private.accelerators import tpu
from ray._private.node import Node
from ray.exceptions import RayError

from rigray.errors import DeployFailed

_OBJECT_STORE_BYTES = 200 * 2**20
"""Only code passes through Ray's object store."""
_MAX_TEMPORARY_BYTES = 18
"""A socket's path may be 103 bytes long on macOS, and ours and Ray's folders take up to 85."""
_SETTINGS = {
    "worker_niceness": 0,  # at Ray's 15, any busy program starves the scheduler
    "kill_worker_timeout_milliseconds": 1000,
    "enable_metrics_collection": False,
}
_PREFIX = "rigray-"
_CHILDREN = ("--python_worker_command", "--runtime_env_agent_command")
_DASHBOARD_AGENT = "--dashboard_agent_command"


def _nothing(*arguments: Any, **keywords: Any) -> None:
    pass


_QUIET = (worker, "listen_error_messages", _nothing)
"""Ray would write a paragraph to stdout, which may be carrying results, about each actor that dies."""


def _polled(get_node: Any) -> Any:
    """Ray waits for its raylet in whole seconds. This asks first whether it is there."""

    def get_node_soon(gcs_address: str, node_id: str) -> Any:
        with contextlib.suppress(RayError):  # a busy machine: Ray's own wait is more patient
            client, give_up = ray._raylet.GcsClient(address=gcs_address), time.monotonic() + 5
            while not client.get_all_node_info(timeout=5) and time.monotonic() < give_up:
                time.sleep(0.01)
        return get_node(gcs_address, node_id)

    return get_node_soon


def _with_our_children(start_process: Any) -> Any:
    """Have the raylet start its children through `ray_child`. Nothing would read its dashboard agent."""
    launcher = subprocess.list2cmdline([sys.executable, "-P", str(Path(__file__).with_name("ray_child.py"))])

    def start(command: list[str], *arguments: Any, **keywords: Any) -> Any:
        flags = dict(part.partition("=")[::2] for part in command)
        if _DASHBOARD_AGENT in flags:
            for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):  # the raylet waits for these
                port_name = getattr(ray._raylet, f"{name}_PORT_NAME")
                ray._raylet.persist_port(flags["--session_dir"], flags["--node_id"], port_name, -1)
            ours = {flag: f"{flag}={launcher} {flags[flag]}" for flag in _CHILDREN}
            ours[_DASHBOARD_AGENT] = f"{_DASHBOARD_AGENT}={launcher} idle"
            command = [ours.get(part.partition("=")[0], part) for part in command]
        return start_process(command, *arguments, **keywords)

    return start


def replacements() -> list[tuple[Any, str, Any]]:
    """Return each private name that is replaced while Ray starts: its owner, the name, and what takes its place."""
    return [
        (Node, "start_api_server", _nothing),  # the process that contacts the metadata addresses and the usage host
        (tpu, "_get_tpu_metadata", _nothing),
        (ray_constants, "ENABLE_RAY_CLUSTER", False),  # makes the node's address 127.0.0.1
        (ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # else `uv run` gives workers a new environment
        (Node, "start_monitor", _nothing),  # the autoscaler
        (Node, "start_log_monitor", _nothing),  # what nodes print comes over the stream
        _QUIET,
        (services, "get_node", _polled(services.get_node)),
        (services, "start_ray_process", _with_our_children(services.start_ray_process)),
        (utils, "get_dashboard_dependency_error", ImportError),  # no metrics servers, as without ray[default]
    ]


@contextlib.contextmanager
def _replaced(names: Callable[[], list[tuple[Any, str, Any]]] = replacements) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        try:
            for owner, name, replacement in names():
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, replacement)
        except AttributeError as error:
            raise DeployFailed(
                f"rigray cannot start Ray {ray.__version__} safely ({error}). Install the Ray version that rigray "
                "asks for, or call ray.init() yourself before deploying."
            ) from None
        yield


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray would replace the program's handler with one that prints a crash report."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def _whole_or_not_at_all() -> Iterator[None]:
    """After half an initialisation, the next one would end the process."""
    try:
        yield
    except BaseException:
        ray.shutdown()
        raise


def join(address: str) -> None:
    """Join a cluster as quietly as our own Ray is started."""
    with _replaced(lambda: [_QUIET]), _keeping_sigterm(), _whole_or_not_at_all():
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)


def has_joined(address: str) -> bool:
    """Say whether an address leads to the initialised Ray, whose head may have several."""
    there = ray._raylet.GcsClient(address=services.canonicalize_bootstrap_address(address))
    return bool(there.cluster_id == worker.global_worker.gcs_client.cluster_id)


def draining() -> set[str]:
    """Return the machines that are about to be taken away. Ray lists them as alive, but starts nothing there."""
    return set(state.state.get_draining_nodes())


def is_ours() -> bool:
    """Say whether the initialised Ray was started by this process, through rigray or not, and so ends with it."""
    return bool(worker._global_node and worker._global_node.is_head())


def is_embedded() -> bool:
    """Say whether the initialised Ray is one that `start` has started."""
    return is_ours() and Path(worker._global_node.get_temp_dir_path()).name.startswith(_PREFIX)


def is_alive() -> bool:
    """Say whether the processes of the Ray that this process started are running."""
    return not any(
        kind in (ray_constants.PROCESS_TYPE_RAYLET, ray_constants.PROCESS_TYPE_GCS_SERVER)
        for kind, _ in worker._global_node.dead_processes()
    )


def kill_delay_s() -> float:
    """Return how long a frozen actor outlives `ray.kill`. If it thaws in that time, it goes on with its calls."""
    return float(ray._config.kill_worker_timeout_milliseconds() / 1000 + 0.5)


def logs() -> str:
    return str(worker._global_node.get_logs_dir_path())


def start() -> None:
    """Start Ray. It ends with this process."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TEMPORARY_BYTES
    folder = tempfile.mkdtemp(prefix=_PREFIX, dir=None if is_short or not os.access("/tmp", os.W_OK) else "/tmp")
    atexit.register(_stop, folder)
    token = Path(folder, "token")
    token.write_text(secrets.token_hex(32))
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    named = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", token))
    if "RAY_AUTH_TOKEN" not in os.environ and named.parent.name.startswith(_PREFIX):
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(token)  # not that of a parent process, which removes it as it ends

    def init() -> None:
        with _replaced(), _whole_or_not_at_all():
            try:
                ray._raylet.AuthenticationTokenLoader.instance().reset_cache()  # of a Ray that was here before
                ray.init(
                    "local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    _temp_dir=folder,
                    _system_config=_SETTINGS,
                )
            except Exception as error:  # Ray raises the base class too
                raise DeployFailed(
                    f'Ray could not start: {error}\nTo run the nodes in this process instead, use the "local" host.'
                ) from error

    with _keeping_sigterm():
        _in_lasting_thread(init)


def _in_lasting_thread(work: Callable[[], None]) -> None:
    """Linux kills Ray's processes when the thread that started them ends. Ctrl-C takes effect after the work."""
    done: Future[None] = Future()

    def work_and_stay() -> None:
        try:
            work()
        except BaseException as error:
            done.set_exception(error)
        else:
            done.set_result(None)
            threading.Event().wait()

    threading.Thread(target=work_and_stay, name="rigray-ray", daemon=True).start()
    try:
        done.result()
    finally:
        while not done.done():
            with contextlib.suppress(KeyboardInterrupt):
                done.exception()


def _stop(folder: str) -> None:
    ray.shutdown()
    shutil.rmtree(folder, ignore_errors=True)
