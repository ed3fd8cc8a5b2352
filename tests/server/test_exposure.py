"""Who is let in, and what a malformed or oversized request gets."""

import re
import stat
from pathlib import Path

import pytest

import rigray
from rigray.server import bodies, routes
from rigray.server.access import Access
from tests.server.calling import Caller, served
from tests.support import wait_until

HOOK_TOKEN = "hook-token-0123456789"


def echo():
    hooks = [{"type": "webhook", "path": "/open"}, {"type": "webhook", "path": "/locked", "tokens": [HOOK_TOKEN]}]
    graph = rigray.TopologyGraph("echo", api={"path": "/ask"}, events={"sources": hooks})
    return graph.add_node("echo", type="template", template="{{ input }}")


@pytest.fixture
def app(local):
    return local(echo())


@pytest.fixture
def http(app):
    return served(app)


def test_it_listens_on_loopback_with_a_token_that_only_its_owner_can_read(app, local):
    server = app.serve(0)
    assert server.url.startswith("http://127.0.0.1:")
    assert server.token_file.read_text().strip() == server.token
    assert stat.S_IMODE(server.token_file.stat().st_mode) == 0o600
    assert server.token not in repr(server)
    assert app.serve() == server
    app.shutdown()
    assert local(echo()).serve(0).token == server.token


def test_the_token_comes_from_the_environment(app, monkeypatch):
    monkeypatch.setenv("RIGRAY_TOKEN", "chosen-by-us\r\n")
    server = app.serve(0)
    assert Caller(server.url, "chosen-by-us").get("/v1/status").status == 200
    assert list(Path(".rigray").glob("*.token")) == []


def test_a_port_that_is_taken_is_refused_and_the_deployment_goes_on(http, local):
    other = local(rigray.TopologyGraph.chain("other", lambda value: value))
    with pytest.raises(rigray.BadInput, match=f"port {http.port} .* in use"):
        other.serve(http.port)
    assert served(other).post("/v1/runs", {"input": 1}).json["output"] == 1


@pytest.mark.parametrize("authorization", [None, "Bearer wrong", "Bearer", "Basic YTpi", "Bearer \xff"])
def test_every_route_of_history_and_control_needs_the_token(http, authorization):
    guarded = [route for route in routes.ROUTES.values() if (route.path or "").startswith("/v1/")]
    assert len(guarded) > 25
    for route in guarded:
        answer = http.request(route.method, re.sub(r"\{\w+\}", "x", route.path), authorization=authorization)
        assert (answer.refusal, answer.headers["WWW-Authenticate"]) == ((401, "unauthorized"), "Bearer"), route.path


def test_beyond_loopback_everything_needs_a_token(app, monkeypatch):
    build = Access.__init__  # the rules of 0.0.0.0, on a socket that stays on loopback
    monkeypatch.setattr(Access, "__init__", lambda self, given: build(self, type(given)("0.0.0.0", 1, given.token)))
    http = served(app)
    paths = [("POST", "/ask"), ("POST", "/open"), ("GET", "/healthz"), ("GET", "/readyz"), ("GET", "/openapi.json")]
    put_off = http.post("/ask", 1, prefer="respond-async").json["url"]
    for method, path in [*paths, ("GET", put_off)]:
        assert http.anonymous.request(method, path, 1).status == 401
        assert http.request(method, path, 1, host="rigray.example").status in (200, 202)
    assert http.anonymous.get("/nothing").status == 401
    assert Caller(http.url, HOOK_TOKEN).post("/locked", 1).status == 202


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"origin": "https://other.example"}, "forbidden_origin"),
        ({"origin": "http://127.0.0.1:1"}, "forbidden_origin"),
        ({"origin": "null"}, "forbidden_origin"),
        ({"sec_fetch_site": "cross-site", "sec_fetch_dest": "script"}, "forbidden_origin"),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, "forbidden_host"),
        ({"host": "127.0.0.1.example"}, "forbidden_host"),
    ],
)
def test_a_page_on_another_origin_can_start_and_read_nothing(app, http, headers, code):
    for method, path in [("POST", "/ask"), ("POST", "/open"), ("OPTIONS", "/ask"), ("GET", "/openapi.json")]:
        answer = http.anonymous.request(method, path, 1, **headers)
        assert answer.refusal == (403, code)
        assert not [name for name in answer.headers if name.lower().startswith("access-control")]
    assert (app.runs(), app.events()) == ([], [])


def test_a_proxys_callers_need_the_token(http):
    for header in ("x_forwarded_for", "x_forwarded_host", "x_forwarded_proto", "forwarded", "x_real_ip", "via"):
        assert http.anonymous.post("/ask", 1, **{header: "192.0.2.7"}).status == 401
        assert http.post("/ask", 1, **{header: "192.0.2.7"}).status == 200
    bare = b"GET /healthz HTTP/1.0\r\nHost: 127.0.0.1\r\n%s\r\n"
    assert [http.raw(bare % line).status for line in (b"", b"Authorization: Bearer %s\r\n" % http.token.encode())] == [
        401,
        200,
    ]


def test_the_servers_own_pages_and_names_are_let_in(http):
    for host in (f"localhost:{http.port}", f"[::1]:{http.port}", "127.0.0.1"):
        assert http.anonymous.post("/ask", 1, host=host, origin=f"http://{host}").status == 200
    assert http.anonymous.get("/healthz", sec_fetch_site="cross-site", sec_fetch_dest="document").status == 200
    assert Caller(http.url, HOOK_TOKEN).post("/locked", 1, host="tunnel.example").status == 202


@pytest.mark.parametrize("kind", [None, "text/plain", "application/x-www-form-urlencoded", "multipart/form-data"])
def test_a_body_that_a_form_could_send_starts_nothing(app, http, kind):
    answer = http.anonymous.post("/ask", 1, content_type=kind)
    assert answer.refusal == (415, "unsupported_media_type")
    assert "Content-Type: application/json" in answer.message
    assert app.runs() == []


def test_inbound_credentials_are_never_stored_or_logged(app, http, caplog, capfd):
    caplog.set_level("DEBUG")
    cookie = {"cookie": "id=cookie-0123456789", "x_api_key": "key-0123456789"}
    hook = Caller(http.url, HOOK_TOKEN)
    assert http.post("/ask", 1, **cookie).status == http.post("/v1/runs", {}, **cookie).status == 200
    assert (hook.post("/locked", 1, **cookie).status, hook.post("/locked", body=b"{", **cookie).status) == (202, 400)
    assert http.raw(f"GET / HTTP/1.1\r\nAuthorization: Bearer {http.token}\0\r\n\r\n".encode()).status == 400
    wait_until(lambda: [run.status for run in app.runs()] == ["succeeded"] * 3)
    app.shutdown()
    kept = b"".join(file.read_bytes() for file in Path(".rigray").glob("echo.db*"))
    kept += (caplog.text + "".join(capfd.readouterr())).encode()
    assert b"/locked" in kept
    assert [text for text in (http.token, HOOK_TOKEN, "cookie-0123", "key-0123") if text.encode() in kept] == []


def test_malformed_bodies_are_refused_by_their_cause(app, http):
    bodies = {
        b"": "empty",
        b'{"a": ': "truncated",
        b"NaN": "not JSON",
        b"1e999": "out of range",
        b'"\xff"': "UTF-8",
        b'"\\ud800"': "not JSON",
        b"[" * 100_000: "nested more than",
        b"[" * 400 + b"]" * 400: "nested more than",
    }
    for body, cause in bodies.items():
        answer = http.post("/ask", body=body)
        assert answer.status in (400, 422), body[:20]
        assert cause in answer.message
    assert http.post("/ask", 1, content_encoding="gzip").status == 415
    assert app.runs() == []
    assert http.post("/ask", body=b'\xef\xbb\xbf{"a":\r\n"\\u0000"}\r\n').json["output"] == '{"a": "\\u0000"}'


def test_malformed_parameters_are_refused_by_name_and_leave_the_scheduler_alone(app, http, caplog):
    refused = {
        "/v1/runs?limit=99999999999999999999999": "limit",
        "/v1/runs?limit=x": "limit",
        "/v1/runs?limit=1&limit=2": "more than once",
        "/v1/runs?limt=1": 'Did you mean "limit"?',
        "/v1/runs?status=fialed": 'Did you mean "failed"?',
        "/v1/runs/%00": "run_id",
        "/v1/runs/%ff": "no run",
        "/v1/topology?revision=7": "revision",
        "/v1/statsu": 'Did you mean "/v1/status"?',
    }
    for path, cause in refused.items():
        answer = http.get(path)
        assert answer.status in (404, 422), path
        assert cause in answer.message
    for headers in ({"idempotency_key": "\xff"}, {"idempotency_key": "k" * 1001}, {"prefer": "wait=soon"}):
        assert http.post("/ask", 1, **headers).status == 422
    assert http.post("/v1/runs", [1]).message == "the body must be a JSON object"
    head = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {http.token}\r\n".encode()
    assert http.raw(b"GET /v1/runs/\xff?\xfe=1 " + head + b"\r\n").status in (400, 422)
    chunked = b"Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\nnot hex\r\n"
    assert http.raw(b"POST /ask " + head + chunked).status == 400
    assert (app.runs(), caplog.text) == ([], "")


def test_an_oversized_body_is_refused_before_it_is_sent(app, http):
    head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    assert http.raw(head % (b"/ask", bodies.MAX_BODY_BYTES + 1)).refusal == (413, "too_large")
    assert http.raw(head % (b"/open", 2**20 + 1)).refusal == (413, "too_large")
    assert http.post("/open", body=(b" " * 2**16 for _ in range(17))).refusal == (413, "too_large")
    assert app.runs() == []
    assert http.post("/ask", "x" * 2**21, expect="100-continue").json["output"] == "x" * 2**21


def test_a_body_that_never_arrives_is_given_up_on(http, monkeypatch):
    monkeypatch.setattr(bodies, "BODY_PATIENCE_S", 0.05)
    head = b"POST /ask HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n["
    assert http.raw(head).refusal == (408, "body_timeout")
