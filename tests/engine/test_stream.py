"""Who may speak on the stream, and which scheduler an actor serves."""

import asyncio

import pytest
import ray
from msgspec.structs import replace

from rigray import TopologyGraph
from rigray.runtime import stream
from rigray.runtime.ray_actors import NAMESPACE, find_actor
from rigray.spec.messages import Alive
from tests.engine.test_kills import is_gone, pid_of
from tests.support import make_certificate, wait_until


def use_tls(monkeypatch, file):
    """Have this process show a new certificate for 127.0.0.1, and trust no other."""
    make_certificate(file)
    monkeypatch.setenv("RAY_USE_TLS", "1")
    for name in ("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT"):
        monkeypatch.setenv(name, file)


@pytest.mark.parametrize("tls", [False, True])
def test_the_stream_takes_only_a_peer_with_its_secret_and_the_cluster_s_certificate(monkeypatch, tls):
    async def try_peers():
        links, heard = [], asyncio.Queue()

        def accept(link):
            links.append(link)
            link.on_messages = heard.put_nowait

        endpoint, server = await stream.listen("127.0.0.1", "right", accept)
        assert endpoint.url.startswith("wss:" if tls else "ws:")
        await stream.connect(endpoint, lambda link: link.send([Alive()]))
        assert await heard.get() == [Alive()]
        with pytest.raises(ConnectionError):
            await stream.connect(replace(endpoint, secret="wrong"), lambda link: None)
        if tls:
            use_tls(monkeypatch, "stranger.pem")
            monkeypatch.setenv("RAY_TLS_CA_CERT", "cluster.pem")
            with pytest.raises(OSError):  # noqa: PT011
                await stream.connect(endpoint, lambda link: None)
        assert len(links) == 1
        links[0].abort()
        server.close()

    if tls:
        use_tls(monkeypatch, "cluster.pem")
    asyncio.run(try_peers())


def test_an_actor_ignores_an_earlier_scheduler_and_exits_when_its_deployment_is_gone(on_ray):
    app = on_ray(TopologyGraph("orphans").add_node("work", lambda x: x))
    listed = ray.util.list_named_actors(all_namespaces=True)
    names = [entry["name"] for entry in listed if entry["namespace"] == NAMESPACE and "orphans/" in entry["name"]]
    for name in names:
        assert ray.get(find_actor(name).attach.remote(stream.Endpoint("ws://127.0.0.1:1", "old"), 0)) is None
    assert names
    assert app.run(1) == 1
    pid = pid_of(app, "work")
    ray.kill(find_actor("orphans"))
    wait_until(lambda: is_gone(pid))
