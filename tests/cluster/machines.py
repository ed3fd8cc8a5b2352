"""Ray clusters of several raylets on this machine, and processes that are apart from the suite's own Ray.

Stock Ray listens on every interface and calls out. These settings turn that off, and even so a test that starts it
runs only where `RIGRAY_TEST_ISOLATED` says that the machine is a throwaway one with nothing but loopback.
"""

import concurrent.futures
import contextlib
import multiprocessing
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support import need_service, wait_until

BIN = Path(sys.executable).parent
MARK = "RIGRAY_TEST_STARTED_BY"
"""A variable that every process of one test inherits, by which the test knows its own."""


def need_isolation():
    need_service(os.environ.get("RIGRAY_TEST_ISOLATED"), "an isolated machine (RIGRAY_TEST_ISOLATED=1)")


def started_with(environment):
    """Return the running processes that were given this environment, or descend from one that was."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARK) == environment[MARK] and process.pid != os.getpid():
                found.update([process, *process.children(recursive=True)])
    return [process for process in found if is_running(process.pid)]


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def user_environment():
    """Yield variables without Ray's, with an empty home folder. Whatever is started with them is killed afterwards."""
    with tempfile.TemporaryDirectory(prefix="h", dir="/tmp", ignore_cleanup_errors=True) as home:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment |= {"HOME": home, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", MARK: secrets.token_hex(8)}
        environment["SPT_NOENV"] = "1"  # or Ray overwrites them with its process titles
        try:
            yield environment
        finally:
            while left := started_with(environment):
                for process in left:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()


@contextlib.contextmanager
def stock_ray_environment():
    need_isolation()
    with user_environment() as environment:
        home = Path(environment["HOME"])
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the cloud's metadata addresses
        (home / ".ray").mkdir(0o700)
        (home / ".ray" / "auth_token").touch(0o600)
        (home / ".ray" / "auth_token").write_text(secrets.token_hex(32))
        yield environment | {
            "RAY_AUTH_MODE": "token",
            "RAY_TMPDIR": str(home),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }


def run(*command, env, status=0, **options):
    """Run a command, and return all that it printed."""
    done = subprocess.run(
        list(map(str, command)),
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=400,
        **options,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def _call(function, *arguments):
    try:
        return function(*arguments)
    except BaseException as error:  # pytest's own cannot be pickled
        raise AssertionError(repr(error)) from error


def _adopt(environment):
    os.environ.clear()
    os.environ.update(environment)


@contextlib.contextmanager
def other_process(environment):
    """Yield a function that calls a module's function in one new process."""
    pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _adopt, (environment,))
    pid = pool.submit(os.getpid).result()
    try:
        yield lambda function, *arguments: pool.submit(_call, function, *arguments).result()
    except BaseException:
        psutil.Process(pid).kill()
        raise
    finally:
        pool.shutdown()


_clusters = []


def _start_raylets(machines):
    from ray.cluster_utils import Cluster

    _clusters.append(cluster := Cluster(shutdown_at_exit=False))
    for own in machines:
        cluster.add_node(include_dashboard=False, include_log_monitor=False, dashboard_agent_listen_port=0, **own)
    return cluster.address


@contextlib.contextmanager
def ray_cluster(*machines):
    """Start a raylet with each set of Ray's options, the head first. Yield the variables that a user would have."""
    with stock_ray_environment() as environment, other_process(environment) as call:
        yield environment | {"RAY_ADDRESS": call(_start_raylets, machines)}


def raylet_of(pid):
    """Return the process id of the raylet, and so the machine, that an actor runs under."""
    return next(parent.pid for parent in psutil.Process(pid).parents() if parent.name() == "raylet")


def actors(app, node):
    return [actor.pid for version in app.status().nodes[node].versions for actor in version.actors]


def wait_for_nothing_left(environment):
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not started_with(environment))
    assert [process.cmdline() for process in started_with(environment)] == []
