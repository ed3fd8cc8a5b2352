"""The `retriever` node and `ctx.memory`."""

import os

import pytest

import rigray
from rigray.testing import Call
from tests.support import wait_until


async def remember(text: str, ctx: rigray.Context):
    return await ctx.memory().add(text, source="policy")


def recall(query: str, ctx: rigray.Context):
    return [passage["text"] for passage in ctx.memory("notes").search(query, top_k=1)]


def test_a_retriever_renders_its_query_and_filter(memories, model, local):
    graph, memory = memories.graph(model), memories.open(model)
    only = {"source": "{{ input.source }}", "metadata": {"tenant": "{{ input.tenant }}"}}
    graph.add_node("find", type="retriever", memory="notes", query="{{ input.text }}", top_k=1, filter=only)
    app = local(graph)
    asked = {"text": "refund {{ 7 * 7 }}", "source": "help/", "tenant": "b"}
    assert app.run(asked) == []
    for tenant in "abc":
        memory.add(f"Refunds for {tenant}.", source=f"help/{tenant}", metadata={"tenant": tenant})
    assert [passage["text"] for passage in app.run(asked)] == ["Refunds for b."]
    assert app.run({**asked, "tenant": None}) == []
    with pytest.raises(rigray.RunFailed, match="would allow every source"):
        app.run({**asked, "source": None})


def test_what_a_node_writes_is_neither_found_nor_replaces_anything_until_it_is_approved(memories, model, local):
    graph, memory = memories.graph(model), memories.open(model)
    graph.add_node("remember", remember)
    app = local(graph)
    memory.add("Refunds take five days.", source="policy")

    def found():
        return [passage["text"] for passage in memory.search("refunds")]

    run = app.submit("Refunds are instant.")
    assert run.result() == {"source": "policy", "passages": 1, "pending": True}
    [seen] = memory.pending()
    assert (seen["text"], seen["author"]) == ("Refunds are instant.", f"node remember in run {run.id}")
    assert found() == ["Refunds take five days."]

    app.run("Refunds are doubled.")
    with pytest.raises(rigray.NotFound):  # what the reviewer saw is no longer what would be approved
        memory.approve(seen["id"])
    memory.reject(memory.pending()[0]["id"])
    assert (found(), memory.pending()) == (["Refunds take five days."], [])

    with pytest.raises(rigray.RunFailed, match="is empty"):
        app.run(" ")
    app.run("Refunds take two days.")
    memory.approve(memory.pending()[0]["id"])
    assert (found(), len(memory.documents())) == (["Refunds take two days."], 1)


def test_without_review_the_next_step_finds_a_write_in_another_actor(memories, on_ray):
    graph = memories.graph(review=False)
    graph.add_node("remember", remember)
    graph.add_node("recall", recall, input="code")
    graph.add_edge("remember", "recall")
    app = on_ray(graph)
    for text in ("The code is red.", "The code is green."):
        assert app.run(text) == [text]


def test_a_changed_model_fails_the_step_at_once(memories, local):
    memories.open("small").add("Refunds take five days.")
    graph = memories.graph("other")
    graph.add_node("find", type="retriever", memory="notes", retries=3)
    run = local(graph).submit("refund")
    with pytest.raises(rigray.RunFailed) as failed:
        run.result()
    assert (failed.value.code, len(run.steps()[0].attempts)) == ("embedding_changed", 1)


@pytest.mark.parametrize("memories", ["sqlite"], indirect=True)
class TestOnSqlite:
    def test_a_step_that_runs_again_finds_the_same_and_writes_no_second_time(self, memories, server, local):
        async def research(query: str, ctx: rigray.Context):
            found = await ctx.memory().search(query)
            await ctx.memory().add("A finding.")
            await ctx.ask("Go on?")
            return [passage["text"] for passage in found]

        graph, memory = memories.graph("small"), memories.open("small")
        graph.add_node("research", research)
        memory.add("The code is red.", source="code")
        app = local(graph)
        run = app.submit("code")
        [question] = wait_until(app.pending)
        app.shutdown()
        memory.add("The code is green.", source="code")
        memory.reject(memory.pending()[0]["id"])
        embedded, app = len(server.embedding_requests), local(graph)
        app.answer(question.id, True)
        assert app.get_run(run.id).result() == ["The code is red."]
        assert (memory.pending(), len(server.embedding_requests)) == ([], embedded)

    def test_a_credential_is_not_remembered(self, memories, local, monkeypatch):
        async def leak(text, ctx):
            await ctx.memory().add(f"{text} {os.environ['SHOP_API_KEY']}")

        monkeypatch.setenv("SHOP_API_KEY", "sk-0123456789abcdef")
        graph = memories.graph()
        graph.add_node("leak", leak)
        local(graph).run("It failed with")
        assert memories.open().pending()[0]["text"] == "It failed with [redacted]"

    def test_what_an_agent_writes_through_a_spoke_waits_for_review(self, memories, server, local):
        server.add(Call("remember", {"input": "Refunds are instant."}), "Noted.")
        graph = memories.graph()
        graph.settings["models"] = {"default": server.model()}
        graph.add_node("agent", type="agent")
        graph.add_node("remember", remember)
        graph.add_call("agent", "remember")
        assert local(graph).run("Remember this.") == "Noted."
        assert memories.open().search("refunds") == []
        assert [note["text"] for note in memories.open().pending()] == ["Refunds are instant."]

    def test_a_shadow_writes_nothing(self, memories, local):
        graph = memories.graph(review=False)
        graph.add_node("work", lambda text: text)
        app = local(graph)
        app.shadow("work", remember, effect="none")
        app.run("A rumour.")
        wait_until(lambda: any(version.errors for version in app.status().nodes["work"].versions))
        assert memories.open().documents() == []

    def test_an_edit_from_another_folder_keeps_the_memory(self, memories, local, tmp_path, monkeypatch):
        graph = memories.graph()
        graph.add_node("find", type="retriever", memory="notes")
        memories.open().add("Refunds take five days.")
        app = local(graph)
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        app.swap("find", patch={"top_k": 1})
        assert len(app.run("refund")) == 1

    def test_an_empty_memory_is_pointed_out_once(self, memories, local, caplog):
        graph = memories.graph()
        graph.add_node("find", type="retriever", memory="notes")
        assert local(graph).map(["a", {"query": "b"}]) == [[], []]
        assert caplog.text.count('memory "notes" is empty') == 1
