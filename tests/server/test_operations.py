"""Runs, questions, events and dead letters under /v1."""

import rigray
from tests.server.calling import answer_of, served
from tests.support import wait_until


def test_runs_are_started_listed_shown_and_cancelled(local, tally):
    async def work(value):
        if value == "hold":
            await tally.gate()
        return 10 / len(value)

    http = served(local(rigray.TopologyGraph.chain("work", work)))
    done, failed = (http.post("/v1/runs", {"input": text}).json for text in ("ab", ""))
    held = http.post("/v1/runs", {"input": "hold"}, prefer="respond-async").json
    assert (done["output"], "ZeroDivisionError" in failed["error"]["traceback"]) == (5, True)
    assert [run["status"] for run in http.get("/v1/runs").json] == ["running", "failed", "succeeded"]
    assert [run["id"] for run in http.get(f"/v1/runs?limit=1&before={held['run_id']}").json] == [failed["run_id"]]
    assert [step["output"] for step in http.get(f"/v1/runs/{done['run_id']}/detail").json["steps"]] == [5]
    assert http.post(f"/v1/runs/{held['run_id']}/cancel").json is True
    assert http.get(held["url"], prefer="wait=60").refusal == (424, "cancelled")
    assert http.get(f"/v1/runs/{held['run_id']}").json["status"] == "cancelled"
    assert http.get("/v1/runs/none/result", accept="text/event-stream").refusal == (404, "not_found")


def test_a_question_is_answered_once_and_only_with_what_fits(local):
    graph = rigray.TopologyGraph("approval")
    http = served(local(graph.add_node("ask", type="human", prompt="Ship {{ input }}?", response_schema="boolean")))
    run = http.post("/v1/runs", {"input": "v2"}, prefer="respond-async").json
    [question] = wait_until(lambda: http.get("/v1/questions").json)
    assert (question["prompt"], question["schema"]) == ("Ship v2?", {"type": "boolean"})
    path = f"/v1/questions/{question['id']}"
    assert http.post(f"{path}/answer", {"value": "maybe"}).status == 422
    assert http.post(f"{path}/retry").status == 422
    assert http.post(f"{path}/answer", {"value": False}).status == 200
    assert http.post(f"{path}/answer", {"value": True}).status == 404
    assert http.get(run["url"], prefer="wait=60").json["output"] is False


def test_a_dead_letter_is_shown_redriven_and_dropped(local, tally):
    def fragile(value):
        assert tally.count("mended"), "it is broken"
        return value

    events = {"sources": [{"type": "webhook", "path": "/hook"}], "retry": {"max_attempts": 1}}
    http = served(local(rigray.TopologyGraph.chain("fragile", fragile, events=events)))
    receipts = [http.post("/hook", {"n": n}).json for n in (1, 2)]
    wait_until(lambda: len(http.get("/v1/dead-letters").json) == 2)
    first, second = (f"/v1/dead-letters/{receipt['id']}" for receipt in receipts)
    assert http.get(first).json["payload"] == {"n": 1}
    tally.add("mended")
    assert http.get(f"/v1/runs/{http.post(f'{first}/redrive').json}/result", prefer="wait=60").json["output"] == {
        "n": 1
    }
    assert http.request("DELETE", second).status == 200
    assert http.get("/v1/dead-letters").json == []
    wait_until(lambda: http.get(f"/v1/events/{receipts[0]['id']}").json["status"] == "confirmed")
    assert [event["status"] for event in http.get("/v1/events").json] == ["dropped", "confirmed"]
    assert http.get("/v1/problems").json == {}


def test_a_shutdown_answers_those_who_wait_and_says_where_the_result_will_be(local, tally):
    async def slow(value):
        tally.add("began")
        await tally.gate()
        return value

    graph = rigray.TopologyGraph.chain("slow", slow, api={"path": "/ask"})
    http = served(local(graph))
    waiting = http.open("POST", "/ask", 7)
    tally.wait_for("began")
    assert http.post("/v1/shutdown", {"drain_s": 0}).status == 200
    answer = answer_of(waiting)
    assert answer.refusal == (503, "unavailable")
    assert not http.is_ready()
    tally.open()
    assert served(local(graph)).anonymous.get(answer.json["url"], prefer="wait=60").json["output"] == 7
