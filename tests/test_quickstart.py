"""The README's first command."""

import re
import subprocess
import sys

from tests.support import ROOT


def test_the_quickstart_swaps_canaries_and_removes_a_node_and_no_run_fails():
    command = [sys.executable, ROOT / "examples" / "quickstart" / "main.py"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=170)
    assert done.returncode == 0
    assert re.fullmatch(r"triage: alert rollout_aborted: rank: .* worse on errors.*\n", done.stderr)
    assert "a canary with a bug was aborted" in done.stdout
    assert re.search(r"\d{4,} runs succeeded and 0 failed", done.stdout)
    handled = set(re.findall(r"^(\w+) +\w{12} +(\w+) +[1-9]", done.stdout, re.MULTILINE))
    assert handled >= {("classify", "old"), ("classify", "stable"), ("rank", "canary"), ("spell", "removed")}
