"""`rigray doctor`, against servers of the test's own."""

import contextlib
import http.server
import json
import socket
import sys
import threading
from pathlib import Path

import psycopg
import pytest

import rigray
from rigray.cli.main import main
from tests.postgres_server import PASSWORD

KEY = "sk-right-0123456789"


@pytest.fixture
def doctor(embedded_ray, capsys):
    def check(document=None, *options):
        Path("shop.json").write_text(json.dumps({"id": "shop", **(document or {})}))
        status = main(["doctor", "--json", *options, *["shop.json"] * bool(document)])
        printed = capsys.readouterr().out
        assert KEY not in printed
        assert PASSWORD not in printed
        report = json.loads(printed)
        assert status == (0 if report["ok"] else 1)
        assert report["ok"] == all(check["result"] != "failed" for check in report["checks"])
        return {check["subject"]: f"{check['result']}: {check['message']}" for check in report["checks"]}

    return check


@pytest.fixture
def server():
    """Lists one model to whoever has the key, and notes every request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/moved"):
                self.send_response(307)
                self.send_header("Location", "/elsewhere")
            else:
                self.send_response(200 if self.headers["Authorization"] == f"Bearer {KEY}" else 401)
            self.end_headers()
            self.wfile.write(b'{"data": [{"id": "small"}]}' * (self.path == "/v1/models"))

        def log_request(self, *status):
            self.server.requests.append(f"{self.command} {self.path}")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.url = [], f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def closed():
    """An address on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


PLAIN = {"nodes": [{"id": "say", "type": "template", "template": "hello"}]}


def test_without_a_topology_it_checks_the_machine_and_leaves_nothing(doctor, capsys):
    assert {subject: found[:2] for subject, found in doctor().items()} == {"Python": "ok", "Ray": "ok", "store": "ok"}
    assert main(["doctor"]) == 0
    assert "starts on this machine" in capsys.readouterr().out
    assert [path.name for path in Path().iterdir()] == ["shop.json"]
    assert main(["doctor", "missing.yaml"]) == 2


def test_each_model_is_asked_for_with_its_own_key(doctor, server, closed, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    good = {"model": "small", "base_url": f"{server.url}/v1", "api_key": "${SHOP_KEY}"}
    models = {
        "good": good,
        "misspelt": {**good, "model": "smal"},
        "denied": {**good, "api_key": "sk-wrong"},
        "moved": {**good, "base_url": f"{server.url}/moved"},
        "down": {**good, "base_url": f"http://{closed}/v1"},
        "unset": {**good, "api_key": "${SHOP_OTHER_KEY}"},
    }
    found = doctor({"models": models, "nodes": [{"id": name, "type": "llm", "model": name} for name in models]})
    assert found['model "good"'].startswith("ok")
    assert "note: " in found['model "misspelt"']
    assert "it has 'small'" in found['model "misspelt"']
    assert "refuses the key (401). Check its api_key" in found['model "denied"']
    assert "lists no models" in found['model "moved"']
    assert found['model "down"'].startswith(f"failed: no answer from {closed}")
    assert "SHOP_OTHER_KEY is not set. Set it" in found["variables"]
    assert sorted(server.requests) == ["GET /moved/models", *["GET /v1/models"] * 3]


def test_other_endpoints_are_connected_to_and_sent_nothing(doctor, server, closed):
    found = doctor(
        {
            "tools": {
                "there": {"type": "mcp", "command": sys.executable},
                "missing": {"type": "mcp", "command": "./no-such-server"},
            },
            "events": {"sinks": [{"type": "redis", "name": "out", "url": f"redis://:{KEY}@{closed}", "topic": "t"}]},
            "nodes": [
                {"id": "charge", "type": "http", "method": "POST", "url": f"{server.url}/charge/{{{{ value }}}}"},
                {"id": "fetch", "type": "http", "url": "{{ value }}"},
            ],
        }
    )
    assert found['tool "there"'].startswith("ok")
    assert "no program ./no-such-server. Install it" in found['tool "missing"']
    assert found['sink "out"'].startswith(f"failed: no answer from {closed}")
    assert found['node "charge"'].startswith("ok")
    assert found['node "fetch"'].startswith("note: not contacted")
    assert server.requests == []


def test_a_mistake_and_a_resource_that_is_not_there_are_named(doctor):
    assert 'Did you mean "template"?' in doctor({"nodes": [{"id": "say", "type": "templat"}]})["topology"]
    greedy = {"nodes": [{**PLAIN["nodes"][0], "resources": {"gpu": 1000}}]}
    assert doctor(greedy)["resources"].startswith('failed: node "say" asks for 1000 GPU')


def test_a_store_is_checked_while_it_is_owned_and_a_newer_one_fails(doctor, local, store):
    from rigray.journal.database import open_database

    assert doctor(PLAIN, "--store", store)["store"].endswith("can be written to")
    app = local(rigray.load("shop.json"), store=store)
    assert doctor(PLAIN, "--store", store)["store"].endswith('holds "shop"')
    assert app.run() == "hello"
    with contextlib.closing(open_database(store, "shop")) as database:
        database.execute("UPDATE deployment SET format = 1000")
    assert doctor(PLAIN, "--store", store)["store"].endswith("Upgrade it.")


def test_a_store_that_cannot_be_used_says_why(doctor, postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'")
    assert "GRANT CREATE ON DATABASE" in doctor(PLAIN, "--store", url.replace("rigray:", "guest:"))["store"]
    assert "password authentication failed" in doctor(PLAIN, "--store", url.replace(PASSWORD, "wrong"))["store"]
    assert "is a file. Give another --store" in doctor(PLAIN, "--store", "shop.json/shop.db")["store"]
    assert "not a database" in doctor(PLAIN, "--store", "shop.json")["store"]
