"""A served deployment with nothing to do sleeps."""

import time

import rigray
from rigray.events.brokers import Broker
from rigray.journal.sqlite import SqliteDatabase
from tests.events.broker_servers import new_topic
from tests.events.served import HOOK, NEVER_AGAIN, publish, topic_on
from tests.support import wait_until


def test_it_polls_neither_its_store_nor_its_brokers(local, serve, receiver, redis_server, rabbitmq_server, monkeypatch):
    async def work(value, ctx: rigray.Context):
        def pay():
            raise TimeoutError if value == "parks" else ValueError("fails")

        await ctx.once(pay)

    via = {"url": redis_server.url, "topic": new_topic()}
    topics = [topic_on(redis_server), topic_on(rabbitmq_server)]
    sinks = [{"name": "out", "type": "webhook", "url": receiver.url}, {**topic_on(redis_server), "name": "bus"}]
    events = {"sources": [HOOK, {"type": "timer", "every": "1h"}, *topics], "sinks": sinks, "retry": NEVER_AGAIN}
    served = serve(rigray.TopologyGraph.chain("orders", work, events=events, exports={"via": via}))
    for topic in topics:
        publish(topic, [b'"fails"'])
    caller = local(rigray.TopologyGraph("caller").add_node("ask", type="topology", deployment="orders"))
    call = caller.submit("parks")
    wait_until(lambda: len(served.app.events("retrying")) == 2 and served.app.pending())
    stirs, query, receive = [], SqliteDatabase.query, Broker.receive
    monkeypatch.setattr(SqliteDatabase, "query", lambda *given: stirs.append(given) or query(*given))
    monkeypatch.setattr(Broker, "receive", lambda *given: stirs.append(given) or receive(*given))

    def is_quiet_for_over_a_second():
        stirs.clear()
        time.sleep(1.1)
        return not stirs

    wait_until(is_quiet_for_over_a_second, timeout=20)
    served.app.answer(served.app.pending()[0].id, "paid")
    assert call.result() is None
