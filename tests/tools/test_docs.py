"""The MCP example in docs/tools.md runs, against the server that it names."""

import os
import re
from pathlib import Path

from tests.support import ROOT, need_service


def test_the_mcp_example(local, monkeypatch):
    need_service(command := os.environ.get("RIGRAY_TEST_MCP_TIME"), "RIGRAY_TEST_MCP_TIME, the path of mcp-server-time")
    monkeypatch.setenv("TIME_SERVER", command)
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/tools.md").read_text(encoding="utf-8"), re.S)
    Path("clock.yaml").write_text(next(example for example in examples if "type: mcp" in example))
    assert local("clock.yaml").run(None)["datetime"].endswith("+09:00")
