"""From an accepted event to confirmed or dead: retries, deadlines, order, back-pressure and compensation."""

import asyncio
import os
import time

import pytest

import rigray
from rigray.runtime import delivery_inbox
from rigray.runtime.delivery_timing import Backoff
from rigray.spec.events import Retry
from tests.events.served import AT_ONCE, NEVER_AGAIN, ONE_TRY, graph_of
from tests.support import wait_until


def marking(tally, name, *, fails_until=None, waits_for=None):
    """A node that leaves its name in the tally, and may wait for a gate, or fail while one is shut."""

    async def node(value):
        tally.add(name)
        if waits_for:
            await tally.gate(waits_for)
        if fails_until and not os.path.exists(f"{tally.path}.{fails_until}"):
            raise RuntimeError(f"{name} is broken")
        return value

    node.__name__ = name
    return node


def test_retries_default_to_three_attempts_from_30_s_times_2_5(serve, tally):
    retry = Backoff(**Retry().model_dump())
    assert (retry.max_attempts, retry.wait_s(1), retry.wait_s(2), retry.wait_s(10**6)) == (3, 30, 75, 86400)
    served = serve(graph_of(marking(tally, "ship", fails_until="mended")))
    event = served.wait(served.send(1), "retrying")
    assert event.due - served.app.runs()[0].ended == pytest.approx(30)
    assert (event.attempts, event.confirmed) == (1, None)


def test_a_retry_reopens_only_the_failed_step_with_the_same_key(serve_on_both, tally):
    async def ship(value, ctx: rigray.Context):
        tally.add(ctx.idempotency_key)
        if len(tally.marks()) < 4:
            raise RuntimeError("not yet")
        return "shipped"

    served = serve_on_both(graph_of(marking(tally, "charge"), ship, retry={"delay": 0.02}))
    event = served.wait(served.send(1))
    charge, *keys = tally.marks()
    assert (charge, len(keys), len(set(keys)), event.attempts) == ("charge", 3, 1, 3)
    assert [run.status for run in served.app.runs()] == ["succeeded"]
    assert served.app.dead_letters() == []


def test_a_retry_that_is_due_survives_a_restart(serve_on_both, tally):
    served = serve_on_both(
        graph_of(marking(tally, "ship", fails_until="mended"), retry={"delay": 0.3, "max_attempts": 99})
    )
    served.wait(id := served.send(1), "retrying")
    served.stop()
    tally.open("mended")
    served.start()
    assert served.output(id) == 1


def test_acted_is_recorded_before_confirmed(serve_on_both, tally):
    served = serve_on_both(graph_of(marking(tally, "a", waits_for="one"), marking(tally, "b", waits_for="two")))
    id = served.send(1)
    tally.wait_for("a")
    assert (served.app.event(id).acted, served.app.event(id).confirmed) == (None, None)
    tally.open("one")
    tally.wait_for("b")
    acted = served.app.event(id)
    assert (acted.status, acted.received <= acted.acted, acted.confirmed) == ("running", True, None)
    tally.open("two")
    assert served.wait(id).acted == acted.acted


def test_an_event_that_is_not_confirmed_in_time_is_delivered_again(serve_on_both, tally):
    hangs = marking(tally, "hangs", waits_for="never")
    served = serve_on_both(graph_of(hangs, confirm_within=0.1, retry={"delay": 0, "max_attempts": 1000}))
    id = served.send(1)
    tally.wait_for("hangs", 3)
    tally.open("never")
    assert served.wait(id).attempts >= 3
    assert len(served.app.runs()) == 1


def test_a_run_that_is_parked_on_a_long_delay_runs_out_of_time_too(serve, tally):
    broken = marking(tally, "ship", fails_until="mended")
    served = serve(graph_of(broken, execution={"retries": 1, "retry_delay": "1h"}, confirm_within=0.2, retry=ONE_TRY))
    served.send(1)
    assert served.letters()[0].cause.code == "not_confirmed"


def test_the_time_that_a_person_takes_spends_no_attempt(serve, tally):
    async def approve(value, ctx: rigray.Context):
        answer = await ctx.ask("Ship it?")
        await tally.gate()
        return answer

    served = serve(graph_of(approve, confirm_within=2, retry={"delay": 0, "max_attempts": 1000}))
    id = served.send(1)
    [question] = wait_until(served.app.pending)
    asked = served.app.event(id)
    wait_until(lambda: served.app.event(id).due != asked.due)
    assert (served.app.event(id).attempts, served.app.pending()) == (asked.attempts, [question])
    answered = time.time()
    served.app.answer(question.id, "yes")
    assert served.app.event(id).due >= answered + 2
    tally.open()
    assert served.output(id) == "yes"


def test_when_retries_run_out_the_letter_has_the_cause_and_a_redrive_goes_on(serve_on_both, tally):
    nodes = marking(tally, "charge"), marking(tally, "ship", fails_until="mended")
    served = serve_on_both(graph_of(*nodes, retry=AT_ONCE, idempotency={"key": "$.id"}))
    id = served.send({"id": 1})
    [letter] = served.letters()
    assert (letter.id, letter.kind, letter.attempts, letter.payload) == (id, "event", 3, {"id": 1})
    assert (letter.cause.node, "ship is broken" in letter.cause.message) == ("ship", True)
    assert served.post({"id": 1})[1]["status"] == "duplicate"
    served.restart()
    assert served.app.redrive(id) == letter.run_id
    assert served.letters()[0].attempts == 3
    tally.open("mended")
    served.app.redrive(id)
    assert served.output(id) == {"id": 1}
    assert tally.marks() == ["charge"] + ["ship"] * 7
    assert served.app.dead_letters() == []
    with pytest.raises(rigray.NotFound):
        served.app.redrive(id)


def test_a_redrive_after_a_swap_runs_the_mended_node_and_no_finished_one(serve, tally):
    served = serve(graph_of(marking(tally, "charge"), marking(tally, "ship", fails_until="never"), retry=ONE_TRY))
    served.wait(id := served.send(1), "dead")
    served.app.swap("ship", marking(tally, "mended"))
    assert served.app.redrive(id) == id
    assert served.output(id) == 1
    assert tally.marks() == ["charge", "ship", "mended"]


def test_a_fresh_redrive_runs_the_current_revision(serve, tally):
    served = serve(graph_of(marking(tally, "ship", fails_until="never"), retry=ONE_TRY))
    served.wait(id := served.send(1), "dead")
    served.app.swap("ship", marking(tally, "mended"))
    assert served.app.redrive(id, fresh=True) != id
    assert served.output(id) == 1
    assert tally.marks() == ["ship", "mended"]


def test_a_dropped_event_keeps_its_key(serve_on_both, tally):
    served = serve_on_both(graph_of(marking(tally, "a", fails_until="x"), retry=ONE_TRY, idempotency={"key": "$"}))
    served.wait(id := served.send(1), "dead")
    served.app.drop(id)
    assert (served.app.dead_letters(), served.app.event(id).status, served.send(1)) == ([], "dropped", id)
    assert tally.marks() == ["a"]


def test_a_cancelled_run_is_not_retried(serve, tally):
    served = serve(graph_of(marking(tally, "ship", waits_for="gate"), retry=AT_ONCE))
    id = served.send(1)
    tally.wait_for("ship")
    served.app.get_run(id).cancel()
    assert served.letters()[0].cause.code == "cancelled"
    tally.open()
    served.app.redrive(id)
    assert (served.output(id), tally.count("ship")) == (1, 2)


def test_an_unknown_outcome_is_never_retried(serve, tally):
    async def pay(value):
        tally.add("pay")
        await asyncio.sleep(3600)

    served = serve(graph_of(pay, execution={"effect": "once", "timeout": 0.05}, retry=AT_ONCE))
    id = served.send(1)
    [question] = wait_until(served.app.pending)
    assert (question.kind, served.app.event(id).status) == ("outcome", "running")
    served.app.answer(question.id, "paid")
    assert (served.output(id), tally.marks()) == ("paid", ["pay"])


# Order.


def in_order(tally, **events):
    async def apply(event):
        if event.get("gate"):
            await tally.gate(event["gate"])
        if event.get("fails") and not os.path.exists(f"{tally.path}.mended"):
            raise RuntimeError("broken")
        tally.add(f"{event['user']}{event['n']}")

    return graph_of(apply, ordering={"key": "$.user"}, **events)


def test_events_with_one_ordering_key_take_turns_across_a_restart_and_others_pass(serve_on_both, tally):
    served = serve_on_both(in_order(tally))
    served.send({"user": "a", "n": 0, "gate": "gate"})
    for n in range(1, 6):
        served.send({"user": "a", "n": n})
    served.wait(served.send({"user": "b", "n": 0}))
    served.restart()
    last = served.send({"user": "a", "n": 6})
    assert (tally.marks(), served.app.event(last).status) == (["b0"], "waiting")
    tally.open()
    served.wait(last)
    served.wait(served.send({"user": "a", "n": 7}))
    assert tally.marks() == ["b0"] + [f"a{n}" for n in range(8)]


def test_an_event_holds_its_line_while_it_is_retried(serve, tally):
    served = serve(in_order(tally, retry=NEVER_AGAIN))
    served.wait(served.send({"user": "a", "n": 0, "fails": True}), "retrying")
    behind = served.send({"user": "a", "n": 1})
    served.wait(served.send({"user": "b", "n": 0}))
    assert (served.app.event(behind).status, tally.marks()) == ("waiting", ["b0"])


def test_a_dead_event_frees_its_line_and_a_redriven_one_waits_for_its_turn(serve_on_both, tally):
    served = serve_on_both(in_order(tally, retry=AT_ONCE))
    dead = served.send({"user": "a", "n": 0, "fails": True})
    served.wait(served.send({"user": "a", "n": 1, "gate": "gate"}), "running")
    last = served.send({"user": "a", "n": 2})
    tally.open("mended")
    served.app.redrive(dead)
    assert served.app.event(dead).status == "waiting"
    tally.open()
    served.wait(last)
    assert tally.marks() == ["a1", "a0", "a2"]


# Back-pressure, and cost.


def test_a_full_queue_refuses_a_post_but_still_knows_a_duplicate(serve, tally):
    held = marking(tally, "ship", waits_for="gate")
    served = serve(graph_of(held, execution={"pool": 1, "queue": 2}, idempotency={"key": "$"}))
    assert [served.post(n)[0] for n in (0, 1, 2, 3, 0)] == [202, 202, 202, 429, 202]
    tally.open()
    served.confirmed(3)
    served.send(3)
    assert served.confirmed(4) == [0, 1, 2, 3]


def test_a_retry_waits_for_the_quota(serve, tally):
    async def ship(value):
        tally.add(value)
        if value == "held":
            await tally.gate()
        elif not os.path.exists(f"{tally.path}.gate"):
            raise RuntimeError("broken")

    served = serve(graph_of(ship, quota={"runs": 1}, retry=ONE_TRY))
    served.wait(dead := served.send("dead"), "dead")
    served.send("held")
    served.app.redrive(dead)
    tally.wait_for("held")
    assert served.app.event(dead).status == "waiting"
    tally.open()
    served.wait(dead)
    assert tally.marks() == ["dead", "held", "dead"]


def test_events_past_the_limit_of_the_lines_are_refused_until_there_is_room(serve, tally, monkeypatch):
    async def work(event):
        await tally.gate()

    monkeypatch.setattr(delivery_inbox, "MAX_WAITING", 2)
    served = serve(graph_of(work, ordering={"key": "$.user"}))
    assert [served.post({"user": "a"})[0] for _ in range(4)] == [202, 202, 202, 429]
    tally.open()
    served.confirmed(3)
    served.wait(served.send({"user": "a"}))
