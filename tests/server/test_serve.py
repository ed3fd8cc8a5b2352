"""Real processes: `rigray serve`, a detached deployment, and an ingress and a scheduler that are killed."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import rigray
from rigray.testing import ScriptedServer
from tests.server.calling import Caller, answer_of, served
from tests.support import ROOT, cli, need_service, wait_until

TWO_STEPS = """
id: steps
api: { path: /go }
nodes:
  - { id: first, type: function, call: "steps:first" }
  - { id: second, type: function, call: "steps:second" }
edges:
  - { from: first, to: second }
"""
STEPS = """
from tests.support import Tally
tally = Tally({path!r})

async def first(value):
    tally.add("first")
    await tally.gate()
    return value + 1

def second(value):
    tally.add("second")
    return value * 10
"""


@pytest.fixture
def steps_file(tally, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("steps.py").write_text(STEPS.format(path=tally.path))
    Path("steps.yaml").write_text(TWO_STEPS)
    return "steps.yaml"


@contextlib.contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "rigray", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (url := re.search(r"served at (\S+)", said)):
                said += (line := process.stderr.readline())
                assert line, said
            yield process, Caller(url[1])
        finally:
            process.terminate()
            process.wait(60)


def listener(port):
    """Return the process of ours that listens on a port."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(each.status == "LISTEN" and each.laddr.port == port for each in process.net_connections()):
                return process
    return None


def test_the_requirement_splitter_answers_curl_and_leaves_no_process(monkeypatch):
    need_service(shutil.which("curl"), "curl")
    stories = [{"title": "登录", "acceptance_criteria": ["a wrong password is refused"]}]
    with ScriptedServer({"value": "no"}, "Which users?", {"value": stories}) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        with serving(ROOT / "topologies/requirement_splitter.yaml") as (process, http):
            body = ["-H", "Content-Type: application/json", "-d", '{"requirement": "用户可以登录"}']
            curl = ["curl", "-sS", "--noproxy", "*", *body, f"{http.url}/api/requirement-split"]
            answer = json.loads(subprocess.run(curl, capture_output=True, check=True, timeout=120).stdout)
            children = psutil.Process(process.pid).children(recursive=True)
            assert listener(http.port) in children
    assert answer.get("output") == "## 登录\n- a wrong password is refused\n", answer
    assert "用户可以登录" in model.requests[0].prompt
    assert process.returncode == 0
    assert psutil.wait_procs(children, timeout=30)[1] == []


def test_sigterm_stops_intake_lets_the_step_finish_and_leaves_the_rest_to_resume(steps_file, tally):
    with serving(steps_file, "--host", "local", "--drain", "60") as (process, http):
        waiting = http.open("POST", "/go", 1)
        tally.wait_for("first")
        with rigray.connect(http.url) as remote:
            process.send_signal(signal.SIGTERM)
            with pytest.raises(rigray.Unavailable, match="stopping"):
                wait_until(lambda: not remote.connection.request("readyz", dict))
        assert not http.is_ready()
        tally.open()
        answer = answer_of(waiting)
        assert process.wait(60) == 0
    assert (answer.status, tally.marks()) == (503, ["first"])
    with serving(steps_file, "--host", "local") as (_, http):
        assert http.get(answer.json["url"], prefer="wait=60").json["output"] == 20
    assert tally.marks() == ["first", "second"]


def test_bad_options_are_refused_before_anything_starts(steps_file):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port, cause in ((taken.getsockname()[1], "in use"), (70000, "0 to 65535")):
            done = cli("serve", steps_file, "--port", port)
            assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert not Path(".rigray").exists()


def test_a_detached_deployment_serves_until_it_is_shut_down_by_its_url(steps_file, tally):
    tally.open()
    done = cli("deploy", steps_file, "--port", 0, "--json")
    try:
        assert done.returncode == 0, done.stderr
        http = Caller(json.loads(done.stdout)["url"])
        assert http.post("/go", 1).json["output"] == 20
        Path(steps_file).write_text(TWO_STEPS.replace("/go", "/run"))
        assert json.loads(cli("deploy", steps_file, "--json").stdout)["url"] == http.url
        wait_until(lambda: http.post("/run", 2).json.get("output") == 30)
        stopped = cli("shutdown", "--url", http.url)
        assert (stopped.returncode, stopped.stderr) == (0, "")
        assert not http.is_ready()
    finally:
        cli("shutdown", "--name", "steps")


def test_a_killed_ingress_comes_back_and_callers_outlast_a_killed_scheduler(on_ray, tally):
    async def slow(value):
        tally.add(value)
        await tally.gate()
        return value

    app = on_ray(rigray.TopologyGraph.chain("slow", slow, api={"path": "/go"}))
    http = served(app)
    with rigray.connect(http.url) as remote:
        run = remote.submit("by url")
        lost = http.open("POST", "/go", "by post", idempotency_key="k")
        tally.wait_for("by post")
        ingress = listener(http.port)
        assert ingress.pid != app.status().pid
        ingress.kill()
        with pytest.raises(ConnectionError):
            answer_of(lost)
        wait_until(http.is_ready)
        ingress = listener(http.port)
        waiting = [http.open("POST", "/go", "by post", idempotency_key="k"), http.open("POST", "/go", "keyless")]
        tally.wait_for("keyless")
        os.kill(remote.status().pid, signal.SIGKILL)
        assert http.get("/healthz").status == 200
        tally.open()
        assert [answer_of(connection).json["output"] for connection in waiting] == ["by post", "keyless"]
        assert run.result(60) == "by url"
    assert sorted(tally.marks()) == ["by post", "by url", "keyless"]
    assert listener(http.port) == ingress
    app.shutdown()
    ingress.wait(30)
