"""Kafka over TLS and with SASL. The mock cluster has neither, so a gate in front of it does both."""

import asyncio
import contextlib
import ssl
import struct

import pytest

from rigray.errors import BadInput, Unavailable
from rigray.events.brokers import open_broker
from tests.events.broker_servers import new_topic
from tests.support import make_certificate

API_VERSIONS, SASL_HANDSHAKE = 18, 17


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls") / "both.pem")


async def read_frame(reader):
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


def framed(body):
    return len(body).to_bytes(4) + body


@contextlib.asynccontextmanager
async def gate(cluster, certificate):
    """Demands a client's certificate and SASL PLAIN. Yields its port."""
    inner_port = int(cluster.url.rpartition(":")[2])

    async def relay(reader, writer):
        from_cluster, to_cluster = await asyncio.open_connection("127.0.0.1", inner_port)
        is_known = False
        with contextlib.closing(writer), contextlib.closing(to_cluster), contextlib.suppress(EOFError, OSError):
            while request := await read_frame(reader):
                kind = int.from_bytes(request[:2])
                if kind == SASL_HANDSHAKE:
                    writer.write(framed(request[4:8] + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")))
                    is_known = (await read_frame(reader)).split(b"\0")[1:] == [b"me", b"p@ss/word"]
                if not is_known and kind != API_VERSIONS:
                    return
                reply = b""
                if kind != SASL_HANDSHAKE:
                    to_cluster.write(framed(request))
                    reply = await read_frame(from_cluster)
                if kind == API_VERSIONS:
                    count = (int.from_bytes(reply[6:10]) + 1).to_bytes(4)
                    reply = reply[:6] + count + struct.pack(">hhh", SASL_HANDSHAKE, 0, 0) + reply[10:]
                writer.write(framed(reply.replace(*(b"127.0.0.1" + n.to_bytes(4) for n in (inner_port, port)))))

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context) as server:
        yield (port := server.sockets[0].getsockname()[1])


def test_publishing_and_reading_over_tls_with_a_password_and_a_certificate(kafka_server, certificate):
    async def round_trip(url):
        broker = open_broker("kafka", url, topic := new_topic(), for_replies=True)
        try:
            await broker.publish(topic, b"first")
            while not (got := await broker.receive(wait_s=0.2)):
                await broker.publish(topic, b"again")
            return got[-1].body
        finally:
            await broker.close()

    async def scenario():
        async with gate(kafka_server, certificate) as port:
            url = f"kafkas://me:p%40ss%2Fword@127.0.0.1:{port}?certfile={certificate}"
            assert await round_trip(f"{url}&cafile={certificate}") == b"again"
            for wrong in (url, f"{url.replace('word', 'wart')}&cafile={certificate}"):  # untrusted; another password
                with pytest.raises(Unavailable) as caught:
                    await round_trip(wrong)
                assert "ss%2F" not in str(caught.value)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("kafka://127.0.0.1?cafile=ca.pem", "with kafkas://"),
        ("kafkas://127.0.0.1?sasl=PLAIN", "sasl with a user"),
        ("kafkas://me:hunter2@127.0.0.1?sasl=GSSAPI", "SCRAM-SHA-512"),
        ("kafkas://me:hunter2@127.0.0.1?cafile=missing.pem", "cannot be loaded"),
    ],
)
def test_a_url_that_would_not_do_what_it_says_is_refused(url, said):
    with pytest.raises(BadInput, match=said) as caught:
        open_broker("kafka", url)
    assert "hunter2" not in str(caught.value)
