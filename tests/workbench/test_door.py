"""Who may open the workbench, and that its files are shipped."""

import re
import subprocess
import sys
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

import rigray
from rigray.server import passes
from tests.server.calling import Caller, served
from tests.support import ROOT


def one_node():
    return rigray.TopologyGraph("door").add_node("a", type="aggregator")


def test_the_files_need_no_token_and_the_data_does(local):
    http = served(local(one_node())).anonymous
    assert [http.get(path).headers["Location"] for path in ("/", "/workbench")] == ["/workbench/"] * 2
    page = http.get("/workbench/")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert http.get("/workbench/app.js").headers["Content-Type"] == "text/javascript; charset=utf-8"
    assert [http.get(f"/workbench/{name}").status for name in ("../main.py", "%2e%2e/main.py", "x.js")] == [404] * 3
    assert {http.get(f"/v1/workbench/{name}").status for name in ("summary", "topology", "questions")} == {401}


def test_a_pass_does_only_its_own_job_and_expires(local, monkeypatch):
    http = served(local(one_node()))

    def can(secret):
        caller = Caller(http.url, secret)
        return caller.get("/v1/status").status == 200, caller.post("/workbench/sign-in").status == 200

    link = passes.issue(http.token, "link")
    assert [can(link), can(link)] == [(False, True), (False, False)]
    assert can(http.post("/workbench/sign-in").json["pass"]) == (True, False)
    for kind in list(passes.LIFE_S):
        assert can(passes.issue("another token", kind)) == (False, False)
        monkeypatch.setitem(passes.LIFE_S, kind, -1)
        assert can(passes.issue(http.token, kind)) == (False, False)


def test_the_audit_trail_has_what_the_server_checked_before_what_the_caller_says(local):
    http = served(app := local(one_node()))
    browser = Caller(http.url, http.post("/workbench/sign-in").json["pass"])
    assert browser.post("/v1/nodes/a/resize", {"limits": {"pool": 3}, "author": 'root") ' * 250}).status == 200
    assert re.match(r'browser-[0-9a-f]{6}@127\.0\.0\.1 \(says "root\\"\) ', app.audit()[0].who)


def test_serve_prints_a_link_that_signs_in_and_never_the_token():
    Path("door.yaml").write_text(one_node().to_yaml())
    command = [sys.executable, "-m", "rigray", "serve", "door.yaml", "--host", "local", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = process.stderr.readline() + process.stderr.readline()
            url, link = re.search(r"workbench: (\S+)/workbench/#pass=(\S+)", said).groups()
            assert Caller(url, link).post("/workbench/sign-in").status == 200
        finally:
            process.terminate()
        assert Path(".rigray/door.token").read_text().strip() not in said + process.stderr.read()


def test_the_wheel_holds_every_file_of_the_workbench():
    included = {Path(file.path) for file in WheelBuilder(str(ROOT)).recurse_included_files()}
    assert included >= {*(ROOT / "rigray/server/static").iterdir(), ROOT / "rigray/server/static/index.html"}


def test_a_server_draws_without_importing_what_builds_graphs():
    script = "import sys, rigray.client.pictures; print({'networkx', 'pydantic', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_link_stays_used_after_a_restart(local, store):
    link, statuses = passes.issue("the-token", "link"), []
    for _ in range(2):
        with local(one_node(), store=store) as app:
            statuses.append(Caller(app.serve(0, token="the-token").url, link).post("/workbench/sign-in").status)
    assert statuses == [200, 401]
