"""What the tests of events share: a served deployment on either store, and the far end of a sink."""

import asyncio
import contextlib
import http.client
import http.server
import json
import threading
from urllib.parse import urlsplit

import pytest

import rigray
from rigray.events.brokers import open_broker
from tests.events.broker_servers import new_topic
from tests.support import wait_until

HOOK = {"type": "webhook", "path": "/hook"}
AT_ONCE = {"delay": 0}
ONE_TRY = {"max_attempts": 1}
NEVER_AGAIN = {"delay": "1h"}


def graph_of(*nodes, name="orders", execution=None, quota=None, **events):
    """A chain of these functions, with a webhook unless other sources are given."""
    settings = {"events": {"sources": [HOOK], **events}, "execution": execution or {}, "quota": quota}
    return rigray.TopologyGraph.chain(name, *nodes, **settings)


def post(url, body, headers=None):
    """Post bytes, or data as JSON. Return the status and the reply's data."""
    place = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(place.netloc, timeout=60)) as client:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        client.request("POST", place.path, data, {"content-type": "application/json", **(headers or {})})
        reply = client.getresponse()
        return reply.status, json.loads(reply.read())


def topic_on(server):
    """A new topic on a broker, as the keys of a source or a sink."""
    return {"type": server.type, "url": server.url, "topic": new_topic()}


def publish(topic, bodies):
    async def send():
        broker = open_broker(topic["type"], topic["url"])
        await broker.publish_many(topic["topic"], [(body, {}) for body in bodies])
        await broker.close()

    asyncio.run(send())


class Served:
    def __init__(self, deploy, graph, **options):
        self._deploy, self._graph, self._options = deploy, graph, options
        self.start()

    def start(self, graph=None, *, serve=True):
        self._graph = graph or self._graph
        self.app = self._deploy(self._graph, **self._options)
        self.url = self.app.serve(port=0).url if serve else None

    def stop(self):
        self.app.shutdown(drain=0)

    def restart(self, graph=None):
        self.stop()
        self.start(graph)

    def post(self, body, headers=None, path="/hook"):
        return post(self.url + path, body, headers)

    def send(self, body, headers=None, path="/hook"):
        """Post an event that must be taken, and return its id in the inbox."""
        status, reply = self.post(body, headers, path)
        assert status == 202, reply
        return reply["id"]

    def wait(self, id, status="confirmed"):
        return wait_until(lambda: (event := self.app.event(id)).status == status and event)

    def output(self, id):
        return self.app.get_run(self.wait(id).run_id).result()

    def confirmed(self, count):
        """Wait for so many confirmed events, and return their runs' outputs, oldest first."""
        events = wait_until(lambda: len(found := self.app.events("confirmed", limit=1000)) >= count and found)
        return [self.app.get_run(event.run_id).result() for event in reversed(events)]

    def letters(self, count=1):
        """Wait for so many dead letters, and return them with their content, oldest first."""
        listed = wait_until(lambda: len(found := self.app.dead_letters()) >= count and found)
        return [self.app.dead_letter(letter.id) for letter in reversed(listed)]


@pytest.fixture
def serve(local):
    """Serves a graph on the local host, from the default store."""
    return lambda graph: Served(local, graph)


@pytest.fixture
def serve_on_both(store, local):
    """The same, once from SQLite and once from PostgreSQL."""
    return lambda graph: Served(local, graph, store=store)


class Receiver:
    """An HTTP server that keeps what it is posted. `answer` gives a status, data and headers for each post."""

    def __init__(self):
        self.posts = []
        self.answer = lambda path, data: (200, {}, {})
        receiver = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                status, data, headers = receiver.answer(self.path, json.loads(body))
                receiver.posts.append((self.path, self.headers, body, status))
                self.send_response(status)
                reply = json.dumps(data).encode()
                for name, text in {"content-type": "application/json", "content-length": len(reply), **headers}.items():
                    self.send_header(name, str(text))
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *arguments):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def taken(self, count=0, path=None):
        """Wait for so many posts that were answered with 200, and return their data."""

        def found():
            return [json.loads(body) for at, _, body, status in self.posts if status == 200 and path in (None, at)]

        wait_until(lambda: len(found()) >= count)
        return found()


@pytest.fixture
def receiver():
    receiver = Receiver()
    threading.Thread(target=receiver.server.serve_forever, args=[0.01], daemon=True).start()
    yield receiver
    receiver.server.shutdown()
    receiver.server.server_close()
