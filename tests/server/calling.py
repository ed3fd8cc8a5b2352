"""A plain HTTP caller for the server's tests, which sends exactly what it is told to."""

import http.client
import json
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

NOTHING = object()


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def refusal(self):
        return self.status, self.json["error"]["code"]

    @property
    def message(self):
        return self.json["error"]["message"]


class Caller:
    """Calls one server. A header that is given as None is left out."""

    def __init__(self, url, token=None):
        self.url, self.token, self.port = url, token, urlsplit(url).port

    @property
    def anonymous(self):
        return Caller(self.url)

    def open(self, method, path, data=NOTHING, body=None, **headers):
        """Send a request, and return its connection."""
        defaults = {"Authorization": self.token and f"Bearer {self.token}"}
        if data is not NOTHING or body is not None:
            defaults["Content-Type"] = "application/json"
        headers = defaults | {name.replace("_", "-").title(): value for name, value in headers.items()}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)
        body = body if data is NOTHING else json.dumps(data).encode()
        connection.request(method, path, body, {name: value for name, value in headers.items() if value is not None})
        return connection

    def request(self, *arguments, **options):
        return answer_of(self.open(*arguments, **options))

    def get(self, path, **headers):
        return self.request("GET", path, **headers)

    def post(self, path, data=NOTHING, **options):
        return self.request("POST", path, data, **options)

    def raw(self, data):
        """Send bytes, and return the answer."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(data)
            response = http.client.HTTPResponse(connection)
            response.begin()
            return Answer(response.status, response.headers, response.read())

    def is_ready(self):
        try:
            return self.get("/readyz").status == 200
        except OSError:
            return False


def answer_of(connection):
    try:
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()


def served(app, **options):
    """Serve a deployment on a free port, and return a caller that has its token."""
    server = app.serve(0, **options)
    return Caller(server.url, server.token)


def events_of(response):
    """Yield the name and data of each server-sent event."""
    for line in response:
        if line.startswith(b"event: "):
            yield line[7:].strip().decode(), json.loads(response.readline().removeprefix(b"data: "))
