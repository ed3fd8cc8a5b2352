"""A batch on the command line repeats no side effect, however it ended and whatever was done to its file since."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rigray.cli.main import main
from tests.support import wait_until

NODES = """
import asyncio, os

async def send(name: str) -> str:
    while name == "slow" and not os.path.exists("gate"):
        open("started", "w").close()
        await asyncio.sleep(0.01)
    if name == "bad":
        raise ValueError(name)
    with open("sent", "a") as file:
        print(name, file=file)
    return name.upper()
"""
COMMAND = ["run", "flow.yaml", "--inputs", "in.jsonl", "--host", "local"]


@pytest.fixture(autouse=True)
def _files():
    Path("senders.py").write_text(NODES)
    Path("flow.yaml").write_text("nodes:\n  - {id: send, call: 'senders:send', pool: 1}\n")


@pytest.fixture
def batch(capsys):
    def run(names, *options, status=0):
        write(names)
        assert main([*COMMAND, *options]) == status
        run.said = capsys.readouterr()
        return [json.loads(line) for line in run.said.out.splitlines()]

    return run


def write(names):
    Path("in.jsonl").write_text("".join(f'"{name}"\n' for name in names.split()))


def sent():
    return sorted(Path("sent").read_text().split())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("inserted", [[], ["new"]])
def test_repeating_a_batch_that_was_stopped_resumes_it(batch, stop, inserted):
    write("a b slow")
    with subprocess.Popen([sys.executable, "-um", "rigray", *COMMAND], stdout=subprocess.PIPE) as process:
        assert [process.stdout.readline() for _ in range(2)] == [b'"A"\n', b'"B"\n']
        wait_until(Path("started").exists)
        process.send_signal(stop)
    Path("gate").touch()
    names, options = [*inserted, "a", "b", "slow"], []
    if inserted:
        batch(" ".join(names), status=2)
        options = ["--key", batch.said.err.split("--key ")[1].split()[0]]
    assert batch(" ".join(names), *options) == [name.upper() for name in names]
    assert sent() == sorted(names)
    assert not list(Path(".rigray").glob("*.batch"))


def test_after_a_failure_only_the_lines_that_are_new_run_and_equal_lines_each_run_once(batch):
    batch("a a bad b", status=1)
    batch("a a bad b", status=1)
    assert batch("b a mended a a", status=2) == []  # it could as well be another day's batch
    assert "this input may be another" in batch.said.err
    key = batch.said.err.split("--key ")[1].split()[0]
    assert batch("b a mended a a", "--key", key) == ["B", "A", "MENDED", "A", "A"]
    assert sent() == ["a", "a", "a", "b", "mended"]


def test_a_batch_that_has_succeeded_or_is_fresh_runs_anew(batch):
    batch("a")
    batch("a bad", status=1)
    batch("a", "--fresh")
    assert sent() == ["a"] * 3


def test_an_unfinished_batch_is_neither_resumed_nor_repeated_unasked_once_the_topology_has_changed(batch):
    batch("a bad", status=1)
    Path("flow.yaml").write_text(Path("flow.yaml").read_text().replace("pool: 1", "pool: 2"))
    batch("a bad", status=1)
    Path("senders.py").write_text(NODES.replace('"bad"', '"worse"'))
    assert batch("a bad", status=2) == []
    assert batch("a bad", "--key", batch.said.err.split("--key ")[1].split()[0]) == ["A", "BAD"]
    assert sent() == ["a", "bad"]


def test_a_json_list_on_one_line_is_not_run_as_one_input(capsys):
    Path("in.json").write_text('["a", "b"]')
    assert main(["run", "flow.yaml", "--inputs", "in.json"]) == 2
    assert "one input a line" in capsys.readouterr().err


def test_a_line_that_is_too_long_fails_alone(batch, monkeypatch):
    monkeypatch.setattr("rigray.cli.inputs.MAX_VALUE_BYTES", 20)
    first, long, last = batch(f"a {'x' * 100} b", status=2)
    assert (first, long["error"]["line"], last) == ("A", 2, "B")
