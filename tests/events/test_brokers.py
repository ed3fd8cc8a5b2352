import asyncio
import contextlib
import json
import random
import sys

import pytest

from rigray.errors import BadInput, Unavailable
from rigray.events.brokers import open_broker
from tests.events.broker_servers import new_topic
from tests.support import free_port


def opened(server, topic, **options):
    broker = open_broker(server.type, server.url, topic, topic, reclaim_after_s=0.1, **options)
    return _closing(broker)


@contextlib.asynccontextmanager
async def _closing(broker):
    try:
        yield broker
    finally:
        await broker.close()


async def take(broker, until):
    """Receive until these bodies have come, and return all that came."""
    got = {}
    async with asyncio.timeout(90):
        while not set(until) <= got.keys():
            got |= {message.body: message for message in await broker.receive(wait_s=0.1)}
    return got


def test_what_a_reader_leaves_unacknowledged_goes_to_the_next(broker_server):
    async def scenario():
        topic, bodies = new_topic(), [b"\xff%d" % n for n in range(60)]
        async with opened(broker_server, topic) as first:
            await first.publish_many(topic, [(body, {"note": "库存"}) for body in bodies])
            got = await take(first, bodies)
            random.Random(1).shuffle(bodies)
            left, done = bodies[:5], bodies[5:]
            await first.ack([got[body] for body in done])
        async with opened(broker_server, topic) as second:
            again = await take(second, left)
        assert [again[body] for body in left] == [got[body] for body in left]
        assert len({message.id for message in got.values()}) == 60
        assert got[left[0]].headers == {"note": "库存"}
        assert len(again) < 60 if broker_server.type == "kafka" else len(again) == 5

    asyncio.run(scenario())


@pytest.mark.parametrize("broker_server", ["redis", "rabbitmq"], indirect=True)
def test_reading_and_publishing_go_on_after_the_broker_is_killed(broker_server):
    async def scenario():
        topic = new_topic()
        async with opened(broker_server, topic) as broker:
            await broker.publish(topic, b"before")
            held = await take(broker, [b"before"])
            await asyncio.to_thread(broker_server.stop)
            with pytest.raises(Unavailable, match=r"the broker at 127\.0\.0\.1"):
                await broker.publish(topic, b"lost")
            assert await broker.receive() == []
            assert broker.problem
            await broker.ack(list(held.values()))
            await asyncio.to_thread(broker_server.start)
            await broker.publish(topic, b"after")
            assert (await take(broker, [b"before", b"after"])).keys() == {b"before", b"after"}
            assert broker.problem is None

    asyncio.run(scenario())


def test_reading_goes_on_after_its_queue_is_deleted_and_made_anew(rabbitmq_server):
    import aio_pika

    async def scenario():
        topic = new_topic()
        async with opened(rabbitmq_server, topic) as reader, opened(rabbitmq_server, "") as sender:
            await reader.receive(wait_s=0.01)
            blocked = asyncio.create_task(reader.receive(wait_s=3600))
            async with await aio_pika.connect(rabbitmq_server.url) as connection:
                await (await connection.channel()).queue_delete(topic)
            assert await blocked == []
            await sender.publish(topic, b"after")
            assert await take(reader, [b"after"])

    asyncio.run(scenario())


def test_a_reply_reaches_the_reader_that_waits_for_it(broker_server):
    async def scenario():
        async with opened(broker_server, "") as sender:
            async with opened(broker_server, new_topic(), for_replies=True) as waiter:
                while not (got := await waiter.receive(wait_s=0.2)):
                    await sender.reply(waiter.topic, b"answer")
                await waiter.ack(got)
            await sender.reply(waiter.topic, b"too late")
        assert got[0].body == b"answer"

    asyncio.run(scenario())


def test_a_redis_entry_of_plain_fields_is_a_json_object_and_is_not_handed_out_twice(redis_server):
    import redis

    async def scenario():
        async with opened(redis_server, "plain") as broker:
            (body,) = [message.body for message in await broker.receive()]
            assert json.loads(body) == {"product": '螺丝 "7"'}
            assert [await broker.receive(wait_s=0.15) for _ in range(3)] == [[], [], []]
            await broker.release()
            assert await take(broker, [body])

    with redis.Redis(port=redis_server.port, host="127.0.0.1") as client:
        client.xadd("plain", {"product": '螺丝 "7"'})
    asyncio.run(scenario())


def test_redis_entries_that_are_given_back_twice_still_come_in_order(redis_server):
    async def scenario():
        topic = new_topic()
        async with _closing(open_broker("redis", redis_server.url, topic, reclaim_after_s=0)) as broker:
            await broker.publish_many(topic, [(b"%d" % n, {}) for n in range(3)])
            assert len(await broker.receive()) == 3
            for _ in range(2):
                await broker.release()
                assert [message.body for message in await broker.receive(1)] == [b"0"]

    asyncio.run(scenario())


def test_an_error_does_not_show_the_password():
    async def scenario():
        async with _closing(open_broker("rabbitmq", f"amqp://me:hunter2@127.0.0.1:{free_port()}/")) as broker:
            await broker.publish("topic", b"")

    with pytest.raises(Unavailable) as caught:
        asyncio.run(scenario())
    assert "hunter2" not in str(caught.value)


def test_a_missing_extra_and_a_wrong_url_are_named(monkeypatch):
    with pytest.raises(BadInput, match="begins with redis://"):
        open_broker("redis", "127.0.0.1")
    monkeypatch.delitem(sys.modules, "rigray.events.brokers.kafka", raising=False)
    monkeypatch.setitem(sys.modules, "aiokafka", None)
    with pytest.raises(BadInput, match=r'"kafka" extra.*install.*aiokafka'):
        open_broker("kafka", "kafka://127.0.0.1")
