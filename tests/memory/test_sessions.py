"""Short-term memory: a session's turns, and their rolling summary."""

import re

import pytest

import rigray
from rigray.models.tokens import count_messages
from rigray.testing import Fault
from tests.support import wait_until


def turns_graph(tally):
    async def reply(text: str, history: list, ctx: rigray.Context):
        tally.add(text)
        if text == "fail":
            raise ValueError(text)
        if text == "ask":
            await ctx.ask("Go on?")
        return "".join(turn["input"][0] for turn in history)

    graph = rigray.TopologyGraph("chat")
    graph.add_node("reply", reply, input={"text": "{{ input }}", "history": "{{ history }}"})
    return graph


def test_turns_keep_their_order_across_a_restart_and_sessions_do_not_mix(local, tally):
    app = local(turns_graph(tally))
    ids = [app.submit(text, session="one").id for text in ("b", "fail", "ask", "c", "d")]
    [question] = wait_until(app.pending)
    assert (app.run("x", session="two"), app.run("y")) == ("", "")
    assert tally.marks() == ["b", "fail", "ask", "x", "y"]
    app.shutdown()
    app = local(turns_graph(tally))
    app.answer(question.id, True)
    assert [app.get_run(id).result() for id in ids[2:]] == ["b", "ba", "bac"]
    assert app.run("z", session="two") == "x"


def facts_in(text):
    return [int(number) for number in re.findall(r"#(\d+)", text)]


def chat_graph(server, history, *, nested=False):
    """Its model sums up a conversation by the range of the numbers in it."""

    def answer(request):
        if "Summarise" not in request.text:
            return "ok"
        ends = [int(number) for pair in re.findall(r"from (\d+) to (\d+)", request.text) for number in pair]
        return f"from {min(known := ends + facts_in(request.text))} to {max(known)}"

    server.default = answer
    graph = rigray.TopologyGraph("chat")
    graph.settings["models"] = {"default": server.model()}
    graph.add_node("reply", type="llm", system="Be brief.", history=history)
    if nested:
        graph, inner = rigray.TopologyGraph("chat"), graph
        graph.add_node("inner", type="topology", graph=inner)
    return graph


def test_a_long_session_keeps_the_system_prompt_and_the_latest_turns(local, server):
    app = local(chat_graph(server, {"max_tokens": 100}))
    for number in range(20):
        app.run(f"Fact #{number}", session="s")
    last = server.requests[-1]
    assert last.messages[0] == {"role": "system", "content": "Be brief."}
    assert facts_in(last.text) == list(range(facts_in(last.text)[0], 20))
    assert 80 < count_messages(last.messages[1:-1]) <= 100
    assert len(server.requests) == 20


@pytest.mark.parametrize("nested", [False, True])
def test_each_turn_is_summarised_once_and_none_is_forgotten_even_across_a_restart(local, server, nested):
    graph = chat_graph(server, {"max_tokens": 100, "summary": True}, nested=nested)
    for first in (0, 15):
        app = local(graph)
        for number in range(first, first + 15):
            app.run(f"Fact #{number}", session="s")
            text = server.requests[-1].text
            summed_up = re.search(r"from 0 to (\d+)", text)
            assert {*range(int(summed_up[1]) + 1 if summed_up else 0), *facts_in(text)} == set(range(number + 1))
        app.shutdown()
    summaries = [request.text for request in server.requests if "Summarise" in request.text]
    summarised = facts_in("".join(summaries))
    assert summarised == list(range(len(summarised)))
    assert 3 <= len(summaries) <= 5
    local(graph).run("Fact #99", session="another")
    assert "from 0" not in server.requests[-1].text


def test_a_summary_outlasts_the_turns_that_history_holds(local, server):
    app = local(chat_graph(server, {"max_tokens": 100_000, "summary": True}), store=None)
    for number in range(420):
        app.run(f"#{number}", session="s")
    assert "from 0 to " in server.requests[-1].text
    assert len(server.requests) == 423


@pytest.mark.parametrize("type", ["llm", "agent"])
@pytest.mark.parametrize(("keys", "seen"), [({}, "first\nok\nsecond"), ({"history": False}, "second")])
def test_a_model_sees_the_session_unless_told_otherwise(local, server, type, keys, seen):
    server.default = "ok"
    app = local(rigray.TopologyGraph("chat", models={"default": server.model()}).add_node("a", type=type, **keys))
    for text in ("first", "second"):
        app.run(text, session="s")
    assert server.requests[-1].text == seen


@pytest.mark.parametrize("place", ["spoke", "for_each", "included"])
@pytest.mark.parametrize("keys", [{}, {"history": True}])
def test_a_part_of_the_work_sees_the_session_only_if_it_asks(local, server, place, keys):
    async def hub(value, ctx):
        return await ctx.call("part", value)

    server.default = "ok"
    graph = rigray.TopologyGraph("chat", models={"default": server.model()})
    graph.add_node("part", type="llm", for_each=place == "for_each", **keys)
    if place == "spoke":
        graph.add_node("hub", hub).add_call("hub", "part")
    elif place == "included":
        graph = rigray.TopologyGraph("outer").add_node("inner", graph)
    app = local(graph)
    for text in ("first", "second"):
        app.run([text], session="s")
    assert ("first" in server.requests[-1].text) == bool(keys)


@pytest.mark.parametrize("type", ["llm", "agent"])
def test_a_session_that_outgrows_the_servers_window_goes_on_with_its_latest_turns(local, server, type):
    server.default = lambda request: "ok" if len(request.messages) <= 8 else Fault(400, "exceeds the context size")
    graph = rigray.TopologyGraph("chat", models={"default": server.model()})
    app = local(graph.add_node("reply", type=type, system="Be brief."))
    assert [app.run(f"#{number}", session="s") for number in range(7)] == ["ok"] * 7
    assert server.requests[-1].text == "Be brief.\n#3\nok\n#4\nok\n#5\nok\n#6"
