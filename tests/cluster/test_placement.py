"""Where actors go, on a cluster that was started elsewhere: a head without CPUs, and two other machines."""

import os
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

import rigray
from tests.cluster.machines import actors, other_process, ray_cluster, raylet_of, run
from tests.support import wait_until


@pytest.fixture(scope="module")
def cluster():
    special = {"num_cpus": 1, "num_gpus": 1, "resources": {"licence": 1}}
    with ray_cluster({"num_cpus": 0}, {"num_cpus": 1}, special) as environment:
        yield environment


@pytest.fixture(scope="module")
def driver(cluster, tmp_path_factory):
    with other_process(cluster) as call:
        call(os.chdir, tmp_path_factory.mktemp("driver"))
        yield call


def graph_of(name, **options):
    def where(variable):
        import ray

        return {"machine": ray.get_runtime_context().get_node_id(), "variable": os.environ.get(variable)}

    graph = rigray.TopologyGraph(name)
    graph.add_node("where", where, **options)
    return graph


def spread():
    with rigray.deploy(graph_of("spread", replicas=2)) as app:
        head = raylet_of(app.status().pid)  # which holds the store
        assert len(set(map(raylet_of, actors(app, "where"))) - {head}) == 2
        app.resize("where", replicas=4)
        wait_until(lambda: len(actors(app, "where")) == 4)
        assert sorted(Counter(map(raylet_of, actors(app, "where"))).values()) == [2, 2]
        assert len({output["machine"] for output in app.map(["HOME"] * 200, progress=False)}) == 2

        app.resize("where", replicas=1)
        app.swap("where", lambda value: os.getpid())  # which takes the spare actor
        assert raylet_of(app.run()) != head


def test_replicas_spread_over_the_machines_that_offer_cpus(driver):
    driver(spread)


def reserve():
    import ray

    wanted = {"resources": {"gpu": 0.5, "licence": 0.5}, "runtime_env": {"env_vars": {"FLAVOUR": "mint"}}}
    with rigray.deploy(graph_of("reserve", **wanted)) as app:
        [special] = [node["NodeID"] for node in ray.nodes() if "licence" in node["Resources"]]
        assert app.run("CUDA_VISIBLE_DEVICES") == {"machine": special, "variable": "0"}
        assert app.run("FLAVOUR")["variable"] == "mint"

        with pytest.raises(rigray.DeployFailed, match='node "where" asks for 2 GPU, and no machine'):
            app.swap("where", patch={"resources": {"gpu": 2}})
        with pytest.raises(rigray.DeployFailed, match=r'after 2 s, node "where" was not given .*licence'):
            rigray.deploy(graph_of("rival", resources={"licence": 1}), start_timeout=2)
        for broken in ({"env_vars": "none"}, {"working_dir": "."}, {"working_dir": "file:///no/such.zip"}):
            with pytest.raises(rigray.RigrayError, match='node "where"'):
                app.swap("where", patch={"runtime_env": broken})
        assert (app.revision, app.run("FLAVOUR")["variable"]) == (1, "mint")
    wait_until(lambda: ray.available_resources().get("licence") == 1)
    wait_until(lambda: not ray.util.list_named_actors(all_namespaces=True))


def test_resources_and_runtime_env_are_honoured_and_what_cannot_be_placed_changes_nothing(driver):
    driver(reserve)


def test_a_node_that_imports_a_sibling_file_works_where_that_file_is_not(cluster):
    Path("words.py").write_text("GREETING = 'hello'\n")
    Path("main.py").write_text(
        "import os, rigray, words\n"
        "def greet(name): return f'{words.GREETING} {name}'\n"
        "with rigray.deploy(rigray.TopologyGraph.chain('siblings', greet)) as app:\n"
        "    os.remove('words.py')\n"
        "    os.kill(app.status().nodes['greet'].versions[0].actors[0].pid, 9)\n"
        "    print(app.run('Ada'))\n"
    )
    assert run(sys.executable, "-B", "main.py", env=cluster) == "hello Ada\n"


def test_a_node_that_captures_a_lock_fails_at_deploy_by_name():
    guard = threading.Lock()

    def guarded(value):
        with guard:
            return value

    with pytest.raises(rigray.InvalidTopology, match=r'node "guarded".*captured "guard"'):
        rigray.deploy(rigray.TopologyGraph.chain("locks", guarded))


def test_the_doctor_looks_at_every_machine(cluster):
    assert "a cluster of 3 machines with 2 CPUs and 1 GPUs" in run("rigray", "doctor", env=cluster)
