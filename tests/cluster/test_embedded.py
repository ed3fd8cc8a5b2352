"""The Ray that rigray starts by itself, and living beside a user's own."""

import inspect
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

import rigray
from tests.cluster.machines import need_isolation, run, stock_ray_environment, user_environment
from tests.support import need_service

LAN = "192.0.2.10"
WATCHED = f"""
import os, socket, subprocess, rigray

graph = rigray.TopologyGraph("watched")
graph.add_node("say", lambda value: value, runtime_env={{"env_vars": {{"FLAVOUR": "mint"}}}})
with rigray.deploy(graph) as app, socket.create_server(("{LAN}", 4711)):
    assert app.run(1) == 1
    socket.create_connection(("{LAN}", 4711)).close()  # which the watchers must see
    print(subprocess.check_output(["ss", "--listening", "--tcp", "--udp", "--numeric", "--no-header"], text=True))
"""


def test_it_listens_on_loopback_only_and_contacts_nobody():
    """Watches every process on a network of its own, whose only other interface is a dummy that leads nowhere."""
    need_isolation()
    need_service(all(map(shutil.which, ["strace", "ss", "ip", "unshare"])) and os.geteuid() == 0, "strace, ip and root")
    network = (
        "ip link set lo up && { ip link add lan type dummy 2>/dev/null || ip link add lan type veth peer name end; } "
        f'&& ip address add {LAN}/24 dev lan && ip link set lan up && ip route add default dev lan && exec "$@"'
    )
    watch = ["strace", "-f", "--seccomp-bpf", "-o", "calls", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    with user_environment() as user:
        listening = run("unshare", "--net", "sh", "-c", network, "-", *watch, sys.executable, "-c", WATCHED, env=user)
        assert list(Path(user["HOME"]).iterdir()) == []

    def is_loopback(host):
        return host.strip("[]").removeprefix("::ffff:") in ("127.0.0.1", "::1")

    sockets = [line.split()[4] for line in listening.splitlines() if line]
    assert len(sockets) > 4
    assert [place for place in sockets if not is_loopback(place.rpartition(":")[0])] == [f"{LAN}:4711"]
    calls = Path("calls").read_text(errors="replace")
    aimed = re.findall(r'(connect|send\w+)\(.*?sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls)
    assert len(aimed) > 10
    assert [call for call in aimed if not is_loopback(call[2]) or call[1] == "53"] == [("connect", "4711", LAN)]


def test_the_private_names_of_ray_are_where_they_were():
    """Each must exist, and still be what Ray's start goes through."""
    from ray._private import node, services, worker
    from ray._private.accelerators import tpu

    from rigray.runtime import embedded

    callers = "".join(map(inspect.getsource, [node, services, worker, tpu]))
    for owner, name, _ in embedded.replacements():
        assert hasattr(owner, name)
        assert re.search(rf"(?<!def )\b{name}\b", callers), name
    assert all(option in inspect.getsource(services.start_raylet) for option in embedded._CHILDREN)
    assert "ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)


@pytest.mark.parametrize("name", ["start_api_server", "start_monitor"])
def test_when_a_private_name_has_moved_ray_is_not_started(monkeypatch, name):
    from ray._private.node import Node

    from rigray.runtime import embedded

    before = dict(vars(Node))
    with monkeypatch.context() as patch:
        patch.delattr(Node, name)
        with pytest.raises(rigray.DeployFailed, match=rf"cannot start Ray .* safely .*{name}"), embedded._replaced():
            pytest.fail("it went on")
    assert dict(vars(Node)) == before


def test_twelve_nodes_run_on_two_cpus_and_a_missing_gpu_fails_by_name(on_ray):
    import ray

    graph = rigray.TopologyGraph("twelve")
    for number in range(12):
        graph.add_node(f"n{number}", lambda pids: [*pids, os.getpid()])
        if number:
            graph.add_edge(f"n{number - 1}", f"n{number}")
    app = on_ray(graph)
    assert len(set(app.run([]))) == 12
    assert ray.available_resources()["CPU"] == ray.cluster_resources()["CPU"]  # so any number of CPUs will do

    greedy = rigray.TopologyGraph("greedy")
    greedy.add_node("train", lambda value: value, resources={"gpu": 1000})
    with pytest.raises(rigray.DeployFailed, match='node "train" asks for 1000 GPU, and no machine'):
        on_ray(greedy)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_swap_works_after_the_spare_actor_has_been_killed_or_frozen(on_ray, fate):
    import ray

    from rigray.runtime.ray_actors import find_actor
    from tests.support import wait_until

    def spare():
        names = [entry["name"] for entry in ray.util.list_named_actors(all_namespaces=True)]
        found = [find_actor(name) for name in names if name.startswith("spared/")]
        return next((actor for actor in found if ray.get(actor.worker_id.remote()) is None), None)

    graph = rigray.TopologyGraph("spared")
    graph.add_node("say", lambda value: "old")
    app = on_ray(graph)
    os.kill(ray.get(wait_until(spare).__ray_call__.remote(lambda actor: os.getpid())), fate)
    app.swap("say", lambda value: "new")
    assert app.run() == "new"


def test_nodes_have_the_variables_and_the_folder_of_their_deploy_in_a_ray_that_was_started_earlier(on_ray, monkeypatch):
    monkeypatch.setenv("REGION", "north")
    graph = rigray.TopologyGraph("later").add_node("look", lambda _: [os.environ.get("REGION"), os.getcwd()])
    assert on_ray(graph).run() == ["north", os.getcwd()]


INTERRUPTED = """
import os, signal, psutil, rigray
from ray._private import worker

def interrupted(*arguments, connect=worker.connect, **options):
    worker.connect = connect
    os.kill(os.getpid(), signal.SIGINT)
    return connect(*arguments, **options)

worker.connect = interrupted
graph = rigray.TopologyGraph("again").add_node("add", lambda number: number + 1)
try:
    rigray.deploy(graph)
except KeyboardInterrupt:
    with rigray.deploy(graph) as app:
        print(app.run(1), [child.name() for child in psutil.Process().children()].count("gcs_server"))
"""


def test_a_deploy_that_was_interrupted_while_ray_started_can_be_repeated():
    with user_environment() as user:
        assert run(sys.executable, "-c", INTERRUPTED, env=user) == "2 1\n"


CELL = """
import asyncio, rigray
asyncio.get_running_loop()

def shout(text):
    print("shouting")
    return text.upper() + "{ending}"

app = rigray.deploy(rigray.TopologyGraph.chain("notebook", shout))
print(app.revision, app.run("a"), app.map(["b"]), await app.arun("c"))
"""


def test_the_blocking_api_works_twice_in_a_notebook_beside_the_users_own_ray():
    from jupyter_client.manager import KernelManager

    def execute(code):
        outputs = []
        reply = client.execute_interactive(code, timeout=150, output_hook=lambda m: outputs.append(m["content"]))
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        return "".join(output.get("text", "") for output in outputs)

    with stock_ray_environment() as user:
        kernel = KernelManager(transport="ipc", ip="kernel")  # which needs no port that another worker could take
        kernel.start_kernel(env=user)
        (client := kernel.client()).start_channels()
        try:
            client.wait_for_ready(timeout=120)
            execute("import ray; ray.init(num_cpus=1, include_dashboard=False); kept = ray.put('mine')")
            first = execute(CELL.format(ending="!"))
            assert "1 A! ['B!'] C!" in first
            assert first.count("shouting") == 3
            again = execute(CELL.format(ending="?"))
            assert "2 A? ['B?'] C?" in again
            assert again.count("shouting") == 3
            execute("app.shutdown()")
            assert "mine" in execute("print(ray.get(ray.remote(lambda text: text).remote(kept)))")
            assert "2 A? ['B?'] C?" in execute(CELL.format(ending="?"))
            execute("app.shutdown(); ray.shutdown()")
            assert "2 A? ['B?'] C?" in execute(CELL.format(ending="?"))  # now on a Ray of rigray's own
        finally:
            client.stop_channels()
            kernel.shutdown_kernel(now=True)
