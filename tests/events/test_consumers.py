"""Brokers as sources and sinks: committed before acknowledged, paused when full, and with bad messages set aside."""

import asyncio
import contextlib
import json

import aio_pika
import pytest
import redis

import rigray
from rigray.events import consumers, intake
from rigray.events.brokers.rabbitmq import RabbitBroker
from rigray.journal.reader import JournalReader
from tests.events.served import graph_of, publish, topic_on
from tests.support import wait_until


async def echo(value):
    return value


def test_an_undecodable_message_is_a_dead_letter_with_its_bytes_and_its_neighbours_run(serve, broker_server):
    source = topic_on(broker_server)
    publish(source, [b'{"id": 1}', b"\xff\x00 not JSON", b"", b'{"no": "key"}', b'{"id": 1}', b'{"id": 2}'])
    served = serve(graph_of(echo, sources=[source], idempotency={"key": "$.id"}))
    letters = served.letters(3)
    assert sorted((letter.body, letter.cause.code) for letter in letters) == [
        (b"", "undecodable"),
        (b'{"no": "key"}', "missing_key"),
        (b"\xff\x00 not JSON", "undecodable"),
    ]
    assert sorted(output["id"] for output in served.confirmed(2)) == [1, 2]


def test_what_one_deployment_emits_another_consumes(serve, broker_server):
    async def announce(order, ctx: rigray.Context):
        ctx.emit("order.paid", order)

    topic = topic_on(broker_server)
    shop = serve(graph_of(announce, name="shop", sinks=[{**topic, "name": "out"}]))
    shop.app.map(range(20))
    rules = [{"type": "order.paid", "condition": "event.source == '/rigray/shop'"}]
    assert sorted(serve(graph_of(echo, sources=[topic], rules=rules)).confirmed(20)) == list(range(20))


def test_a_sink_waits_out_a_broker_that_is_down(serve, redis_server):
    topic = topic_on(redis_server)
    served = serve(graph_of(echo, sinks=[{**topic, "name": "out", "outputs": True, "retry": {"delay": 0.01}}]))
    redis_server.stop()
    served.app.map(range(300))
    redis_server.start()
    with redis.from_url(topic["url"]) as client:
        wait_until(lambda: client.xlen(topic["topic"]) >= 300)
        assert sorted(json.loads(fields[b"body"])["data"] for _, fields in client.xrange(topic["topic"])) == [
            *range(300)
        ]
    assert served.app.dead_letters() == []


def test_an_event_that_the_broker_refuses_takes_no_others_with_it(local, kafka_server):
    async def announce(payloads, ctx: rigray.Context):
        for payload in payloads:
            ctx.emit("a", payload)

    sink = {**topic_on(kafka_server), "name": "out"}
    app = local(graph_of(announce, sinks=[sink]))
    app.run([*range(10), "x" * 2**21, *range(10)])
    with contextlib.closing(JournalReader.open(".rigray/orders.db")) as journal:
        wait_until(lambda: not journal.database.query("SELECT 1 FROM outbox LIMIT 1"))
    [letter] = [app.dead_letter(letter.id) for letter in app.dead_letters()]
    assert (len(letter.payload["data"]), letter.attempts) == (2**21, 1)
    assert "takes up to 1,000,000" in letter.cause.message


def test_a_healthy_run_that_outlasts_the_redelivery_timer_runs_once(serve, redis_server, tally):
    async def slow(value):
        tally.add(value)
        await tally.gate()

    source = topic_on(redis_server)
    served = serve(graph_of(slow, sources=[source]))
    publish(source, [b'"slow"'])
    tally.wait_for("slow")
    with redis.from_url(source["url"]) as client:
        wait_until(lambda: client.xpending(source["topic"], "orders")["pending"] == 0)  # so no timer is running
        client.xgroup_setid(source["topic"], "orders", "0")  # and yet it comes again
    publish(source, [b'"after"'])
    tally.wait_for("after")
    tally.open()
    assert (len(served.confirmed(2)), tally.marks()) == (2, ["slow", "after"])


def test_entries_that_a_crashed_reader_held_are_reclaimed_before_newer_ones(serve_on_both, redis_server, tally):
    async def apply(event):
        tally.add(event["n"])

    source = topic_on(redis_server)
    with redis.from_url(source["url"]) as client:
        for n in range(6):
            client.xadd(source["topic"], {"user": "a", "n": n})
        client.xgroup_create(source["topic"], "orders", "0")
        client.xreadgroup("orders", "crashed", {source["topic"]: ">"}, count=3)
        serve_on_both(graph_of(apply, sources=[source], ordering={"key": "$.user"})).confirmed(6)
        assert tally.marks() == list("012345")
        wait_until(lambda: client.xpending(source["topic"], "orders")["pending"] == 0)


def held_up(tally, source):
    async def work(n):
        await tally.gate()
        tally.add(n)

    return graph_of(work, sources=[source], quota={"runs": 40}, execution={"pool": 40})


def test_a_full_queue_pauses_consumption_and_nothing_uncommitted_is_acknowledged(serve, redis_server, tally):
    source = topic_on(redis_server)
    publish(source, [b"%d" % n for n in range(1200)])
    served = serve(held_up(tally, source))
    wait_until(lambda: len(served.app.events(limit=1000)) == 40)
    with redis.from_url(source["url"]) as client:
        wait_until(lambda: client.xpending(source["topic"], "orders")["pending"] < 500)
        [group] = client.xinfo_groups(source["topic"])
        assert (group["entries-read"], group["pending"]) == (500, 460)
    tally.open()
    wait_until(lambda: len(tally.marks()) >= 1200)
    assert sorted(map(int, tally.marks())) == list(range(1200))


@pytest.fixture
def nameless(rabbitmq_server, monkeypatch):
    """A queue whose messages have no id. The client of these tests cannot leave it out, so it is not read."""
    read = RabbitBroker._message

    def without_id(broker, incoming):
        incoming.message_id = None
        return read(broker, incoming)

    monkeypatch.setattr(RabbitBroker, "_message", without_id)
    return topic_on(rabbitmq_server)


def test_equal_messages_without_ids_each_run_once_across_a_shutdown_behind_a_full_queue(serve, nameless, tally):
    publish(nameless, [b"%d" % (n % 10) for n in range(100)])
    served = serve(held_up(tally, nameless))
    wait_until(lambda: len(served.app.events(limit=1000)) == 40)
    served.restart()
    tally.open()
    served.confirmed(100)
    assert sorted(map(int, tally.marks())) == sorted(n % 10 for n in range(100))
    assert len(served.app.events(limit=1000)) == 100


def test_a_message_without_an_id_is_not_run_again_after_a_crash_before_its_acknowledgement(
    serve_on_both, nameless, monkeypatch
):
    publish(nameless, [b"1"])
    with monkeypatch.context() as crash:
        crash.setattr(RabbitBroker, "_ack", lambda *given: asyncio.Event().wait())
        crash.setattr(intake, "_FINISHING_S", 0)
        served = serve_on_both(graph_of(echo, sources=[nameless]))
        served.confirmed(1)
        served.stop()
    publish(nameless, [b"1", b"2"])
    served.start()
    [letter] = served.letters()
    assert (letter.cause.code, letter.body) == ("maybe_repeated", b"1")
    assert (served.confirmed(3), len(served.app.events())) == ([1, 1, 2], 4)
    wait_until(lambda: served.app.connection.request("open_keys", list) == [])
    served.app.redrive(letter.id)
    assert served.confirmed(4) == [1, 1, 2, 1]


def test_a_quorum_queue_behind_slow_runs_loses_no_message_and_keeps_their_order(serve, rabbitmq_server, monkeypatch):
    async def slow(n):
        await asyncio.sleep(0.05)
        return n

    async def declare():
        async with await aio_pika.connect(source["url"]) as connection:
            arguments = {"x-queue-type": "quorum", "x-delivery-limit": 2}  # from RabbitMQ 4, 20 by default
            await (await connection.channel()).declare_queue(source["topic"], durable=True, arguments=arguments)

    source = topic_on(rabbitmq_server)
    monkeypatch.setattr(consumers, "HOLD_S", 0.0)
    asyncio.run(declare())
    publish(source, [b"%d" % n for n in range(10)])
    assert serve(graph_of(slow, sources=[source], quota={"runs": 1})).confirmed(10) == list(range(10))


def test_messages_that_wait_long_for_room_are_given_back_to_the_broker(serve, rabbitmq_server, tally, monkeypatch):
    async def ready():
        async with await aio_pika.connect(source["url"]) as connection:
            queue = await (await connection.channel()).declare_queue(source["topic"], passive=True)
            return queue.declaration_result.message_count

    monkeypatch.setattr(consumers, "HOLD_S", 0.1)
    source = topic_on(rabbitmq_server)
    publish(source, [b"%d" % n for n in range(100)])
    served = serve(held_up(tally, source))
    wait_until(lambda: asyncio.run(ready()) == 60)
    tally.open()
    served.confirmed(100)
    assert sorted(map(int, tally.marks())) == list(range(100))


def test_a_kafka_offset_never_passes_an_uncommitted_message_however_it_is_compressed(serve, kafka_server, tally):
    import confluent_kafka

    source = topic_on(kafka_server)
    cluster = {"bootstrap.servers": source["url"].removeprefix("kafka://")}
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = confluent_kafka.Producer({**cluster, "compression.type": codec})
        for n in range(25):
            producer.produce(source["topic"], b"%d" % n + b" " * 500)
        assert producer.flush(60) == 0
    served = serve(held_up(tally, source))
    wait_until(lambda: len(served.app.events(limit=1000)) == 40)
    reader = confluent_kafka.Consumer({**cluster, "group.id": "orders"})
    topic = reader.list_topics(source["topic"], timeout=60).topics[source["topic"]]
    partitions = [confluent_kafka.TopicPartition(source["topic"], number) for number in topic.partitions]

    def committed():
        return sum(max(partition.offset, 0) for partition in reader.committed(partitions, timeout=60))

    assert committed() <= 40
    tally.open()
    wait_until(lambda: committed() == 100)
    assert len(served.app.events(limit=1000)) == 100
    reader.close()
