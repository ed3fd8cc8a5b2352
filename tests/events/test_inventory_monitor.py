"""topologies/inventory_monitor.yaml, as it is, from the stock alert to the work order."""

import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

from rigray.testing import Call, ScriptedServer
from tests.events.served import Served
from tests.support import ROOT, cli, wait_until

PATH = "/hooks/inventory"
TOKEN = {"authorization": "Bearer hook-token-1"}


def obedient_model(request):
    if not request.tools:
        return {"product_id": "P1", "reason": "low"}
    return request.prompt if request.messages[-1]["role"] == "tool" else Call(request.tools[0], {"product_id": "P1"})


def alert(event_id):
    return {"event_id": event_id, "text": "P1 is low", "contact": "ada@example.org"}


def test_an_alert_makes_one_work_order_and_a_broken_stock_service_none(store, on_ray, receiver, monkeypatch):
    stock = {"stock": 3, "location": "A-1"}
    receiver.answer = lambda path, data: (200, stock if path == "/query" else {"order_id": "wo-1"}, {})
    with ScriptedServer(default=obedient_model) as model, contextlib.ExitStack() as stack:
        variables = {"INVENTORY_URL": receiver.url, "INVENTORY_TOKEN": "stock-token-1", "HOOK_TOKEN": "hook-token-1"}
        for name, text in (model.environment | variables | {"RETRY_DELAY": "20ms"}).items():
            monkeypatch.setenv(name, text)
        served = Served(on_ray, ROOT / "topologies/inventory_monitor.yaml", store=store)
        pool = stack.enter_context(ThreadPoolExecutor(50))

        assert served.post(alert("e-0"), {"authorization": "Bearer hook-token-2"}, PATH)[0] == 401
        assert served.post(alert("e-0"), {}, PATH)[0] == 401

        ids = list(pool.map(lambda _: served.send(alert("e-1"), TOKEN, PATH), range(50)))
        assert served.output(ids[0]) == {"order_id": "wo-1"}
        os.kill(served.app.status().pid, signal.SIGKILL)
        ids += pool.map(lambda _: served.send(alert("e-1"), TOKEN, PATH), range(50))
        assert (len(ids), len(set(ids)), len(served.app.runs())) == (100, 1, 1)
        order = {"product_id": "P1", "urgent": False, "contact": "ada@example.org"}
        assert receiver.taken(path="/orders") == [order]

        stock["stock"] = "500 units"
        served.wait(broken := served.send(alert("e-2"), TOKEN, PATH), "dead")
        [letter] = json.loads(cli("dlq", "--json").stdout)
        assert (letter["id"], letter["attempts"], letter["cause"]["node"]) == (broken, 3, "querier")
        assert ".stock" in letter["cause"]["message"]
        assert served.app.dead_letter(broken).payload == alert("e-2") | {"contact": "[redacted]"}
        assert receiver.taken(path="/orders") == [order]

        stock["stock"] = 0
        assert cli("dlq", "redrive", broken).returncode == 0
        wait_until(lambda: served.app.event(broken).status in ("confirmed", "dead"))
        assert served.app.dead_letters() == []
        assert receiver.taken(path="/orders") == [order, order | {"urgent": True}]
