"""rigray.testing as other clients see it."""

import openai
import pytest

from rigray.testing import Call, Say, ScriptedServer

HELLO = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}


def client(server):
    return openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0)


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
