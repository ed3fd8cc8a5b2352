"""Calls that cross their own cancellation, their deadline or a shutdown."""

import asyncio
import contextlib
import json
import threading

import pytest

import rigray
import rigray.app
from rigray.errors import Unavailable
from rigray.events import federation_calls
from rigray.events.brokers import Broker, open_broker
from rigray.events.federation_protocol import Callee
from rigray.events.intake import connect_to
from tests.events.broker_servers import new_topic
from tests.events.served import HOOK, ONE_TRY, Served
from tests.federation.pairs import callee, caller, doubler
from tests.support import wait_until


def test_a_cancellation_that_was_never_delivered_spares_the_next_attempt(local, tally, monkeypatch):
    cancel = Callee.cancel

    async def out_of_reach_until_the_next_attempt(self, request):
        if not tally.count("reopened"):
            raise Unavailable("out of reach")
        await cancel(self, request)

    async def start(self, request, start=Callee.start):
        if request.attempt > 1:
            tally.add("reopened")
        return await start(self, request)

    monkeypatch.setattr(federation_calls, "RETRY_DELAY_S", 0.01)
    monkeypatch.setattr(Callee, "cancel", out_of_reach_until_the_next_attempt)
    monkeypatch.setattr(Callee, "start", start)

    async def slow(n):
        tally.add("began")
        await tally.gate()
        return "done"

    local(rigray.TopologyGraph.chain("callee", slow))
    graph = rigray.TopologyGraph("caller", events={"sources": [HOOK], "retry": ONE_TRY})
    served = Served(local, graph.add_node("ask", type="topology", deployment="callee"))
    id = served.send(0)
    tally.wait_for("began")
    served.app.get_run(id).cancel()
    served.app.redrive(served.letters()[0].id)
    tally.wait_for("reopened")
    with pytest.raises(TimeoutError):
        served.app.get_run(id).result(0.3)
    tally.open()
    assert served.output(id) == "done"


def test_a_batch_resumes_while_the_peer_is_still_cancelling_its_run(local, tally, monkeypatch):
    async def slow_to_stop(n):
        tally.add("began")
        if n and tally.count("began") <= 2:
            try:
                await asyncio.Event().wait()
            finally:
                tally.add("stopping")
                await tally.gate()
        return n

    async def start(self, request, start=Callee.start):
        threading.Timer(0.2, tally.open).start()
        return await start(self, request)

    local(rigray.TopologyGraph.chain("callee", slow_to_stop, lambda n: n))
    app = local(caller())
    with contextlib.closing(app.imap([0, 1], key="k")) as outputs:
        assert next(outputs) == 0
        tally.wait_for("began", 2)
    tally.wait_for("stopping")
    monkeypatch.setattr(Callee, "start", start)
    assert app.map([0, 1], key="k") == [0, 1]


def test_kafka_keeps_a_cancellation_behind_its_call(local, kafka_server, monkeypatch):
    via, sent, publish = {"url": kafka_server.url, "topic": new_topic()}, [], Broker.publish

    async def counted(broker, topic, body, *more, **options):
        await publish(broker, topic, body, *more, **options)
        sent.append(json.loads(body))

    def keys(kind):
        return {request["key"] for request in list(sent) if request["kind"] == kind}

    async def last_words():
        broker, read = open_broker("kafka", via["url"], via["topic"]), []
        while len(read) < len(sent):
            read += [json.loads(message.body) for message in await broker.receive()]
        await broker.close()
        return {request["key"]: request["kind"] for request in read}

    monkeypatch.setattr(Broker, "publish", counted)
    app = local(caller(via))
    for count in range(1, 31):
        run = app.submit(count)
        wait_until(lambda count=count: len(keys("call")) == count)
        run.cancel()
        wait_until(lambda count=count: len(keys("cancel")) == count)
    assert list(asyncio.run(last_words()).values()) == ["cancel"] * 30


def test_a_call_that_waits_for_room_past_its_deadline_never_starts(local, redis_server, tally):
    via = {"url": redis_server.url, "topic": new_topic()}
    theirs = rigray.TopologyGraph("callee", exports={"via": via}, quota={"runs": 1})
    peer = local(theirs.add_node("double", doubler(tally)))
    peer.serve(port=0)
    app = local(caller(via))
    first = app.submit(100)
    tally.wait_for("began 100")
    app.swap("ask", patch={"deadline": "500ms"})
    with pytest.raises(rigray.RunFailed, match="deadline"):
        app.run(1)
    app.swap("ask", patch={"deadline": "1m"})
    first.cancel()  # which comes after that call, and makes room
    wait_until(lambda: peer.runs()[-1].status == "cancelled", timeout=20)
    app.run(2)
    assert (len(peer.runs()), tally.count("began 1")) == (2, 0)


def test_a_shutdown_ends_a_reader_of_replies_whose_library_swallows_a_cancellation(
    local, redis_server, tally, monkeypatch
):
    receive, swallowed = Broker.receive, []

    async def stubborn(broker, *given, **options):
        if ".replies" in broker.topic and not swallowed:
            tally.add("reads")
            with contextlib.suppress(asyncio.CancelledError):
                return await receive(broker, *given, **options)
            swallowed.append(broker)
        return await receive(broker, *given, **options)

    monkeypatch.setattr(Broker, "receive", stubborn)
    via = {"url": redis_server.url, "topic": new_topic()}
    local(callee(tally, via)).serve(port=0)
    app = local(caller(via))
    app.submit(100)
    tally.wait_for("reads", 2)
    (stopping := threading.Thread(target=lambda: app.shutdown(drain=0), daemon=True)).start()
    stopping.join(10)
    assert not stopping.is_alive()


def test_a_call_that_is_cancelled_while_it_connects_leaves_no_handle_open(local, tally, monkeypatch):
    handles = []

    def slow_connect(name, connect=rigray.app.connect):
        handles.append(connect(name))
        wait_until(lambda: tally.count("cancelled"))
        return handles[-1]

    async def cancel_while_connecting():
        connecting = asyncio.create_task(connect_to("callee"))
        await asyncio.to_thread(wait_until, lambda: handles)
        connecting.cancel()
        await asyncio.wait([connecting])
        tally.add("cancelled")
        return await asyncio.to_thread(handles[0].connection.closed.wait, 20)

    local(rigray.TopologyGraph.chain("callee", doubler(tally)))
    monkeypatch.setattr(rigray.app, "connect", slow_connect)
    assert asyncio.run(cancel_while_connecting())
