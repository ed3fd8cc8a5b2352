"""rigray.testing as other clients see it, and the examples in the docs."""

import re

import openai
import pytest

import rigray
from rigray.testing import Call, Say, ScriptedServer
from tests.support import ROOT

HELLO = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}


def client(server):
    return openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0)


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.S)[1]


def test_the_openai_client_reads_its_replies_streams_and_embeddings(server):
    server.default = Say("Let me see.", [Call("weather", {"city": "Oslo"})])
    with client(server) as sdk:
        with sdk.chat.completions.stream(**HELLO, stream_options={"include_usage": True}) as stream:
            replies = [stream.get_final_completion(), sdk.chat.completions.create(**HELLO)]
        vectors = sdk.embeddings.create(model="m", input=["a cat", "A CAT", "dogs"]).data
    for reply in replies:
        message = reply.choices[0].message
        assert (message.content, message.tool_calls[0].function.arguments) == ("Let me see.", '{"city": "Oslo"}')
        assert reply.usage.total_tokens == 15
    assert vectors[0].embedding == vectors[1].embedding != vectors[2].embedding


def test_a_script_that_has_run_out_says_so(server):
    with client(server) as sdk, pytest.raises(openai.BadRequestError, match="no more answers"):
        sdk.chat.completions.create(**HELLO)


def test_an_error_in_a_scripted_function_reaches_the_test():
    with (
        pytest.raises(ZeroDivisionError),
        ScriptedServer(lambda request: 1 / 0) as server,
        client(server) as sdk,
        pytest.raises(openai.BadRequestError),
    ):
        sdk.chat.completions.create(**HELLO)


def test_the_examples_in_the_docs_run(server, local, monkeypatch, tmp_path):
    (tmp_path / "from_the_docs.py").write_text(example("testing.md", "python") + example("models.md", "python"))
    (tmp_path / "triage.yaml").write_text(example("models.md", "yaml"))
    monkeypatch.syspath_prepend(tmp_path)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    import from_the_docs

    from_the_docs.test_a_busy_model_is_asked_again()
    server.add({"topic": "fire", "urgency": 5}, ["a", "b", "c"])
    assert local(rigray.load("triage.yaml")).run("Help") == {"page": "Paged: fire"}
    assert local(rigray.TopologyGraph.chain("tagging", from_the_docs.tags)).run("x") == ["a", "b", "c"]
