"""A scripted HTTP server on loopback, and small graphs around one tool."""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import rigray

HANG_UP, DRIP, FLOOD = "hang up", "drip", "flood"


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: object


class Web(ThreadingHTTPServer):
    """Gives its `replies` in turn, and the last one from then on. Each is (status, body[, headers]) or a fault."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = [(200, {"ok": True})]
        self.seen = []
        self.left = []
        """The paths of the endless replies whose client has gone."""
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): text for name, text in self.headers.items()}
        data = json.loads(body) if "json" in headers.get("content-type", "") else body or None
        server.seen.append(Seen(self.command, self.path, headers, data))
        reply = server.replies.pop(0) if len(server.replies) > 1 else server.replies[0]
        if reply in (HANG_UP, DRIP, FLOOD):
            self.close_connection = True
            return None if reply == HANG_UP else self.endless(b"x" if reply == DRIP else b"x" * 2**16)
        status, body, *extra = reply
        headers = {"content-type": "text/plain" if isinstance(body, bytes) else "application/json", **dict(*extra)}
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, text in {**headers, "content-length": len(body)}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)
        return None

    def endless(self, piece):
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):
            while not self.server.closing.wait(0.01):
                self.wfile.write(piece)
        self.server.left.append(self.path)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def closed_port():
    """Hold a port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def tool_graph(entry, settings=None, **node):
    """One `tool` node, for a tool named "it"."""
    entry = {"retry_delay": 0, **(entry if isinstance(entry, dict) else {"call": entry})}
    graph = rigray.TopologyGraph("tools", tools={"it": entry}, **(settings or {}))
    return graph.add_node("use", type="tool", tool="it", **{"retry_delay": 0, **node})


def failure(app, value=None):
    """Run an input that has to fail, and return the error."""
    with pytest.raises(rigray.RunFailed) as caught:
        app.run(value)
    return caught.value


def step_graph(step, tools, allowed=None, **node):
    """One function node, which may call all these tools unless only some are `allowed`."""
    graph = rigray.TopologyGraph("steps", tools=tools)
    return graph.add_node("step", step, tools=list(tools) if allowed is None else allowed, retry_delay=0, **node)


def counting(tally, *errors):
    """A tool that raises these errors in turn, and then succeeds. A dict stands for a `StepError`."""

    def act(n: int = 0) -> int:
        tally.add("call")
        if (made := tally.count("call")) <= len(errors):
            error = errors[made - 1]
            raise rigray.StepError("no", **error) if isinstance(error, dict) else error
        return made

    return act
