"""Deployments that outlive their maker, on a machine with no Ray of its own."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

import rigray
from tests.cluster.machines import actors, run, started_with, user_environment, wait_for_nothing_left
from tests.support import ROOT

TICKET = "Refund 4111 1111 1111 1111 to ada@example.com"

SCRIPT = """
import os, sys, rigray
from tests.support import Tally

tally = Tally(sys.argv[1])

def first(name):
    tally.add("first")
    return os.environ[name]

async def second(value):
    tally.add("second")
    await tally.gate()
    return value

with rigray.deploy(rigray.TopologyGraph.chain("scripted", first, second), detached=True) as app:
    app.submit("FLAVOUR", idempotency_key="only")
"""


@pytest.fixture
def user():
    with user_environment() as environment:
        yield environment | {"PYTHONPATH": str(ROOT)}


def keeper(environment):
    def is_keeper(process):
        with contextlib.suppress(psutil.NoSuchProcess):  # one of Ray's may be ending, or have no command line yet
            return "rigray.runtime.keeper_process" in process.cmdline()

    [process] = filter(is_keeper, started_with(environment))
    return process


def test_deployments_outlive_their_makers_and_ray_goes_with_the_last(user, tally):
    source = Path(shutil.copytree(ROOT / "examples" / "cluster", "source"))
    assert json.loads(run("rigray", "deploy", source / "topology.yaml", "--json", env=user))["revision"] == 1
    assert "revision 2" in run(sys.executable, shutil.copy(ROOT / "examples" / "ops" / "swap.py", source), env=user)
    assert "is running at revision 2" in run("rigray", "deploy", source / "topology.yaml", env=user)
    refusal = run("rigray", "deploy", source / "topology.yaml", "--store", "other.db", env=user, status=1)
    assert "is already deployed, from the store" in refusal
    shutil.rmtree(source)

    tally.open()
    run(sys.executable, "-c", SCRIPT, tally.path, env=user | {"FLAVOUR": "mint"})
    with rigray.connect("scripted") as app:
        assert app.run("FLAVOUR") == "mint"  # a variable of its own maker, who did not start the Ray
        app.shutdown()
    with pytest.raises(rigray.NotFound):
        rigray.connect("scripted")

    with rigray.connect("tickets") as app:
        for pid in (*actors(app, "redact"), *actors(app, "triage"), app.status().pid):
            os.kill(pid, signal.SIGKILL)
    with rigray.connect("tickets") as app:  # while its scheduler restarts
        assert app.run(TICKET) == {"team": "billing", "ticket": "Refund [card] to [email]"}
    run("rigray", "shutdown", env=user)
    wait_for_nothing_left(user)
    assert [*Path(".rigray").glob("*.endpoint"), *Path(".rigray").glob("*.keeper")] == []


def test_after_the_keeper_is_killed_nothing_is_left_and_the_next_deploy_resumes(user, tally):
    user |= {"FLAVOUR": "mint"}
    run(sys.executable, "-c", SCRIPT, tally.path, env=user)
    tally.wait_for("second")
    keeper(user).kill()
    wait_for_nothing_left(user)
    with pytest.raises(rigray.NotFound):
        rigray.connect("scripted")

    assert "resumes 1 unfinished run" in run(sys.executable, "-c", SCRIPT, tally.path, env=user)
    with rigray.connect("scripted") as app:
        [stored] = app.runs()
        tally.wait_for("second", 2)
        keeper(user).terminate()
        tally.open()
    wait_for_nothing_left(user)
    assert json.loads(run("rigray", "show", stored.id, "--json", env=user))["output"] == "mint"
    assert tally.marks() == ["first", "second", "second"]


def test_a_first_deploy_that_fails_leaves_no_process(user):
    Path("nodes.py").write_text("class Broken:\n def __init__(self): 1 / 0\n def __call__(self, value): pass\n")
    Path("broken.yaml").write_text("nodes: [{id: broken, type: function, call: 'nodes:Broken'}]")
    assert 'node "broken" cannot start: ZeroDivisionError' in run("rigray", "deploy", "broken.yaml", env=user, status=1)
    wait_for_nothing_left(user)


def test_a_cluster_that_cannot_be_joined_is_refused_in_a_line(user):
    command = ["rigray", "deploy", ROOT / "examples" / "cluster" / "topology.yaml", "--address"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        refusal = run(*command, address, env=user, status=1)
        assert refusal == f"cannot join the Ray cluster at {address}: nothing answers there\n"
        assert run(*command, f"ray://{address}", env=user, status=2).startswith(
            "rigray does not work through Ray Client"
        )


def test_what_cannot_outlive_its_maker_is_refused(tmp_path, monkeypatch):
    topology = ROOT / "examples" / "cluster" / "topology.yaml"
    with pytest.raises(rigray.BadInput, match="cannot be detached"):
        rigray.deploy(topology, host="local", detached=True)
    (job := tmp_path / "session" / "runtime_resources" / "working_dir_files").mkdir(parents=True)
    monkeypatch.chdir(job)
    with pytest.raises(rigray.BadInput, match="a Ray job's temporary folder"):
        rigray.deploy(topology, detached=True)
