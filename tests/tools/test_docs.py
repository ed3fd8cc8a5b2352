"""The examples in docs/tools.md run."""

import os
import re
from pathlib import Path

from tests.support import ROOT, need_service


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/tools.md").read_text(), re.S)


def test_the_python_example():
    names = {"__name__": "__main__"}
    exec(examples("python")[0], names)
    assert names["question_id"]


def test_the_http_example(local, web, monkeypatch):
    monkeypatch.setenv("SHOP_URL", web.url)
    monkeypatch.setenv("SHOP_TOKEN", "s3cret-token-1")
    web.replies = [(200, [{"id": "a"}]), (200, {"refunded": 2.5})]
    Path("orders.yaml").write_text(examples("yaml")[0])
    assert local("orders.yaml").run({"customer": "kim"}) == [{"refunded": 2.5}]
    assert (web.seen[1].path, web.seen[1].body) == ("/orders/a/cancel", {"reason": "account closed"})


def test_the_mcp_example(local, monkeypatch):
    need_service(command := os.environ.get("RIGRAY_TEST_MCP_TIME"), "RIGRAY_TEST_MCP_TIME, the path of mcp-server-time")
    monkeypatch.setenv("TIME_SERVER", command)
    Path("clock.yaml").write_text(examples("yaml")[1])
    assert local("clock.yaml").run(None)["datetime"].endswith("+09:00")
