"""When an event's retries run out, its finished steps are undone, last first."""

import json
import os

import pytest

import rigray
from tests.events.served import AT_ONCE, HOOK, ONE_TRY, Served


def saga(tally, retry=AT_ONCE, *, refund_fails=False, release_waits=False):
    async def reserve(order):
        tally.add("reserve")
        return "seat-1"

    async def charge(seat):
        tally.add("charge")
        return "payment-1"

    async def ship(payment):
        tally.add("ship")
        if not os.path.exists(f"{tally.path}.mended"):
            raise RuntimeError("no courier")
        return "shipped"

    async def release(input, output):
        tally.add(f"release {input} {output}")
        if release_waits:
            await tally.gate()

    async def refund(input, output):
        tally.add(f"refund {input} {output}")
        if refund_fails:
            raise RuntimeError("the bank is closed")

    async def recall(input, output):
        tally.add("recall")

    graph = rigray.TopologyGraph("saga", events={"sources": [HOOK], "retry": retry})
    for node, undo in ((reserve, release), (charge, refund), (ship, recall)):
        graph.add_node(node.__name__, node, compensate=undo.__name__).add_node(undo.__name__, undo)
    return graph.add_edge("reserve", "charge").add_edge("charge", "ship")


UNDONE = ["refund seat-1 payment-1", "release order-1 seat-1"]


@pytest.mark.parametrize(
    ("store", "deploy"), [("sqlite", "local"), ("postgres", "local"), ("sqlite", "on_ray")], indirect=True
)
def test_finished_steps_are_undone_in_reverse_and_a_redrive_starts_afresh(store, deploy, tally):
    served = Served(deploy, saga(tally), store=store)
    id = served.send("order-1")
    [letter] = served.letters()
    assert tally.marks() == ["reserve", "charge", "ship", "ship", "ship", *UNDONE]
    assert (letter.compensated, letter.cause.node, letter.warnings) == (True, "ship", [])
    failed = served.app.get_run(id)
    assert failed.status == "failed"
    assert [step.status for step in failed.steps() if step.node in ("refund", "release")] == ["succeeded"] * 2
    tally.open("mended")
    assert served.app.redrive(id) != id
    assert served.output(id) == "shipped"
    assert tally.marks()[7:] == ["reserve", "charge", "ship"]


def test_a_compensation_that_fails_is_named_and_the_others_still_run(serve, tally):
    served = serve(saga(tally, ONE_TRY, refund_fails=True))
    served.send("order-1")
    [letter] = served.letters()
    assert tally.marks()[3:] == UNDONE
    assert "no courier" in letter.cause.message
    assert ["the bank is closed" in warning for warning in letter.warnings] == [True]


def test_compensation_goes_on_after_a_restart_and_repeats_nothing_that_finished(serve_on_both, tally):
    served = serve_on_both(saga(tally, ONE_TRY, release_waits=True))
    id = served.send("order-1")
    tally.wait_for(UNDONE[1])
    assert (served.app.event(id).status, served.app.dead_letters()) == ("compensating", [])
    served.stop()
    tally.open()
    served.start()
    assert served.letters()[0].compensated
    assert tally.marks()[3:] == [*UNDONE, UNDONE[1]]


def test_each_finished_item_and_pass_is_undone(serve, tally):
    async def count(n):
        return n + 1

    async def book(item):
        if item == 12:
            raise RuntimeError("sold out")
        return -item

    async def undo(input, output):
        tally.add(json.dumps([input, output]))

    graph = rigray.TopologyGraph("saga", events={"sources": [HOOK], "retry": ONE_TRY})
    graph.add_node("count", count, compensate="undo").add_node("undo", undo)
    graph.add_node("book", book, for_each="{{ [10, 11, 12] }}", pool=1, compensate="undo")
    graph.add_edge("count", "count", condition="output < 2", max_loops=5)
    graph.add_edge("count", "book", condition="output >= 2")
    served = serve(graph)
    served.send(0)
    served.letters()
    assert [json.loads(mark) for mark in tally.marks()] == [[11, -11], [10, -10], [1, 2], [0, 1]]


def test_a_spoke_and_an_included_topology_are_undone(serve, tally):
    async def book(value):
        return f"booked {value}"

    async def undo(input, output):
        tally.add(output)

    async def plan(value, ctx: rigray.Context):
        await ctx.call("book", "hotel")
        raise RuntimeError("no flight")

    inner = rigray.TopologyGraph("inner").add_node("book", book)
    graph = rigray.TopologyGraph("saga", events={"sources": [HOOK], "retry": ONE_TRY})
    graph.add_node("car", inner, compensate="undo").add_node("plan", plan).add_edge("car", "plan")
    graph.add_node("book", book, compensate="undo").add_node("undo", undo).add_call("plan", "book")
    served = serve(graph)
    served.send("car")
    assert served.letters()[0].compensated
    assert tally.marks() == ["booked hotel", "booked car"]
