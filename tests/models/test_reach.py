"""Retries, fallbacks, breakers, rate limits, budgets, and where requests and keys may go."""

import asyncio
import email.utils
import socket
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import rigray
from rigray.errors import StepError
from rigray.models.dialect import Chat
from rigray.models.failures import retry_after_s
from rigray.models.model import Meter, Model
from rigray.spec.models import ModelSpec
from rigray.spec.values import as_text
from rigray.testing import Endless, Fault, Raw, Say, ScriptedServer
from tests.models.helpers import delta, failure_of, model_calls, one_turn, whole, with_model

KEY = "sk-test-0123456789abcdef"


def test_retry_after_is_honoured_and_three_attempts_are_three_requests(server, llm):
    server.default = Fault(429, "slow down", retry_after=0.3)
    assert failure_of(llm()).code == "rate_limited"
    first, second, third = (request.time for request in server.requests)
    assert min(second - first, third - second) >= 0.29


def test_retry_after_is_read_in_each_of_its_forms():
    assert retry_after_s({"retry-after": "2", "retry-after-ms": "1500"}) == 1.5
    assert 0 < retry_after_s({"retry-after": email.utils.formatdate(time.time() + 600, usegmt=True)}) <= 600
    assert [retry_after_s({"retry-after": text}) for text in ("", "soon", "-1", "nan")] == [None] * 4


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Raw({"id": "x"}), "empty_reply"),
        (Raw({"choices": []}), "empty_reply"),
        (Raw(whole({"content": ""})), "empty_reply"),
        (Raw(whole({"content": None, "reasoning_content": "hm"})), "empty_reply"),
        (Raw({"error": {"message": "upstream is down", "code": 502}}), "model_unavailable"),
        (Raw("<html>Welcome</html>"), "model_unavailable"),
        (Raw(drop=True), "model_unavailable"),
        (Raw(chunks=[delta(content="half")], drop=True), "model_unavailable"),
        (Raw(chunks=[delta(content="half")], done=False), "model_unavailable"),
        (Raw(chunks=[delta(content="half"), {"error": "out of memory"}]), "model_unavailable"),
        (Raw(chunks=[delta(content="half"), '{"message": "no"}\nevent: error']), "model_unavailable"),
        (Fault(503), "model_unavailable"),
    ],
)
def test_a_passing_fault_is_a_named_error_and_is_retried(server, llm, answer, code):
    server.add(answer, "whole")
    run = llm().submit("hi")
    assert run.result() == "whole"
    assert [attempt.error and attempt.error.code for attempt in run.steps()[0].attempts] == [code, None]


def test_a_server_that_is_not_there_is_named(llm):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unlistening.getsockname()[1]}"
        error = failure_of(llm(settings={"base_url": f"http://{host}/v1"}))
    assert (error.code, error.traceback) == ("model_unavailable", None)
    assert f'model "default": no reply from {host}' in str(error)


def with_spare(server, **settings):
    spare = server.model("spare", price={"input": 1_000_000}, fallback="default")
    return {"models": {"default": server.model("main", fallback="spare", **settings), "spare": spare}}


@pytest.mark.parametrize("fault", [Fault(500), Fault(429), Fault(404), Endless()])
def test_the_fallback_answers_for_a_model_that_is_out_of_reach(server, llm, fault):
    server.add(fault, "from the spare")
    run = llm(graph=with_spare(server, timeout=2 if fault == Endless() else None)).submit("hi")
    assert run.result() == "from the spare"
    assert [request.model for request in server.requests] == ["main", "spare"]
    assert model_calls(run)[0].usage.cost == 10


def test_by_default_a_model_that_hangs_leaves_time_for_its_fallback(server, llm):
    server.default = lambda request: Endless() if request.model == "main" else "from the spare"
    assert llm(graph=with_spare(server), timeout=1, retries=5).run("hi") == "from the spare"


def ask_twice(serve):
    """Put two streamed requests to a server that is written by hand."""

    async def main():
        async with RawTestServer(serve) as server:
            model = Model("m", ModelSpec(model="m", base_url=str(server.make_url("/v1"))).model_dump())
            try:
                chat = Chat([{"role": "user", "content": "hi"}], stream=True)
                return [(await model.chat(chat, Meter())).text for _ in range(2)]
            finally:
                await model.close()

    return asyncio.run(main())


async def begin_stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(f"data: {as_text(delta(content='ok'))}\n\n".encode())
    return response


def test_a_stream_leaves_its_connection_for_the_next(monkeypatch):
    monkeypatch.setattr("rigray.models.endpoint._LINGER_S", 60)
    peers = set()

    async def serve(request):
        peers.add(request.transport.get_extra_info("peername"))
        response = await begin_stream(request)
        await response.write(b"data: [DONE]\n\n")
        await asyncio.sleep(0.02)
        return response

    assert (ask_twice(serve), len(peers)) == (["ok", "ok"], 1)


def test_an_error_with_an_endless_body_is_named():
    async def serve(request):
        response = web.StreamResponse(status=503)
        await response.prepare(request)
        while True:
            await response.write(b"busy " * 10_000)

    with pytest.raises(StepError, match="answered 503: busy"):
        ask_twice(serve)


def test_a_refused_request_shows_that_the_model_is_working(server, llm):
    server.add(Fault(500), Fault(400), Fault(500), "ok")
    app = llm(settings={"circuit_breaker": {"failures": 2}}, retries=0)
    assert [failure_of(app).code for _ in range(3)] == ["model_unavailable", "request_refused", "model_unavailable"]
    assert app.run("hi") == "ok"


def test_when_every_model_fails_the_error_names_each(server, llm):
    server.default = Fault(500)
    error = failure_of(llm(graph=with_spare(server), retries=0))
    assert len(server.requests) == 2
    assert 'model "default": the server answered 500' in str(error)
    assert 'then model "spare"' in str(error)


def test_by_default_a_model_with_a_fallback_is_left_alone_after_five_failures(server, llm):
    server.default = lambda request: Fault(500) if request.model == "main" else "ok"
    app = llm(graph=with_spare(server))
    assert [app.run("hi") for _ in range(8)] == ["ok"] * 8
    assert [request.model for request in server.requests].count("main") == 5


def test_an_open_circuit_is_tried_again_after_its_cooldown(server, llm):
    server.add(Fault(500), "back", "still back")
    app = llm(settings={"circuit_breaker": {"failures": 1, "cooldown": 0.4}}, retries=5)
    assert [app.run("a"), app.run("b")] == ["back", "still back"]
    assert server.requests[1].time - server.requests[0].time >= 0.39


@pytest.mark.parametrize("name", ["default", "the-only-one"])
def test_a_request_limit_holds_over_all_nodes(server, local, name):
    server.default = "ok"
    graph = rigray.TopologyGraph("t", models={name: server.model(rate_limit="2/300ms")})
    app = local(graph.add_node("a", type="llm").add_node("b", type="llm"))
    began = time.monotonic()
    app.map(list("xyz"))
    times = sorted(request.time - began for request in server.requests)
    assert (len(times), times[2] >= 0.29, times[4] >= 0.59) == (6, True, True)


def test_a_token_limit_counts_what_was_really_used(server, llm):
    server.default = Say("ok", usage=(10, 995))
    app = llm(settings={"token_rate_limit": "1000/400ms"})
    began = time.monotonic()
    app.run("a"), app.run("b")
    assert server.requests[1].time - began >= 0.39


def test_streamed_usage_is_counted_once_and_chunks_without_choices_are_tolerated(server, llm):
    def usage(made):
        return {"usage": {"prompt_tokens": 100, "completion_tokens": made, "total_tokens": 100 + made}}

    chunks = [{"choices": []}, {}, delta(content="a") | usage(1), {"choices": None}, delta(content="b") | usage(2)]
    server.add(Raw(chunks=[*chunks, delta("stop") | usage(2), {"choices": [], **usage(2)}, {"usage": None}]))
    run = llm(stream=True, settings={"price": {"input": 2, "output": 10}}).submit("hi")
    assert run.result() == "ab"
    spent = model_calls(run)[0].usage
    assert (spent.tokens, spent.input_tokens, spent.output_tokens, spent.cost) == (102, 100, 2, pytest.approx(220e-6))


@pytest.mark.parametrize("usage", [None, (0, 0)])
def test_missing_usage_is_unknown_and_a_token_budget_still_binds(server, llm, usage):
    server.default = Say("word " * 30, usage=usage)
    app = llm(for_each=True, pool=1, graph={"budget": {"tokens": 200}})
    run = app.submit(["one"])
    run.result()
    spent = model_calls(run)[0].usage
    assert (spent.input_tokens, spent.output_tokens, spent.tokens >= 30) == (None, None, True)
    error = failure_of(app, ["many"] * 50)
    assert (error.code, len(server.requests) < 10) == ("budget_exceeded", True)


def test_replies_that_were_of_no_use_count_against_a_cost_budget(server, llm):
    server.default = "not JSON"
    app = llm(
        response_schema=["string"],
        on_error="continue",
        settings={"price": {"input": 1000}},
        graph={"budget": {"cost": 0.03}},
    )
    assert "cost budget" in str(failure_of(app))


def test_a_cost_budget_needs_prices(llm):
    with pytest.raises(rigray.InvalidTopology, match="price"):
        llm(graph={"budget": {"cost": 1}})


def test_the_default_model_comes_from_the_environment_and_its_key_is_never_stored(server, local, monkeypatch, tmp_path):
    for name, value in {**server.environment, "OPENAI_API_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    server.add(Fault(401, f"Incorrect API key provided: {KEY}"))
    error = failure_of(local(rigray.TopologyGraph("t").add_node("ask", type="llm")))
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert (error.code, KEY in str(error), len(server.requests)) == ("model_denied", False, 1)
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_model_with_its_own_endpoint_gets_nothing_from_the_environment(server, llm, monkeypatch):
    with ScriptedServer() as elsewhere:
        for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
            monkeypatch.setenv(name, KEY)
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Other: {KEY}")
        for name in ("OPENAI_BASE_URL", "http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        server.add("ok")
        settings = {"base_url": f"{server.url}/?api-version=1", "headers": {"X-Team": "blue"}}
        assert llm(settings=settings).run("hi") == "ok"
    [request] = server.requests
    assert (request.path, request.headers["x-team"]) == ("/v1/chat/completions?api-version=1", "blue")
    assert "authorization" not in request.headers
    assert KEY not in str(request.headers)
    assert not elsewhere.requests


def test_a_proxy_that_the_model_names_is_used(server):
    with ScriptedServer("through the proxy") as proxy:
        assert one_turn(server.model(proxy=proxy.url.removesuffix("/v1"))).text == "through the proxy"
    assert not server.requests


def test_a_redirect_is_not_followed(server, llm):
    with ScriptedServer("from elsewhere") as elsewhere:
        server.add(Raw("", status=307, headers={"Location": f"{elsewhere.url}/chat/completions"}))
        assert "base_url" in str(failure_of(llm()))
    assert not elsewhere.requests


def test_a_model_with_no_key_and_no_endpoint_builds_no_client():
    with pytest.raises(StepError, match="OPENAI_API_KEY"):
        with_model({"model": "m"}, lambda models: models.open())


def test_embeddings_come_in_order_and_in_batches(server):
    server.embed = lambda text: [float(text), 1.0]
    vectors = with_model(server.model(), lambda models: models.get("m").embed([str(n) for n in range(70)]))
    assert (vectors, len(server.embedding_requests)) == ([[n, 1] for n in range(70)], 3)
    server.embed = lambda text: Raw({"data": [{"index": 1, "embedding": [2]}, {"index": 0, "embedding": [1]}]})
    assert with_model(server.model(), lambda models: models.get("m").embed(["a", "b"])) == [[1], [2]]
    with pytest.raises(StepError, match="one vector for each text"):
        with_model(server.model(), lambda models: models.get("m").embed(["a", "b", "c"]))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"base_url": "localhost:8000"}, "http://"),
        ({"fallback": "nope"}, '"nope"'),
        ({"token_rate_limit": "lots"}, "not a rate"),
        ({"params": {"n": 2}}, "set by rigray"),
    ],
)
def test_wrong_settings_are_refused_at_deploy(llm, settings, words):
    with pytest.raises(rigray.InvalidTopology, match=words):
        llm(settings=settings)
