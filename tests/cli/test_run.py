"""`rigray run`, `validate`, `runs` and `show`, as a user types them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rigray.cli.main import main
from rigray.client import batches
from tests.support import cli, wait_until

NODES = """
import pathlib, time

def invert(x: float) -> float:
    print("inverting", x)
    if x < 0:
        pathlib.Path("started").touch()
        time.sleep(0.2)
    return 1 / x
"""
LOCAL = ("--host", "local")


@pytest.fixture(autouse=True)
def _files():
    Path("nodes.py").write_text(NODES)
    Path("flow.yaml").write_text("nodes:\n  - {id: invert, call: 'nodes:invert'}\n")


def test_on_ray_stdout_holds_only_the_output_and_stderr_only_what_nodes_print():
    done = cli("run", "flow.yaml", "--input", "4")
    assert (done.returncode, done.stdout, done.stderr) == (0, "0.25\n", "inverting 4.0\n")


@pytest.mark.parametrize("option", [("--input", "4"), ("--inputs", "in.jsonl")])
def test_on_the_local_host_what_a_node_s_subprocess_prints_stays_out_of_the_output(option):
    Path("nodes.py").write_text("import os\n\ndef invert(x):\n    os.system('echo noise')\n    return 1 / x\n")
    Path("in.jsonl").write_text("4\n")
    done = cli("run", "flow.yaml", *option, *LOCAL)
    assert (done.stdout, done.stderr) == ("0.25\n", "noise\n")


def test_a_failing_node_gives_its_id_and_the_user_s_traceback_and_the_run_can_be_looked_up():
    done = cli("run", "flow.yaml", "--input", "0", *LOCAL)
    assert (done.returncode, done.stdout) == (1, "")
    assert all(words in done.stderr for words in ('node "invert" failed', 'nodes.py", line 9', "return 1 / x"))
    assert "rigray/" not in done.stderr
    [run] = json.loads(cli("runs", "--json").stdout)
    assert run["id"] in cli("runs", "--status", "failed").stdout
    assert "ZeroDivisionError" in cli("show", run["id"]).stdout
    assert json.loads(cli("show", run["id"], "--json").stdout)["steps"][0]["input"] == 0


def test_a_bad_line_in_a_batch_is_named_and_loses_no_other():
    Path("in.jsonl").write_bytes(b"\xef\xbb\xbf1\r\n\r\n{oops\r\n0\r\n4")
    done = cli("run", "flow.yaml", "--inputs", "in.jsonl", *LOCAL, env={**os.environ, "LC_ALL": "C"})
    first, broken, failed, last = map(json.loads, done.stdout.splitlines())
    assert (first, broken["error"]["line"], failed["error"]["node"], last) == (1, 3, "invert", 0.25)
    assert (done.returncode, "in.jsonl:3" in done.stderr, "in.jsonl:4" in done.stderr) == (2, True, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_sigterm_cancels_the_runs(stop):
    Path("in.jsonl").write_text("-1\n" * 5000)
    command = [sys.executable, "-m", "rigray", "run", "flow.yaml", "--inputs", "in.jsonl", *LOCAL]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        wait_until(Path("started").exists)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + stop
    assert {run["status"] for run in json.loads(cli("runs", "--json").stdout)} == {"cancelled"}


def test_ctrl_c_cancels_a_run_whose_id_the_command_has_not_yet_heard(monkeypatch):
    def interrupted_start(*arguments, start=batches.start_keyed, **options):
        run = start(*arguments, **options)
        os.kill(os.getpid(), signal.SIGINT)
        return run

    monkeypatch.setattr(batches, "start_keyed", interrupted_start)
    Path("flow.yaml").write_text("nodes:\n  - {id: ask, type: human, prompt: Well}\n")
    assert main(["run", "flow.yaml", *LOCAL]) == 130
    assert [run["status"] for run in json.loads(cli("runs", "--json").stdout)] == ["cancelled"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "gone.yaml"], "cannot read"),
        (["run", "flow.yaml", "--input", "{'a': 1}"], "--input"),
        (["run", "flow.yaml", "--inputs", "gone.jsonl"], "gone.jsonl"),
        (["run", "flow.yaml", "--store", "nodes.py", *LOCAL], "nodes.py"),
        (["validate", "nodes.py"], "nodes.py:"),
        (["show", "nothing"], "no store"),
        (["status"], "no deployment is running"),
    ],
)
def test_bad_input_gives_status_2_and_no_traceback(arguments, words):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert Path("nodes.py").read_text() == NODES


@pytest.mark.parametrize("arguments", [["--help"], ["validate", "flow.yaml"], ["schema"]])
def test_looking_at_files_imports_no_ray_and_no_openai(arguments):
    done = cli(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "rigray.errors" in imported, imported & {"ray", "openai"}) == (0, True, set())


def test_repeating_a_key_runs_mended_code_and_a_changed_input():
    def run(given):
        return cli("run", "flow.yaml", "--input", given, "--key", "k", *LOCAL)

    assert run(0).returncode == 1
    Path("nodes.py").write_text(NODES.replace("1 / x", "x + 7"))
    assert (run(0).stdout, run(1).stdout, run(0).stderr) == ("7.0\n", "8.0\n", "")
    assert len(json.loads(cli("runs", "--json").stdout)) == 2


def test_two_commands_at_once_share_a_deployment_that_lasts_until_both_have_ended():
    Path("nodes.py").write_text(
        "import os, time\n"
        "def invert(name):\n"
        "    open(f'{name}.started', 'a').write('x')\n"
        "    while not os.path.exists(name): time.sleep(0.01)\n"
        "    return name"
    )

    def start(name):
        command = [sys.executable, "-m", "rigray", "run", "flow.yaml", "--input", f'"{name}"']
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    with start("first") as first:
        wait_until(Path("first.started").exists)
        with start("second") as second:
            wait_until(Path("second.started").exists)
            Path("first").touch()
            assert first.stdout.readline() == '"first"\n'
            third = cli("run", "flow.yaml", "--input", '"nodes.py"')
            Path("second").touch()
            assert (second.communicate(timeout=60)[0], third.stdout) == ('"second"\n', '"nodes.py"\n')
    assert (first.returncode, second.returncode, Path("second.started").read_text()) == (0, 0, "x")
