"""`rigray run` with and without a terminal, and `rigray answer`."""

import contextlib
import fcntl
import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rigray
from rigray.cli import attendant
from rigray.cli.main import main
from rigray.cli.terminal import Screen, read_answer
from rigray.testing import Endless, Say, ScriptedServer
from tests.support import cli, wait_until

APPROVAL = "id: desk\nnodes: [{id: approve, type: human, prompt: 'Pay {{ value }}?', response_schema: boolean}]"
PAYING = """
async def pay(amount, ctx):
    return await ctx.once(charge, amount)

def charge(amount):
    with open("charges", "a") as file:
        file.write("x")
        if file.tell() == 1:
            raise TimeoutError
    return "charged"
"""


def take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a suite that was started in the background ignores it


class Command:
    """`rigray run t.yaml`, with its input and errors on a pseudo-terminal or, without one, its errors on a pipe."""

    def __init__(self, *arguments, terminal=True):
        self._keyboard, theirs = pty.openpty() if terminal else os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "rigray", "run", "t.yaml", *arguments],
            stdin=theirs if terminal else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=take_terminal if terminal else None,
        )
        os.close(theirs)
        self.screen, self._seen = "", 0
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._keyboard, 65536):
                self.screen += data.decode(errors="replace")

    def expect(self, pattern):
        try:
            match = wait_until(lambda: re.compile(pattern).search(self.screen, self._seen))
        except AssertionError:
            pytest.fail(f"{pattern!r} did not appear in:\n{self.screen}")
        self._seen = match.end()
        return match

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def finish(self, status=0):
        output = self.process.communicate(timeout=100)[0].decode()
        assert self.process.returncode == status, self.screen
        return output


@pytest.fixture
def start():
    started = []

    def start(topology, *arguments, host="local", **options):
        Path("t.yaml").write_text(topology)
        started.append(Command(*arguments, "--host", host, **options))
        return started[-1]

    yield start
    for command in started:
        command.process.kill()
        command.process.communicate()


@pytest.fixture
def answer(capsys):
    """Runs `rigray answer` in this process, and gives what it printed: the errors if its status is not 0."""

    def answer(*arguments, status=0):
        capsys.readouterr()
        assert main(["answer", "--host", "local", *arguments]) == status, capsys.readouterr()
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return answer


def test_a_terminal_is_asked_until_the_answer_fits(start):
    command = start(APPROVAL, "--input", '"5\\u001b[2K0"')
    command.expect(r"Pay 5\\x1b\[2K0\?\s+answer \(yes or no\): ")
    command.type("\n")
    command.expect(r"answer \(yes or no\): ")
    command.type("perhaps\n")
    command.expect("Give yes or no")
    command.type("No\n")
    assert command.finish() == "false\n"


def test_an_object_is_asked_for_field_by_field(start):
    command = start("nodes: [{id: form, type: human, prompt: Well?, response_schema: {ok: boolean, note: string}}]")
    command.expect(r"ok \(yes or no\): ")
    command.type("y\n")
    command.expect(r"note \(text\): ")
    command.type("long " * 1000 + "\n")
    command.expect(r"cut that short[\s\S]*ok \(yes or no\): ")
    command.type("y\n42\n")
    assert json.loads(command.finish()) == {"ok": True, "note": "42"}


def test_a_batch_asks_each_of_its_questions(start):
    Path("in.jsonl").write_text("1\n2\n3\n")
    command = start(APPROVAL, "--inputs", "in.jsonl")
    for _ in range(3):  # a line too many does not answer the next question
        command.type("n\nn\n" if command.expect(r"Pay (\d)\?\s+answer")[1] == "2" else "y\n")
    assert command.finish().split() == ["true", "false", "true"]


def test_ctrl_c_cancels_the_run_and_ctrl_d_leaves_it_parked(start, answer):
    command = start(APPROVAL, "--input", "1")
    command.expect(r"answer \(")
    command.type("\x03")
    assert command.finish(130) == ""
    assert answer() == "no question is open\n"

    command = start(APPROVAL, "--input", "2")
    command.expect(r"answer \(")
    command.type("\x04")
    question = command.expect(r"rigray answer (\w+) ANSWER")[1]
    assert command.finish(1) == ""
    assert answer(question, "yes") == "true\n"


def test_a_deadline_ends_the_asking(start):
    command = start("nodes: [{id: a, type: human, prompt: Well?, deadline: 1s, on_error: continue}]")
    assert command.finish() == "null\n"


def test_tokens_reach_the_terminal_as_they_come_and_the_output_stays_json(start):
    with ScriptedServer(Endless("drip "), Say("All done.")) as server:
        topology = json.dumps(
            {"models": {"default": server.model()}, "nodes": [{"id": "a", "type": "llm", "stream": True}]}
        )
        command = start(topology, "--input", '"Go"')
        command.expect(r"\[a\] drip drip drip")
        command.type("\x03")
        assert command.finish(130) == ""
        assert start(topology, "--input", '"Go"').finish() == '"All done."\n'


def test_parallel_steps_take_turns_on_the_screen(capsys):
    screen = Screen()
    for kind, step, text in [
        ("token", "a", "one "), ("token", "b", "uno "), ("token", "a", "two\x1b"), ("token", "b", "dos"),
        ("finished", "b", ""), ("reset", "a", ""), ("token", "a", "1 2"), ("finished", "a", ""),
    ]:  # fmt: skip
        screen.show(rigray.Update(kind, step, step, text))
    assert capsys.readouterr().err == "[a] one two\\x1b\n[a, again] 1 2\n[b] uno dos\n"


def test_without_a_terminal_the_run_says_how_to_answer_and_waits(start):
    command = start(APPROVAL, "--input", "1", host="ray", terminal=False)
    question = command.expect(r"Pay 1\?\s+Answer with yes or no:  rigray answer (\w+) ANSWER")[1]
    assert "has its answer" in cli("answer", question, "yes").stdout
    assert command.finish() == "true\n"


def test_a_command_that_waits_on_one_run_asks_the_scheduler_nothing_meanwhile(local, monkeypatch):
    monkeypatch.setattr(attendant, "_LOOK_EVERY_S", 0.0)  # so that any polling would be counted at once
    app = local(rigray.TopologyGraph("desk").add_node("approve", type="human"))
    looks, pending = [], app.pending
    monkeypatch.setattr(app, "pending", lambda run_id: looks.append(run_id) or pending(run_id))
    run = app.submit("Well?")
    with contextlib.redirect_stderr(io.StringIO()) as said, ThreadPoolExecutor() as pool:
        waiting = attendant.Attendant(app, "rigray answer", asks=False, waits=True, owns=True)
        output = pool.submit(waiting.see_through, run)
        wait_until(lambda: "rigray answer" in said.getvalue())  # capsys loses what is written as it is read
        wait_until(lambda: run.status == "parked")
        app.answer(pending()[0], "yes")
        assert output.result() == "yes"
    assert len(looks) == 2  # at the question, and at the end


def test_a_question_is_answered_when_only_the_store_is_left(start, answer):
    command = start(APPROVAL, "--input", "1", "--store", "my store.db")
    command.expect(r"answer \(")
    [question] = json.loads(answer("--json", "--store", "my store.db"))
    assert "cannot be reached" in answer("--store", "my store.db", question["id"], "no", status=1)
    command.process.send_signal(signal.SIGKILL)
    command.finish(-signal.SIGKILL)
    Path("t.yaml").unlink()
    assert f"rigray answer --store 'my store.db' {question['id']} ANSWER" in answer("--store", "my store.db")
    assert "Give yes or no" in answer("--store", "my store.db", question["id"], "1", status=2)
    assert "only be answered" in answer("--store", "my store.db", question["id"], "--retry", status=2)
    assert answer(question["id"], "--store", "my store.db", "no") == "false\n"
    assert "may have been answered" in answer("--store", "my store.db", question["id"], "yes", status=2)


def test_going_on_from_the_store_keeps_the_revisions_and_stops_at_the_next_question(local, answer, monkeypatch):
    monkeypatch.setenv("DESK_API_KEY", "sk-0123456789abcdef")
    graph = rigray.TopologyGraph("desk")
    graph.settings["models"] = {"default": {"model": "m", "api_key": "${DESK_API_KEY}"}}
    graph.add_node("first", type="human", prompt="First?")
    graph.add_node("second", type="human", prompt="Second?")
    graph.add_edge("first", "second")
    app = local(graph)
    app.swap("second", patch={"prompt": "After {{ value }}?"})
    app.submit()
    [question] = wait_until(app.pending)
    app.shutdown()
    with monkeypatch.context() as unset:
        unset.delenv("DESK_API_KEY")
        assert "Set DESK_API_KEY" in answer(question.id, "one", status=2)
    assert answer(question.id, "one") == ""
    said = answer()
    assert "After one?" in said
    Path("answer.json").write_text('{"n": 2}')
    assert json.loads(answer(re.search(r"answer (\w+) ANSWER", said)[1], "--from", "answer.json")) == {"n": 2}
    assert local(graph).revision == 2


def test_no_line_of_an_indented_json_list_is_run_as_a_batch(capsys):
    Path("t.yaml").write_text(APPROVAL)
    Path("in.json").write_text(json.dumps([1, 2], indent=2))
    assert main(["run", "t.yaml", "--inputs", "in.json"]) == 2
    assert "one input a line" in capsys.readouterr().err
    assert not Path(".rigray").exists()


def test_a_batch_that_cannot_wait_is_resumed_by_its_key(start, answer):
    Path("in.jsonl").write_text("1\n2\n")
    command = start(APPROVAL, "--inputs", "in.jsonl", terminal=False)
    key = command.expect(r"--key (\w+)")[1]
    command.finish(1)
    for question in json.loads(answer("--json")):
        answer(question["id"], "yes" if "2" in question["prompt"] else "no")
    assert start(APPROVAL, "--inputs", "in.jsonl", "--key", key, terminal=False).finish() == "false\ntrue\n"


@pytest.mark.parametrize(("verdict", "output", "charges"), [("--retry", "charged", "xx"), ("by hand", "by hand", "x")])
def test_an_unknown_outcome_is_given_its_result_or_retried(start, answer, verdict, output, charges):
    Path("paying.py").write_text(PAYING)
    command = start("nodes: [{id: pay, type: function, call: 'paying:pay'}]", "--input", "5", terminal=False)
    question = command.expect(r'whether "charge" took effect[\s\S]*rigray answer (\w+) --retry')[1]
    command.finish(1)
    assert json.loads(answer(question, verdict)) == output
    assert Path("charges").read_text() == charges


@pytest.mark.parametrize(
    ("typed", "schema", "value"),
    [
        ("12", None, 12),
        ("12", {"type": "string"}, "12"),
        ("no", {"type": "string"}, "no"),
        ("no", {"enum": ["yes", "no"]}, "no"),
        (" Y ", {"type": "boolean"}, True),
        ("[draft] fine", {"type": "string"}, "[draft] fine"),
        ("好的", None, "好的"),
    ],
)
def test_typed_text_is_read_as_the_schema_wants_it(typed, schema, value):
    assert read_answer(typed, schema) == value


def test_mistyped_json_is_not_taken_for_text():
    with pytest.raises(rigray.BadInput, match="not JSON"):
        read_answer('{"ok": True}', None)
