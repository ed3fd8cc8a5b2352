"""The endpoint that an `api` section publishes: its three ways of answering, its keys, and overload."""

import concurrent.futures
import json

import pytest

import rigray
from rigray.server import following, main, published
from rigray.testing import Say, ScriptedServer
from tests.server.calling import answer_of, events_of, served
from tests.support import wait_until

API = {"path": "/ask", "input": {"n": "integer"}}


def doubler(tally, *, gated=False, **settings):
    async def double(value):
        tally.add("ran")
        if gated:
            await tally.gate()
        if value["n"] < 0:
            raise ValueError("no negatives")
        return value["n"] * 2

    return rigray.TopologyGraph.chain("doubler", double, **{"api": API, **settings})


def test_it_answers_with_the_output_and_needs_no_token_on_loopback(deploy, tally):
    app = deploy(doubler(tally))
    answer = served(app).anonymous.post("/ask", {"n": 21})
    assert (answer.status, answer.json) == (200, {"run_id": app.runs()[0].id, "status": "succeeded", "output": 42})


def test_input_that_breaks_the_schema_is_refused_by_field_and_starts_nothing(local, tally):
    app = local(doubler(tally))
    http = served(app)
    assert (answer := http.post("/ask", {"n": "six"})).refusal == (422, "bad_input")
    assert "input.n" in answer.message
    assert '"n" is a required property' in http.post("/ask", {}).message
    assert 'Did you mean "session"?' in http.post("/ask?sesion=1", {"n": 1}).message
    assert app.runs() == []


def test_a_failed_run_names_its_node_and_shows_no_traceback(local, tally):
    answer = served(local(doubler(tally))).anonymous.post("/ask", {"n": -1})
    assert (answer.status, answer.json["status"], answer.json["error"]["node"]) == (424, "failed", "double")
    assert "no negatives" in answer.message
    assert b"Traceback" not in answer.body


@pytest.mark.parametrize(("output", "expected"), [("each", [2, 4]), ("listed", [2, 4]), ("total", 6), ("never", None)])
def test_api_output_names_a_node_or_its_result(local, output, expected):
    graph = rigray.TopologyGraph("sums", api={"path": "/sum", "method": "PUT", "output": output})
    graph.add_node("each", lambda n: n * 2, for_each=True, output="listed")
    graph.add_node("total", lambda ns: sum(ns)).add_edge("each", "total")
    graph.add_node("never", lambda ns: 0).add_edge("each", "never", condition="false")
    http = served(local(graph))
    assert http.request("PUT", "/sum", [1, 2]).json["output"] == expected
    assert (answer := http.post("/sum", [1, 2])).refusal == (405, "method_not_allowed")
    assert answer.headers["Allow"] == "PUT"


@pytest.mark.parametrize("prefer", ["respond-async", "wait=0.05"])
def test_an_answer_that_is_put_off_gives_a_url_for_that_run_alone(local, tally, prefer):
    http = served(local(doubler(tally, gated=True))).anonymous
    first, second = (http.post("/ask", {"n": n}, prefer=prefer) for n in (1, 2))
    assert (first.status, first.json["status"]) == (202, "running")
    url = first.headers["Location"]
    assert http.get(url).status == 202
    tally.open()
    assert http.get(url, prefer="wait=60").json["output"] == 2
    assert http.get(url).json["output"] == 2
    assert http.get(url.replace(first.json["run_id"], second.json["run_id"])).status == 401


def test_twenty_posts_with_one_key_and_one_more_after_a_restart_give_one_run(local, tally):
    app = local(doubler(tally))
    http = served(app)
    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda _: http.post("/ask", {"n": 4}, idempotency_key="k").json, range(20)))
    app.shutdown()
    http = served(local(doubler(tally)))
    answers.append(http.post("/ask", body=b'{ "n" : 4 }', idempotency_key="k").json)
    assert answers == [answers[0]] * 21
    assert (answers[0]["output"], tally.count("ran")) == (8, 1)


@pytest.mark.parametrize("headers", [{}, {"prefer": "respond-async"}, {"accept": "text/event-stream"}])
def test_a_key_with_another_input_is_refused_and_gives_nothing_away(local, tally, headers):
    http = served(local(doubler(tally)))
    first = http.post("/ask", {"n": 4}, idempotency_key="k").json
    answer = http.post("/ask", {"n": 5}, idempotency_key="k", **headers)
    assert answer.refusal == (422, "key_reused")
    assert first["run_id"].encode() not in answer.body


def test_a_session_sees_its_earlier_turns(local):
    graph = rigray.TopologyGraph("chat", api={"path": "/chat"})
    http = served(local(graph.add_node("count", type="template", template="{{ history | length }} before")))
    outputs = [http.post(f"/chat?session={name}", "hi").json["output"] for name in "aab"]
    assert outputs == ["0 before", "1 before", "0 before"]


def test_a_run_goes_on_when_its_caller_hangs_up(local, tally):
    app = local(doubler(tally, gated=True))
    connection = served(app).open("POST", "/ask", {"n": 3})
    tally.wait_for("ran")
    connection.close()
    tally.open()
    assert app.get_run(app.runs()[0].id).result(60) == 6


def test_events_show_each_step_and_token_and_end_with_the_result(local):
    with ScriptedServer(Say("one two three")) as model:
        graph = rigray.TopologyGraph("talk", api={"path": "/talk"}, models={"default": model.model()})
        http = served(local(graph.add_node("say", type="llm", stream=True)))
        response = http.open("POST", "/talk", "hi", accept="text/event-stream").getresponse()
        events = list(events_of(response))
    assert response.headers["Content-Type"] == "text/event-stream"
    assert list(dict.fromkeys(name for name, _ in events)) == ["run", "started", "token", "finished", "result"]
    assert "".join(data["text"] for name, data in events if name == "token") == "one two three"
    assert events[-1][1] == {"run_id": events[0][1]["run_id"], "status": "succeeded", "output": "one two three"}


def test_a_stream_can_be_joined_again_by_its_url_or_its_key(local, tally):
    http = served(local(doubler(tally, gated=True))).anonymous
    stream = {"accept": "text/event-stream"}
    first = http.open("POST", "/ask", {"n": 3}, idempotency_key="k", **stream)
    _, run = next(events_of(first.getresponse()))
    first.close()
    again = [http.open("GET", run["url"], **stream), http.open("POST", "/ask", {"n": 3}, idempotency_key="k", **stream)]
    responses = [connection.getresponse() for connection in again]
    tally.open()
    assert [list(events_of(response))[-1][1]["output"] for response in responses] == [6, 6]
    assert tally.count("ran") == 1


def test_a_reader_that_has_stopped_holds_up_no_run_and_is_told_what_it_missed(local, monkeypatch):
    sizes, collect = [], following.Follower._collect
    monkeypatch.setattr(
        following.Follower, "_collect", lambda self, update: (collect(self, update), sizes.append(len(self._buffer)))
    )

    def noisy(n):
        raise ValueError("x" * 100_000)

    graph = rigray.TopologyGraph("noisy", api={"path": "/go"})
    app = local(graph.add_node("noisy", noisy, for_each=True, on_error="continue"))
    response = served(app).open("POST", "/go", list(range(600)), accept="text/event-stream").getresponse()
    wait_until(lambda: app.runs()[0].status == "succeeded")
    events = list(events_of(response))
    assert max(sizes) < following.BUFFER_BYTES + 110_000
    assert sum(data["missed"] for name, data in events if name == "lagged") > 0
    assert events[-1][1]["output"] == [None] * 600


@pytest.mark.parametrize("overflow", ["queue", "reject"])
@pytest.mark.parametrize("headers", [{}, {"prefer": "respond-async"}, {"accept": "text/event-stream"}])
def test_overload_gives_429_and_the_run_is_never_made(local, tally, monkeypatch, overflow, headers):
    monkeypatch.setattr(published, "HOLD_S", 0.02)
    app = local(doubler(tally, gated=True, quota={"runs": 1}, execution={"overflow": overflow}))
    http = served(app)
    first = http.open("POST", "/ask", {"n": 1})
    tally.wait_for("ran")
    answer = http.post("/ask", {"n": 2}, **headers)
    assert (answer.refusal, answer.headers["Retry-After"]) == ((429, "overloaded"), "1")
    assert "quota" in answer.message
    tally.open()
    assert answer_of(first).json["output"] == 2
    assert http.post("/ask", {"n": 3}).json["output"] == 6
    assert tally.count("ran") == 2


def test_a_request_waits_for_room_as_long_as_queue_timeout_says(local, tally, monkeypatch):
    monkeypatch.setattr(published, "HOLD_S", 0)
    app = local(doubler(tally, gated=True, quota={"runs": 1}, execution={"queue_timeout": "60s"}))
    http = served(app)
    app.submit({"n": 1})
    held = http.open("POST", "/ask", {"n": 2}, accept="text/event-stream")
    wait_until(lambda: app.status().held_runs)
    tally.open()
    assert list(events_of(held.getresponse()))[-1][1]["output"] == 4


def test_too_many_waiting_callers_give_429_and_control_still_works(local, tally, monkeypatch):
    monkeypatch.setattr(main, "MAX_REQUESTS", 2)
    http = served(local(doubler(tally, gated=True)))
    waiting = [http.open("POST", "/ask", {"n": n}) for n in (1, 2)]
    tally.wait_for("ran", 2)
    assert http.post("/ask", {"n": 3}).status == 429
    assert http.get("/v1/status").json["active_runs"] == 2
    tally.open()
    assert [answer_of(connection).json["output"] for connection in waiting] == [2, 4]


def test_it_follows_live_edits_of_api_and_events(local, tally):
    app = local(doubler(tally))
    http = served(app)
    with app.edit() as graph:
        graph.settings["api"] = {"path": "/twice", "input": {"n": "integer", "why": "string"}}
        graph.settings["events"] = {"sources": [{"type": "webhook", "path": "/hook"}]}
    wait_until(lambda: http.get("/healthz").json["revision"] == 2)
    assert http.post("/ask", {"n": 1}).status == 404
    assert http.post("/twice", {"n": 1}).status == 422
    assert app.get_run(http.post("/hook", {"n": 5}).json["run_id"]).result(60) == 10
    assert {"/twice", "/hook"} <= json.loads(http.get("/openapi.json").body)["paths"].keys()
    app.rollback()
    wait_until(lambda: http.get("/healthz").json["revision"] == 3)
    assert (http.post("/ask", {"n": 1}).status, http.post("/hook", {"n": 1}).status) == (200, 404)
