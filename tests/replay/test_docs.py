"""The example in docs/replay.md runs."""

import re

from tests.support import ROOT


def test_the_example_runs(capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/replay.md").read_text(), re.S)
    exec(example, {})
    assert "1 case: 1 regressed" in capsys.readouterr().out
