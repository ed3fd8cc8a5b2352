"""MCP tools, against a server that others wrote and against our own, which goes wrong on request."""

import datetime
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import rigray
from rigray.nodes.tool_calls import toolbox
from tests.support import cli, need_service, wait_until
from tests.tools.servers import closed_port, failure, tool_graph

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def on_stdio(tally, **keys):
    return {"type": "mcp", "tool": "act", "command": sys.executable, "args": [SERVER, tally.path], **keys}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_time_server_describes_its_tools_and_serves_them_from_one_process(local):
    command = os.environ.get("RIGRAY_TEST_MCP_TIME")
    need_service(command, "RIGRAY_TEST_MCP_TIME, the path of mcp-server-time")
    server = {"type": "mcp", "command": command, "args": ["--local-timezone", "UTC"], "effect": "none"}
    tools = {
        "now": {**server, "tool": "get_current_time", "output_schema": {"datetime": "string"}},
        "convert_time": server,
    }

    async def step(value, ctx):
        converted = await ctx.tool("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
        now = await ctx.tool("now", value)
        return {name: tool.settings for name, tool in ctx.setup.service(toolbox).items()}, converted, now

    app = local(rigray.TopologyGraph("time", tools=tools).add_node("step", step, tools=list(tools)))
    offered, converted, now = app.run({"timezone": "Asia/Tokyo"})
    assert "time" in offered["now"]["description"]
    assert offered["now"]["input_schema"]["required"] == ["timezone"]
    assert "T21:00" in converted["target"]["datetime"]
    assert datetime.datetime.fromisoformat(now["datetime"]).utcoffset() == datetime.timedelta(hours=9)
    assert failure(app, {"zone": "UTC"}).code == "tool_bad_arguments"
    assert "Nowhere" in str(failure(app, {"timezone": "Nowhere/Land"}))
    assert sum(command in " ".join(child.cmdline()) for child in psutil.Process().children()) == 1


def test_after_a_cancelled_call_the_next_works_and_shutdown_leaves_no_process(deploy, tally):
    app = deploy(tool_graph(on_stdio(tally, effect="none")))
    pid = app.run({"how": "well"})["pid"]
    run = app.submit({"how": "hang"})
    tally.wait_for("hang")
    run.cancel()
    wait_until(lambda: run.status == "cancelled")
    assert app.run({"how": "well"}) == {"pid": pid}
    app.shutdown()
    wait_until(lambda: is_gone(pid))


def test_a_server_that_dies_leaves_in_doubt_only_the_call_that_it_had(local, tally):
    app = local(tool_graph(on_stdio(tally, retries=2)))
    refused = failure(app, {"how": "refuse"})
    assert (refused.code, "out of stock" in str(refused)) == ("tool_error", True)
    assert type(failure(app, {"how": "die"})) is rigray.OutcomeUnknown
    assert app.run({"how": "well"})["pid"]
    assert tally.marks() == ["refuse", "die", "well"]


def test_a_reply_in_text_is_read_as_json_only_if_the_contract_rules_out_text(local, tally):
    async def step(value, ctx):
        return [await ctx.tool(name, text=value) for name in ("text", "data")]

    say = on_stdio(tally, tool="say", effect="none")
    graph = rigray.TopologyGraph("say", tools={"text": say, "data": {**say, "output_schema": {"a": "integer"}}})
    app = local(graph.add_node("step", step, tools=["text", "data"]))
    assert (app.run('{"a": 1}'), failure(app, "sorry").code) == (['{"a": 1}', {"a": 1}], "tool_bad_result")


def test_a_server_over_http_gets_its_headers_and_only_an_unclear_end_is_in_doubt(local, tally):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url, number = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp", listening.fileno()
        server = subprocess.Popen([sys.executable, SERVER, tally.path, str(number)], pass_fds=[number])
    try:
        entry = {"type": "mcp", "tool": "act", "url": url, "timeout": "2s"}
        denied = failure(local(tool_graph(entry)), {"how": "well"})
        assert (denied.code, "401 Unauthorized" in str(denied)) == ("tool_unavailable", True)
        entry["headers"] = {"Authorization": "Bearer s3cret-token-1"}
        app = local(tool_graph({**entry, "tool": "acts"}))
        assert 'Did you mean "act"?' in str(failure(app, {"how": "well"}))
        Path("t.json").write_text(json.dumps({"tools": {"it": entry}}))
        assert "Do as told." in cli("tool", "list", "t.json").stdout
        app = local(tool_graph(entry))
        assert type(failure(app, {"how": "hang"})) is rigray.OutcomeUnknown
        assert app.run({"how": "well"}) == {"pid": server.pid}
        assert [failure(app, {"how": how}).code for how in ("say 429", "say 403")] == ["http_429", "http_403"]
        for how in ("say 503", "say 200"):  # the second has a body that cannot be read
            assert type(failure(app, {"how": how})) is rigray.OutcomeUnknown
    finally:
        server.kill()
        server.wait()
    assert (failure(app, {"how": "well"}).code, tally.marks()) == ("tool_unavailable", ["hang", "well"])


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"command": "./no-such-server"}, "no-such-server"),
        ({"command": sys.executable, "args": ["-c", "exit('set SHOP_ID first')"]}, "set SHOP_ID first"),
        ({"command": sys.executable, "args": ["-c", "open(0).read()"], "start_timeout": "200ms"}, "within 0.2 s"),
    ],
)
def test_a_server_that_cannot_start_says_why(local, keys, said):
    error = failure(local(tool_graph({"type": "mcp", **keys})))
    assert (error.code, said in str(error)) == ("tool_unavailable", True), str(error)


def test_a_server_that_is_not_there_is_an_ordinary_failure(local):
    with closed_port() as url:
        assert failure(local(tool_graph({"type": "mcp", "url": url}))).code == "tool_unavailable"
