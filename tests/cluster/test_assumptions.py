"""Where Ray does what one would not expect, rigray still keeps its word."""

import asyncio
import os
import secrets
import signal
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

import rigray
from tests.cluster.machines import actors, other_process, ray_cluster, raylet_of, run, user_environment
from tests.support import free_port, wait_until

MACHINES = ({"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1})


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster(*MACHINES) as environment:
        yield environment


@pytest.fixture
def driver(cluster):
    with other_process(cluster) as call:
        yield call


def graph_of(name, **options):
    graph = rigray.TopologyGraph(name)
    graph.add_node("read", lambda variable: os.environ.get(variable), **options)
    return graph


def join_with_a_handler():
    heard = []
    signal.signal(signal.SIGTERM, lambda *_: heard.append("SIGTERM"))
    with pytest.raises(rigray.NotFound):
        rigray.connect("nothing")
    signal.raise_signal(signal.SIGTERM)
    assert heard == ["SIGTERM"]


def test_joining_a_cluster_leaves_the_programs_sigterm_handler(driver):
    driver(join_with_a_handler)


def serve_beside_the_scheduler():
    from rigray.runtime.ingress_places import Wanted

    for turn in range(4):  # of three machines, chance could pick the right one
        with rigray.deploy(graph_of(f"served{turn}")) as app:
            app.connection.request("serve", str, wanted=Wanted(None, port := free_port(), "token"))
            [server] = [c.pid for c in psutil.net_connections() if c.laddr.port == port and c.status == "LISTEN"]
            assert raylet_of(server) == raylet_of(app.status().pid)


def test_the_server_is_on_the_schedulers_machine(driver):
    driver(serve_beside_the_scheduler)


def address_two_clusters(other):
    first = os.environ["RAY_ADDRESS"]
    with rigray.deploy(graph_of("staged"), address=first):
        for alias in (first, first.replace("127.0.0.1", "localhost"), "auto"):
            rigray.connect("staged", address=alias).close()
        with pytest.raises(rigray.BadInput, match=f"has joined the Ray at {first}.* cannot also join .* {other}"):
            rigray.connect("staged", address=other)
        with pytest.raises(rigray.Unavailable, match="nothing answers there"):
            rigray.deploy(graph_of("misplaced"), address=f"127.0.0.1:{free_port()}")


def start_another_ray():
    import ray

    from rigray.runtime import embedded

    os.environ["RAY_AUTH_TOKEN"] = Path("~/.ray/auth_token").expanduser().read_text()
    embedded.start()
    return ray.get_runtime_context().gcs_address


def test_a_second_clusters_address_is_not_taken_for_the_first(cluster, driver):
    with other_process(cluster) as call:
        driver(address_two_clusters, call(start_another_ray))


def drain():
    import ray

    with rigray.deploy(graph_of("drained", replicas=2, resources={"cpu": 0.1})) as app:  # so neither machine is idle
        leaving = next(node["NodeID"] for node in ray.nodes() if node["Resources"].get("CPU"))
        reason = ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--reason-message", "test"]
        address = ["--address", os.environ["RAY_ADDRESS"]]
        run("ray", "drain-node", *address, "--node-id", leaving, *reason, env=os.environ)
        with rigray.deploy(graph_of("later", replicas=2)) as later:
            assert len(set(map(raylet_of, actors(later, "read")))) == 1
        assert app.run("HOME")


def test_a_machine_that_is_being_drained_gets_no_actor():
    with ray_cluster(*MACHINES) as environment, other_process(environment) as call:  # its own, which it spoils
        call(drain)


def restart_ray():
    import ray

    from rigray.runtime import embedded

    app = rigray.deploy(graph_of("earlier"))
    ray.shutdown()
    wait_until(lambda: app.connection.gone)
    embedded.start()
    app.shutdown()


def test_a_handle_shuts_down_quietly_after_ray_has_been_restarted():
    with user_environment() as environment, other_process(environment) as call:
        call(restart_ray)


def test_a_scheduler_whose_machine_is_gone_is_not_waited_for(embedded_ray):
    import ray

    from rigray.runtime import machines, ray_actors, ray_launch

    pinned = ray.remote(ray_actors.SchedulerActor).options(**machines.on(ray.NodeID.from_random().hex(), only=True))
    with pytest.raises(rigray.Unavailable, match="its scheduler is gone"):
        asyncio.run(ray_launch.locate(pinned.remote(None)))


def test_a_credential_in_runtime_env_keeps_its_dollar_signs(on_ray, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", password := f"{secrets.token_hex(4)}$HOME-${{UNSET}}")
    graph = rigray.TopologyGraph("dollars")
    graph.add_node(
        "read",
        lambda _: [os.environ["LOGIN"][::-1], os.environ["CACHE"]],  # reversed, or it would be masked
        runtime_env={"env_vars": {"LOGIN": "ada:${SHOP_PASSWORD}", "CACHE": "$HOME/cache"}},
    )
    assert on_ray(graph).run() == [f"ada:{password}"[::-1], f"{os.environ['HOME']}/cache"]


OWN_PYTHON = """
import os, shutil, sys, rigray

graph = rigray.TopologyGraph("activated")
found = lambda _: [shutil.which("python"), os.environ["PYTHONPATH"]]
graph.add_node("found", found, runtime_env={"py_executable": sys.argv[1]})
app = rigray.deploy(graph, detached=True)
print(*app.run(), sep="\\n")
app.shutdown()
"""


def test_a_detached_node_with_a_python_of_its_own_keeps_its_search_paths(tmp_path):
    python = tmp_path / "python"  # which activates its environment, as Ray does for pip, uv and conda
    python.write_text(f'#!/bin/sh\nPATH="{tmp_path}:$PATH" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    Path("main.py").write_text(OWN_PYTHON)
    with user_environment() as environment:
        program, modules = run(sys.executable, "main.py", python, env=environment).splitlines()
    assert program == str(python)
    assert str(tmp_path) in modules.split(os.pathsep)
    assert sysconfig.get_path("purelib") not in modules.split(os.pathsep)
