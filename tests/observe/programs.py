"""Programs that the tests of traces run, each in a process of its own."""

import contextlib
import json
import logging
import os
import sys
import urllib.request

import rigray
from rigray.testing import Call, Fault, ScriptedServer
from tests.observe.shop import REPLY, counter, shop
from tests.support import wait_until

TRACE, CALLER = "a1" * 16, "b2" * 8
TRACEPARENT = f"00-{TRACE}-{CALLER}-01"
CONTACT, KEY = "kim@example.org", "sk-0123456789abcdefghij"


def span(name):
    from opentelemetry import trace

    return trace.get_tracer("test").start_as_current_span(name)


def wrap(number: int) -> int:
    with span("own work"):
        return number


def crash_once(number: int, ctx: rigray.Context) -> int:
    if ctx.attempt == 1:
        os._exit(1)
    return wrap(number)


def across_actors():
    from rigray.observe import export

    export.set_up()
    peer = rigray.TopologyGraph.chain("peer", crash_once, exports={})
    with ScriptedServer(REPLY) as server, rigray.deploy(peer):
        graph = shop(server)
        graph.add_node("ask", type="topology", deployment="peer")
        graph.add_edge("count", "ask")
        with rigray.deploy(graph) as app, span("caller"):
            assert app.run("a private wish") == 3


async def plan(value, ctx: rigray.Context):
    if ctx.attempt == 1:
        raise ValueError("not yet")
    await ctx.ask("Go on?")
    return await ctx.call("inner", 1)


def hub():
    graph = rigray.TopologyGraph("hub")
    graph.add_node("plan", plan, retries=1, retry_delay=0)
    graph.add_node("inner", rigray.TopologyGraph.chain("inner", wrap))
    graph.add_call("plan", "inner")
    return graph


def until_parked():
    with rigray.deploy(hub(), host="local") as app:
        run = app.submit()
        wait_until(lambda: run.status == "parked")


def from_parked():
    with rigray.deploy(hub(), host="local") as app:
        [question] = app.pending()
        app.answer(question.id, True)
        assert app.get_run(question.run_id).result() == 1


def flaky(value, ctx: rigray.Context):
    if not os.path.exists("tried"):
        open("tried", "w").close()
        raise ValueError("not yet")


def _post(url, token, headers):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", **headers}
    with urllib.request.urlopen(urllib.request.Request(url, b'{"input": "tea"}', headers)) as reply:
        return json.load(reply)


def over_http(traceparent):
    with rigray.deploy(counter(), host="local") as app:
        server = app.serve(port=0)
        assert _post(f"{server.url}/v1/runs", server.token, {"traceparent": traceparent})["output"] == 3


def from_an_event(sink):
    events = {
        "sources": [{"type": "webhook", "path": "/hook"}],
        "sinks": [{"name": "out", "type": "webhook", "url": sink, "outputs": True}],
        "retry": {"delay": 0},
    }
    with rigray.deploy(rigray.TopologyGraph.chain("orders", flaky, events=events), host="local") as app:
        server = app.serve(port=0)
        _post(f"{server.url}/hook", server.token, {"traceparent": TRACEPARENT})
        wait_until(lambda: os.path.exists("delivered"))


def imported():
    with rigray.deploy(counter(), host="local") as app:
        assert app.run("tea") == 3
    print(*[name for name in sys.modules if name.startswith(("opentelemetry", "prometheus"))])


@rigray.tool(effect="none", sensitive=["contact"])
def mail(contact: str, draft: int) -> str:
    """Write to a customer."""
    print("mailing", contact, os.environ["SHOP_API_KEY"])
    raise ConnectionError(f"{contact} bounced for {os.environ['SHOP_API_KEY']}")


def complain(text: str):
    logging.getLogger("shop").warning("gave up: %s %s", text, os.environ["SHOP_API_KEY"])
    raise ValueError(f"gave up: {text} {os.environ['SHOP_API_KEY']}")


def with_secrets():
    os.environ["SHOP_API_KEY"] = KEY
    mails = [Call("mail", {"contact": CONTACT, "draft": draft}) for draft in range(3)]
    answers = [Fault(503, f"bad key {KEY}"), mails, Call(CONTACT, {})]
    with ScriptedServer(*answers, default=f"I could not reach {CONTACT}") as server:
        model = server.model(api_key="${SHOP_API_KEY}")
        graph = rigray.TopologyGraph("mail", models={"default": model}, tools=[mail])
        graph.add_node(
            "write", type="agent", tools=["mail"], retry_delay=0, on_error="fallback", fallback={"value": CONTACT}
        )
        graph.add_node("complain", complain)
        graph.add_edge("write", "complain")
        with rigray.deploy(graph) as app:
            run = app.submit(f"Write to {CONTACT} with {KEY}")
            with contextlib.suppress(rigray.RunFailed):
                run.result()
            served = app.serve(port=0)
            letters = [f"/v1/dead-letters/{letter.id}" for letter in app.dead_letters()]
            paths = ["/metrics", "/v1/runs", f"/v1/runs/{run.id}/detail", "/v1/audit", "/v1/status", *letters]
            for path in paths:
                request = urllib.request.Request(served.url + path, None, {"Authorization": f"Bearer {served.token}"})
                with urllib.request.urlopen(request) as reply:
                    print(reply.read().decode())


def through_a_broker(url, topic):
    via = {"url": url, "topic": topic}
    graph = rigray.TopologyGraph("shop").add_node("ask", type="topology", deployment="peer", via=via)
    with rigray.deploy(rigray.TopologyGraph.chain("peer", wrap, exports={"via": via}), host="local") as peer:
        peer.serve(port=0)
        with rigray.deploy(graph, host="local") as app:
            assert app.run(3) == 3
