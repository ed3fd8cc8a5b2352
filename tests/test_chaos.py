"""The chaos command works, and its ledger tells a repeat before a commit from one after it."""

import os
import re
import subprocess
import sys

import pytest

from benchmarks.chaos import ledger
from tests.support import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="the command needs Linux")
def test_a_short_trial_strikes_and_passes(tmp_path):
    options = "--seconds 4 --rate 20 --fault-every 0.5 --longest-fault 1 --edit-every 1 --seed 0"
    command = [sys.executable, "-m", "benchmarks.chaos", *options.split()]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "PASSED"), done.stdout + done.stderr
    for counted in ("runs", "faults", "edits"):
        assert re.search(f"^{counted}: [1-9]", done.stdout, re.MULTILINE)
    assert not list(tmp_path.iterdir())


def test_the_ledger_finds_only_the_steps_that_were_repeated_after_their_commit(tmp_path):
    path = str(tmp_path / "ledger")
    ledger.note(path, 1, "first")  # lost with its actor
    ledger.note(path, 1, "second", ledger.note(path, 1, "first"))

    ledger.note(path, 2, "second", ledger.note(path, 2, "first"))
    ledger.note(path, 2, "first")

    for stamp in [ledger.note(path, 3, "first") for _ in range(2)]:
        ledger.note(path, 3, "second", stamp)

    reading = ledger.read(path)
    assert reading.repeated_after_commit == {(2, "first"), (3, "first")}
    assert reading.executions[1, "first"] == 2
