"""The inventory monitor's run, started by an event, replays with its model and its services gone."""

from pathlib import Path

from rigray.replaying import export_cases, replay
from rigray.testing import ScriptedServer
from tests.events.served import Served, receiver  # noqa: F401
from tests.events.test_inventory_monitor import PATH, TOKEN, alert, obedient_model
from tests.support import ROOT

FILE = ROOT / "topologies/inventory_monitor.yaml"


def test_it_replays_on_another_machine_and_orders_nothing(local, receiver, monkeypatch):
    stock = {"stock": 3, "location": "A-1"}
    receiver.answer = lambda path, data: (200, stock if path == "/query" else {"order_id": "wo-1"}, {})
    variables = {"INVENTORY_URL": receiver.url, "INVENTORY_TOKEN": "stock-token-1", "HOOK_TOKEN": "hook-token-1"}
    with ScriptedServer(default=obedient_model) as model, monkeypatch.context() as patch:
        for name, text in (model.environment | variables).items():
            patch.setenv(name, text)
        served = Served(local, FILE)
        assert served.output(served.send(alert("e-1"), TOKEN, PATH)) == {"order_id": "wo-1"}
        served.app.shutdown()
    assert export_cases(".rigray/" + next(Path(".rigray").glob("*.db")).name, "cases.jsonl") == 1
    assert not any(secret in Path("cases.jsonl").read_text() for secret in ("ada@", "-token-1"))
    elsewhere = receiver.url.replace("127.0.0.1", "localhost")
    for name, text in {"INVENTORY_URL": elsewhere, "INVENTORY_TOKEN": "dummy", "HOOK_TOKEN": "dummy"}.items():
        monkeypatch.setenv(name, text)
    report = replay("cases.jsonl", FILE)
    assert (report.ok, report.cases[0].after.output) == (True, {"order_id": "wo-1"})
    assert (len(receiver.taken(path="/orders")), len(receiver.taken(path="/query"))) == (1, 1)
