"""`http` nodes and tools, against a real server."""

import gzip
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

import rigray
from tests.support import wait_until
from tests.tools.servers import DRIP, FLOOD, HANG_UP, closed_port, failure, tool_graph

AWKWARD = "a/../b?c=d&e#f %41+;@{{ 1 }}${HOME} 中文"


def as_node(url, **keys):
    return rigray.TopologyGraph("web").add_node("get", type="http", url=url, retry_delay=0, **keys)


def as_tool(url, response_schema=None, **keys):
    effect = "none" if keys.get("method", "GET") == "GET" else "once"
    return tool_graph({"type": "http", "url": url, "effect": effect, "output_schema": response_schema, **keys})


@pytest.fixture(params=[as_node, as_tool])
def calling(request):
    return request.param


def test_a_node_sends_its_templates_and_gives_the_body(deploy, web, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cret-token-1")
    monkeypatch.setenv("SHOP", web.url)
    keys = {"params": {"tag": "{{ value.tags }}", "no": None}, "json": {"n": "{{ input.n }}"}, "method": "post"}
    app = deploy(as_node("${SHOP}/orders?v=1", headers={"Authorization": "Bearer ${SHOP_TOKEN}"}, **keys))
    assert app.run({"n": 2, "tags": ["a", True]}) == {"ok": True}
    (seen,) = web.seen
    assert (seen.method, seen.path, seen.body) == ("POST", "/orders?v=1&tag=a&tag=true", {"n": 2})
    assert seen.headers["authorization"] == "Bearer s3cret-token-1"


def test_text_stays_text_in_a_url_a_query_a_header_and_a_body(local, web):
    keys = {"params": {"p": "{{ value }}"}, "headers": {"x-note": "{{ value }}"}, "json": "{{ value }}"}
    local(as_node(web.url + "/items/{{ value }}/x?q={{ value }}", method="POST", **keys)).run(AWKWARD)
    (seen,) = web.seen
    url = urlsplit(seen.path)
    assert [unquote(part) for part in url.path.split("/")] == ["", "items", AWKWARD, "x"]
    assert parse_qs(url.query) == {"q": [AWKWARD], "p": [AWKWARD]}
    assert (seen.headers["x-note"].encode("latin-1").decode(), seen.body) == (AWKWARD, AWKWARD)


def test_a_body_is_written_as_its_header_says(local, web):
    form, text = ({"Content-Type": kind} for kind in ("application/x-www-form-urlencoded", "text/plain"))
    local(as_tool(web.url, method="POST", headers=form)).run({"to": AWKWARD, "tag": [1, 2], "note": None})
    assert parse_qs(web.seen[0].body.decode()) == {"to": [AWKWARD], "tag": ["1", "2"]}
    app = local(as_node(web.url, method="POST", headers=text, body="{{ value }}"))
    app.run(AWKWARD)
    assert web.seen[1].body == AWKWARD.encode()
    assert (failure(app, {"a": 1}).code, len(web.seen)) == ("http_bad_arguments", 2)


def test_text_that_cannot_stay_text_is_refused_before_anything_is_sent(local, web):
    app = local(as_node(web.url + "/items/{{ value.id }}", method="DELETE", headers={"x-note": "{{ value.note }}"}))
    for id, note in [("..", ""), (".", ""), ("", ""), (None, ""), ("1", "a\r\nx-admin: yes")]:
        assert failure(app, {"id": id, "note": note}).code == "http_bad_arguments"
    assert web.seen == []


def test_a_value_can_be_the_whole_url_but_not_escape_from_a_port(local, web):
    assert local(as_node("{{ value }}/a b")).run(web.url) == {"ok": True}
    app = local(as_node("http://127.0.0.1:{{ value }}/"))
    assert "host" in str(failure(app, f"1@127.0.0.1:{web.server_port}"))
    assert [seen.path for seen in web.seen] == ["/a%20b"]


@pytest.mark.parametrize(("method", "path", "body"), [("GET", "/7?full=true", None), ("POST", "/7", {"full": True})])
def test_arguments_that_no_template_reads_go_in_the_query_or_the_body(local, web, method, path, body):
    app = local(as_tool(web.url + "/{{ id }}", method=method, input_schema={"id": "integer", "full": "boolean"}))
    app.run({"id": 7, "full": True})
    assert (web.seen[0].path, web.seen[0].body) == (path, body)


def test_bodies_are_read_as_their_type_says(local, web):
    web.replies = [
        (200, "[1] é".encode()),
        (200, "é".encode("latin-1"), {"content-type": "text/html; charset=iso-8859-1"}),
        (200, b'\xef\xbb\xbf{"a": 1}', {"content-type": "application/problem+json"}),
        (200, b""),
        (404, {"found": False}),
        (200, b"{broken", {"content-type": "application/json"}),
        (200, b"\xff\xfe"),
    ]
    app = local(as_node(web.url, ok_statuses=[404]))
    assert [app.run(None) for _ in range(5)] == ["[1] é", "é", {"a": 1}, None, {"found": False}]
    assert [failure(app).code for _ in range(2)] == ["http_bad_result"] * 2


def test_a_reply_that_breaks_its_schema_names_the_field(local, web, calling):
    web.replies = [(200, b'{"stock": null}'), (200, {"stock": "many"})]
    app = local(calling(web.url, response_schema={"stock": "integer | null"}))
    assert app.run(None) == {"stock": None}
    assert ".stock" in str(failure(app))


@pytest.mark.parametrize("method", ["POST", "PUT"])
@pytest.mark.parametrize("reply", [(503, b""), HANG_UP, (200, {"id": 1}), (302, b"", {"location": "/b"})])
def test_an_unclear_end_of_a_once_request_parks_the_run(local, web, calling, method, reply):
    web.replies = [reply]
    app = local(calling(web.url, method=method, retries=3, response_schema={"id": "string"}))
    error = failure(app)
    assert (type(error), len(web.seen)) == (rigray.OutcomeUnknown, 1)
    with pytest.raises(rigray.BadInput, match=r"answer\.id"):
        app.answer(app.pending()[0].id, {"id": 1})
    app.answer(app.pending()[0].id, {"id": "a"})
    assert (app.get_run(error.run_id).result(), len(web.seen)) == ({"id": "a"}, 1)


def test_a_4xx_is_an_ordinary_failure_and_is_not_repeated(local, web, calling):
    web.replies = [(422, {"error": "no such product"})]
    app = local(calling(web.url, method="POST", retries=3))
    error = failure(app)
    assert (error.code, "no such product" in str(error), len(web.seen), app.pending()) == ("http_422", True, 1, [])


def test_a_once_request_that_was_refused_outright_is_repeated_with_its_key(local, web, calling):
    web.replies = [(429, b"", {"retry-after": "0"}), (200, 1)]
    assert local(calling(web.url, method="POST", retries=1)).run(None) == 1
    assert len(web.seen) == 2
    assert len({seen.headers["idempotency-key"] for seen in web.seen}) == 1


def test_a_once_request_that_was_not_sent_is_an_ordinary_failure(local, calling):
    with closed_port() as url:
        error = failure(local(calling(url, method="POST", retries=1)))
    assert (error.code.endswith("_unavailable"), "was not sent" in str(error)) == (True, True)


def test_a_read_is_retried_and_three_tries_are_three_requests(local, web, calling):
    web.replies = [(500, b"oops")]
    assert (failure(local(calling(web.url, retries=2))).code, len(web.seen)) == ("http_500", 3)


def test_a_tool_does_not_come_back_sooner_than_it_was_told(local, web):
    web.replies = [(429, b"", {"retry-after": "3600"})]
    error = failure(local(as_tool(web.url, retries=3)))
    assert (error.failure.retry_after_s, len(web.seen)) == (3600, 1)


def test_error_codes_can_be_statuses_or_come_from_the_body(local, web):
    web.replies = [(409, {"code": "locked"}), (404, {}), (400, {"code": "bad_sku"})]
    errors = {"retry": ["locked", 404], "stop": ["4xx"]}
    error = failure(local(as_tool(web.url, method="POST", errors=errors, error_code="output.code", retries=9)))
    assert (error.code, len(web.seen)) == ("http_400", 3)


def test_a_redirect_is_followed_within_the_origin_and_nowhere_else(local, web, other_web, calling):
    web.replies = [(302, b"", {"location": "/moved"}), (200, 1), (307, b"", {"location": other_web.url})]
    app = local(calling(web.url, headers={"X-Api-Key": "s3cret-token-1"}))
    assert (app.run(None), web.seen[1].path, web.seen[1].headers["x-api-key"]) == (1, "/moved", "s3cret-token-1")
    assert (other_web.url in str(failure(app)), other_web.seen) == (True, [])


def test_a_failure_after_see_other_does_not_repeat_the_post(local, web, calling):
    web.replies = [(303, b"", {"location": "/receipt"}), (429, b"")]
    error = failure(local(calling(web.url, method="POST", retries=3)))
    assert (type(error), [seen.method for seen in web.seen]) == (rigray.OutcomeUnknown, ["POST", "GET"])


def test_one_run_gets_no_cookie_of_another(local, web):
    web.replies = [(200, 1, {"set-cookie": "user=kim"})]
    app = local(as_node(web.url.replace("127.0.0.1", "localhost")))
    assert [app.run(None), app.run(None), "cookie" in web.seen[1].headers] == [1, 1, False]


@pytest.mark.parametrize("reply", [FLOOD, (200, gzip.compress(b"x" * 10**6), {"content-encoding": "gzip"})], ids="fz")
def test_a_body_past_the_cap_is_refused(local, web, calling, reply):
    web.replies = [reply]
    assert "max_response_bytes" in str(failure(local(calling(web.url, max_response_bytes=10**5))))


@pytest.mark.parametrize(("method", "code"), [("GET", "timeout"), ("POST", "outcome_unknown")])
def test_a_server_that_drips_bytes_hits_the_deadline(local, web, calling, method, code):
    web.replies = [DRIP]
    assert failure(local(calling(web.url, method=method, timeout="2s"))).code.endswith(code)
    assert wait_until(lambda: web.left) == ["/"]


def test_errors_show_neither_a_credential_nor_a_sensitive_value(local, web):
    web.replies = [(400, {"token": "s3cret-token-1", "said": "no kim@example.org", "pin": 4711})]
    keys = {"headers": {"Authorization": "Bearer s3cret-token-1"}, "sensitive": ["contact", "pin"]}
    text = str(failure(local(as_tool(web.url + "/{{ contact }}", **keys)), {"contact": "kim@example.org"}))
    assert text.count("[redacted]") == 4, text


def test_one_template_can_give_the_whole_query(local, web):
    app = local(as_node(web.url, params="{{ value }}"))
    app.run({"a": 1})
    assert (failure(app, "a=1").code, [seen.path for seen in web.seen]) == ("http_bad_arguments", ["/?a=1"])


def test_a_reply_may_have_a_long_header(local, web):
    web.replies = [(200, {"ok": True}, {"content-security-policy": "x" * 30_000})]
    assert local(tool_graph({"type": "http", "url": web.url, "effect": "none"})).run({}) == {"ok": True}


def test_redirects_that_go_round_are_given_up(local, web):
    web.replies = [(307, b"", {"location": "/again"})]
    assert failure(local(tool_graph({"type": "http", "url": web.url})), {}).code == "http_redirect"
    assert len(web.seen) == 6
