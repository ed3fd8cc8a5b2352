import asyncio
import contextlib
import os
import signal
import subprocess
import sys

import pytest

import rigray
from rigray.client.runs import output_of
from rigray.client.submitting import submission
from rigray.events.brokers import open_broker
from rigray.testing import ScriptedServer
from tests.events.broker_servers import new_topic
from tests.events.served import HOOK, ONE_TRY, Served
from tests.federation.pairs import callee, caller
from tests.server.calling import served
from tests.support import ROOT, free_port, wait_until


@pytest.fixture(params=["in cluster", "through redis"])
def via(request):
    if request.param == "through redis":
        return {"url": request.getfixturevalue("redis_server").url, "topic": new_topic()}
    return None


@pytest.fixture
def start_callee(local, tally):
    def start(via):
        app = local(callee(tally, via))
        if via:
            app.serve(port=0)
        return app

    return start


def statuses(app):
    return [run.status for run in app.runs()]


def test_a_call_is_held_to_the_exported_schemas(local, start_callee, via, tally):
    start_callee(via)
    app = local(caller(via))
    assert app.run(2) == {"twice": 4, "version": "v1"}
    with pytest.raises(rigray.RunFailed, match=r'"callee": it refuses the input.*integer') as refused:
        app.run("two")
    with pytest.raises(rigray.RunFailed, match=r"output\.twice") as broken:
        app.run(7)
    assert (refused.value.code, broken.value.code) == ("peer_refused", "peer_failed")
    assert tally.marks() == ["began 2", "ended 2", "began 7", "ended 7"]


@pytest.mark.parametrize("broker_server", ["rabbitmq", "kafka"], indirect=True)
def test_the_other_brokers_carry_calls_too(local, start_callee, broker_server, tally):
    via = {"url": broker_server.url, "topic": new_topic()}
    start_callee(via)
    app = local(caller(via))
    assert [output["twice"] for output in app.map([1, 2, 3])] == [2, 4, 6]
    assert len(tally.marks()) == 6
    with pytest.raises(rigray.RunFailed, match="this broker takes up to"):
        app.run("x" * 17_000_000)


def test_a_failed_peer_is_named_and_a_retry_reopens_the_same_run(local, start_callee, via):
    peer = start_callee(via)
    run = local(caller(via, retries=1, retry_delay=0)).submit(13)
    assert run.result()["twice"] == 26
    assert statuses(peer) == ["succeeded"]
    assert 'node "double" failed: ValueError: unlucky' in run.steps()[0].calls[0].error.message


def test_calls_wait_for_a_peer_that_is_down_and_hold_no_slot(local, start_callee, via):
    app = local(caller(via, pool=1))
    runs = [app.submit(n) for n in (1, 2, 3)]
    wait_until(lambda: (node := app.status().nodes["ask"]).queued == node.running == 0)
    start_callee(via)
    assert [run.result()["twice"] for run in runs] == [2, 4, 6]


def test_a_call_ends_at_its_deadline_and_never_starts_later(local, start_callee, via, tally):
    app = local(caller(via, deadline="200ms"))
    with pytest.raises(rigray.RunFailed, match=r'"callee" did not answer within the deadline of 0\.2 s') as caught:
        app.run(1)
    assert caught.value.code == "peer_deadline"
    start_callee(via)
    app.swap("ask", patch={"deadline": "1m"})
    app.run(2)
    assert tally.marks() == ["began 2", "ended 2"]


def test_the_deadline_cancels_the_peers_run_and_a_reopened_caller_reopens_it(local, start_callee, via, tally):
    peer, app = start_callee(via), local(caller(via, deadline="300ms"))
    while not tally.count("began 100"):  # on a slow machine, the deadline may pass before the peer has begun
        with pytest.raises(rigray.RunFailed, match="deadline"):
            app.map([100], key="job")
    wait_until(lambda: statuses(peer) == ["cancelled"])
    tally.open()
    app.swap("ask", patch={"deadline": "1m"}, withdraw=True)
    assert app.map([100], key="job")[0]["twice"] == 200
    assert statuses(peer) == ["succeeded"]


def test_the_trace_goes_with_the_call(local, via):
    def trace_of(ctx: rigray.Context):
        return ctx.trace

    theirs = rigray.TopologyGraph("callee", exports={"via": via})
    theirs.add_node("trace", trace_of)
    local(theirs).serve(port=0)
    connection = local(caller(via)).connection
    submit = submission(connection, None, wait=True)
    submit.trace = f"00-{'a1' * 16}-{'b2' * 8}-01"
    assert "a1" * 16 in output_of(connection.ask(submit))


def test_cancelling_the_caller_cancels_the_peers_run(local, start_callee, via, tally):
    peer = start_callee(via)
    run = local(caller(via)).submit(100)
    tally.wait_for("began 100")
    run.cancel()
    wait_until(lambda: statuses(peer) == ["cancelled"])


@pytest.fixture
def spending_callee(local, via, tally):
    """Serves a peer that spends a step on each item of its input."""

    def step(item):
        tally.add("step")

    theirs = rigray.TopologyGraph("callee", exports={"via": via})
    theirs.add_node("each", step, for_each=True, pool=1)
    local(theirs).serve(port=0)


def test_the_peer_is_bound_by_what_is_left_of_the_budget_and_charged_to_it(local, via, tally, spending_callee):
    ours = rigray.TopologyGraph("caller", budget={"steps": 10})
    for id in ("first", "second"):
        ours.add_node(id, type="topology", deployment="callee", via=via, input="{{ input }}", on_error="continue")
    ours.add_edge("first", "second")
    app = local(ours)
    assert app.run([0] * 4) == [None] * 4
    with pytest.raises(rigray.RunFailed, match="steps budget") as caught:
        app.run([0] * 5)
    assert caught.value.code == "budget_exceeded"
    assert tally.count("step") == 8 + 8


def test_calls_that_are_made_at_once_together_keep_to_the_budget(local, via, tally, spending_callee):
    ours = rigray.TopologyGraph("caller", budget={"steps": 12})
    ours.add_node("ask", type="topology", deployment="callee", via=via, for_each=True)
    app = local(ours)
    assert app.run([[0] * 9, [0]]) == [[None] * 9, [None]]  # which equal shares would refuse
    with pytest.raises(rigray.RunFailed, match="steps budget"):
        app.run([[0] * 5] * 4)
    assert tally.count("step") == 10 + 10


@pytest.mark.parametrize(("budget", "keys"), [({"time": "1h"}, {}), ({"steps": 99}, {"parallel": True})])
def test_calls_take_no_turns_without_an_amount_to_share_or_if_they_are_parallel(
    local, start_callee, tally, budget, keys
):
    start_callee(None)
    graph = rigray.TopologyGraph("caller", budget=budget)
    run = local(graph.add_node("ask", type="topology", deployment="callee", for_each=True, **keys)).submit([100, 101])
    wait_until(lambda: len(tally.marks()) == 2)
    tally.open()
    assert [each["twice"] for each in run.result()] == [200, 202]


def test_running_out_of_time_ends_the_peers_run_too(local, start_callee, via, tally):
    peer = start_callee(via)
    graph = rigray.TopologyGraph("caller", budget={"time": "1s"})
    graph.add_node("ask", type="topology", deployment="callee", via=via)
    with pytest.raises(rigray.RunFailed, match="time budget"):
        local(graph).run(100)
    wait_until(lambda: "running" not in statuses(peer))
    assert tally.count("ended 100") == 0


def test_a_call_outlasts_a_restart_of_the_broker(local, start_callee, redis_server, tally):
    via = {"url": redis_server.url, "topic": new_topic()}
    peer, app = start_callee(via), local(caller(via))
    first = app.submit(100)
    tally.wait_for("began 100")
    redis_server.stop()
    second = app.submit(1)
    tally.open()
    wait_until(lambda: statuses(peer) == ["succeeded"])
    redis_server.start()
    assert [first.result()["twice"], second.result()["twice"]] == [200, 2]
    assert len(tally.marks()) == 4


def test_a_callee_says_when_its_broker_is_down(local, tally):
    http = served(local(callee(tally, f"redis://127.0.0.1:{free_port()}")))
    assert "the broker at 127.0.0.1" in wait_until(lambda: http.get("/v1/problems").json)["exports"]


def test_the_pair_in_topologies_runs(local, redis_server, monkeypatch):
    monkeypatch.setenv("BROKER_URL", redis_server.url)
    with ScriptedServer("On the first of the month.") as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        local(ROOT / "topologies/billing_desk.yaml").serve(port=0)
        answer = local(ROOT / "topologies/front_desk.yaml").run({"question": "When are invoices sent?"})
    assert answer == "Our billing team says: On the first of the month."


def test_a_caller_that_restarts_finds_its_run_still_going(local, start_callee, via, tally):
    peer = start_callee(via)
    app = local(caller(via))
    run = app.submit(100)
    tally.wait_for("began 100")
    app.shutdown(drain=0)
    app = local(caller(via))
    assert app.run(1)["twice"] == 2
    tally.open()
    assert app.get_run(run.id).result()["twice"] == 200
    assert (tally.count("began 100"), statuses(peer)) == (1, ["succeeded"] * 2)


def test_fire_and_forget_gives_the_id_of_a_run_that_goes_on(local, start_callee, via, tally):
    peer = start_callee(via)
    sent = local(caller(via, mode="fire_and_forget")).run(100)
    tally.wait_for("began 100")
    tally.open()
    assert peer.get_run(sent["run_id"]).result()["twice"] == 200


def test_copies_of_a_request_start_one_run_and_junk_is_set_aside(start_callee, redis_server, tally):
    via = {"url": redis_server.url, "topic": new_topic()}
    peer = start_callee(via)
    junk = [b"\xff", b'{"kind": "call", "key": "b", "input": "x"}', b'{"kind": "call", "key": "c", "reply_to": "jobs"}']

    async def scenario():
        broker, refused = open_broker("redis", via["url"], f"{via['topic']}.refused"), []
        for body in [b'{"kind": "call", "key": "a", "input": 1}'] * 100 + junk:
            await broker.publish(via["topic"], body)
        while len(refused) < len(junk):
            refused += await broker.receive()
        await broker.close()
        return refused

    assert {message.body for message in asyncio.run(scenario())} == set(junk)
    wait_until(lambda: statuses(peer) == ["succeeded"])
    assert tally.count("began 1") == 1


@pytest.mark.parametrize("from_included", [False, True])
def test_a_deployment_that_calls_itself_is_stopped(local, from_included):
    graph, keys = rigray.TopologyGraph("mirror"), {"deployment": "mirror"}
    if from_included:
        keys = {"graph": {"id": "inner", "nodes": [{"id": "again", "type": "topology", **keys}]}}
    graph.add_node("again", type="topology", **keys)
    with pytest.raises(rigray.RunFailed, match="more than 32 deep"):
        local(graph).run(1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({}, "exactly one of"), ({"deployment": "x", "via": "http://x"}, "redis://")],
)
def test_a_wrong_node_is_refused(local, keys, message):
    graph = rigray.TopologyGraph("wrong")
    graph.add_node("ask", type="topology", **keys)
    with pytest.raises(rigray.RigrayError, match=message):
        local(graph)


def test_two_rays_federate_through_redis_while_both_are_swapped_and_one_is_killed(
    on_ray, redis_server, tally, tmp_path
):
    via, folder = {"url": redis_server.url, "topic": new_topic()}, tmp_path / "theirs"
    folder.mkdir()

    def start_peer():
        command = [sys.executable, "-m", "tests.federation.pairs", tally.path, via["url"], via["topic"]]
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.PIPE, bufsize=0)
        stack.enter_context(process)
        return process

    with contextlib.ExitStack() as stack:
        peer = start_peer()
        app = on_ray(caller(via))
        runs = {n: app.submit(n) for n in [*range(20, 40), *range(100, 120)]}
        peer.stdin.write(b"v2\n")
        app.swap("ask", patch={"deadline": "2h"})
        tally.wait_for("swapped")
        runs |= {n: app.submit(n) for n in range(120, 140)}
        tally.wait_for("began 139")
        assert [runs[n].result()["twice"] for n in range(20, 40)] == list(range(40, 80, 2))
        peer.send_signal(signal.SIGKILL)
        peer.wait()
        runs |= {n: app.submit(n) for n in range(40, 60)}
        start_peer()
        tally.wait_for("serving", 2)
        tally.open()
        assert {n: run.result(120)["twice"] for n, run in runs.items()} == {n: 2 * n for n in runs}
        assert runs[59].result()["version"] == "v2"
        with contextlib.chdir(folder), rigray.connect("callee") as theirs:
            assert [run.status for run in theirs.runs(limit=1000)] == ["succeeded"] * len(runs)
    assert [tally.count(f"began {n}") for n in range(20, 60)] == [1] * 40


def test_a_call_waits_for_the_peers_operator_but_not_for_a_run_that_has_failed_in_doubt(local):
    def charge(how):
        if how == "parks":
            raise TimeoutError
        raise rigray.StepError("another service is in doubt", "outcome_unknown")

    peer = local(rigray.TopologyGraph("callee").add_node("charge", charge, effect="once"))
    app = local(caller(deadline=10))
    waiting = app.submit("parks")
    peer.answer(wait_until(peer.pending)[0], "paid")
    assert waiting.result(60) == "paid"
    peer.swap("charge", patch={"effect": "idempotent"})
    with pytest.raises(rigray.RunFailed, match="another service is in doubt") as failed:
        app.run("fails")
    assert failed.value.code == "peer_failed"


def test_the_peer_does_not_take_a_call_from_an_event_s_run_for_an_event_of_its_own(local, tally):
    @rigray.tool
    def order(item: int) -> str:
        if not tally.count("mended"):
            raise ValueError("out of stock")
        return "placed"

    peer = local(rigray.TopologyGraph("callee", tools=[order]).add_node("place", type="tool", tool="order"))
    graph = rigray.TopologyGraph("caller", events={"sources": [HOOK], "retry": ONE_TRY})
    ours = Served(local, graph.add_node("ask", type="topology", deployment="callee"))
    ours.wait(ours.send({"item": 7}), "dead")
    [letter] = peer.dead_letters()
    tally.add("mended")
    assert peer.get_run(peer.redrive(letter.id)).result() == "placed"
