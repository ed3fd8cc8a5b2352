import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import rigray
from rigray.testing import Call
from tests.support import ROOT, cli


@pytest.fixture(autouse=True)
def _default_model(_own_folder, model, monkeypatch):
    for name, value in model.environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def warehouse(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers["Authorization"], asked))
            reply = {"stock": server.stock, "location": "A1"} if self.path == "/query" else {"order_id": "wo-1"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.stock = [], 0
        monkeypatch.setenv("INVENTORY_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("INVENTORY_TOKEN", "stock-token-1")
        monkeypatch.setenv("HOOK_TOKEN", "hook-token-1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_the_inventory_monitor_orders_only_on_what_the_stock_service_says(local, model, warehouse):
    def answer(request):
        if not request.tools:
            return {"product_id": "P1", "reason": "low"}
        return (
            request.prompt if request.messages[-1]["role"] == "tool" else Call(request.tools[0], {"product_id": "P1"})
        )

    model.default = answer
    app, alert = local(ROOT / "topologies/inventory_monitor.yaml"), {"text": "P1 is low", "contact": "ada@example.org"}
    assert app.run(alert) == {"order_id": "wo-1"}
    warehouse.stock = 50
    assert app.run(alert) is None
    warehouse.stock = "500 units"
    with pytest.raises(rigray.RunFailed, match=r'"querier".*\.stock'):
        app.run(alert)
    query = ("/query", "Bearer stock-token-1", {"product_id": "P1"})
    order = ("/orders", None, {"product_id": "P1", "urgent": True, "contact": "ada@example.org"})
    assert warehouse.requests == [query, order, query, query]


def test_the_research_hub_runs_with_a_second_deployment_as_its_spoke(on_ray, model, tmp_path):
    def answer(request):
        if request.schema:
            return {"ok": "revised" in request.prompt, "objections": "name the source"}
        if not request.tools:
            return "short" if request.prompt.startswith("Summarise") else "Invoices go out monthly."
        if request.messages[-1]["role"] != "tool":
            return [Call(name, {"input": "When are invoices sent?"}) for name in request.tools]
        found = " | ".join(message["content"] for message in request.messages[-3:])
        return f"revised: {found}" if "name the source" in request.text else found

    model.default = answer
    (tmp_path / "handbook.md").write_text("Invoices are payable within 30 days.")
    added = cli("memory", "add", ROOT / "topologies/research_hub.yaml", "handbook.md")
    assert added.returncode == 0, added.stderr
    (tmp_path / "theirs").mkdir()
    with contextlib.chdir(tmp_path / "theirs"):
        billing = on_ray(ROOT / "topologies/billing_desk.yaml")
    output = on_ray(ROOT / "topologies/research_hub.yaml").run({"question": "When are invoices sent?"})
    passages, summary, theirs = output.removeprefix("revised: ").split(" | ")
    assert output.startswith("revised: ")
    assert "payable within 30 days" in passages
    assert (summary, json.loads(theirs)) == ("short", {"team": "billing", "answer": "Invoices go out monthly."})
    assert [run.status for run in billing.runs()] == ["succeeded"] * 2
