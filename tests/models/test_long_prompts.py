"""context_strategy: every request fits its budget and has the instructions, in any script."""

import re

import pytest

from rigray.models.tokens import count_messages, count_tokens, split_text
from rigray.testing import Fault
from tests.models.helpers import failure_of

ENGLISH = " ".join(f"Fact #{n} is a dull one, told at some length." for n in range(120))
CHINESE = "".join(f"第#{n}条事实很长而且没有任何空格或者句号" for n in range(120))
PROMPT = "Question: {{ input.question }}\n{{ input.text }}\nAnswer briefly."


def facts(request):
    """Answer with the numbers of the facts that the request holds, or that its earlier answers name."""
    numbers = [int(n) for n in re.findall(r"#(\d+)", request.prompt)]
    return f"#{min(numbers)} #{max(numbers)}" if numbers else "none"


def assert_framed(server, budget, before="Question: which?\n", after="\nAnswer briefly."):
    for request in server.requests:
        assert count_messages(request.messages) <= budget
        assert request.prompt.startswith(before)
        assert request.prompt.endswith(after)


@pytest.mark.parametrize("text", [ENGLISH, CHINESE], ids=["English", "Chinese"])
@pytest.mark.parametrize("strategy", ["map_reduce", "refine"])
def test_all_of_a_long_text_is_read_in_parts_that_fit(server, llm, strategy, text):
    server.default = facts
    app = llm(system="Be exact.", prompt=PROMPT, context_strategy=strategy, context_tokens=200)
    assert app.run({"question": "which?", "text": text}) == "#0 #119"
    assert_framed(server, 200)
    parts = [request.prompt.split("\n")[-2] for request in server.requests if "read in parts" not in request.prompt]
    assert "".join(sorted(parts, key=text.index)) == text


def test_answers_that_are_too_long_together_are_combined_in_rounds(server, llm):
    server.default = lambda request: {"range": facts(request)} if request.schema else facts(request) + " and more" * 10
    app = llm(prompt=PROMPT, context_strategy="map_reduce", context_tokens=200, response_schema={"range": "string"})
    assert app.run({"question": "which?", "text": ENGLISH}) == {"range": "#0 #119"}
    assert_framed(server, 200)
    assert sum("read in parts" in request.prompt for request in server.requests) > 2


def test_truncate_cuts_the_long_value_to_the_context_window_and_keeps_the_instructions(server, llm):
    server.default = "ok"
    app = llm(prompt=PROMPT, context_strategy="truncate", max_tokens=100, settings={"context_window": 400})
    app.run({"question": "which?", "text": CHINESE}), app.run({"question": "which?", "text": "short"})
    assert_framed(server, 300)
    assert "第#0条" in server.requests[0].prompt
    assert server.requests[1].prompt == "Question: which?\nshort\nAnswer briefly."


def test_a_prompt_built_in_code_keeps_its_first_and_last_lines(server, llm):
    async def ask(text, ctx):
        prompt = f"Question: which?\n{text}\nAnswer briefly."
        return await ctx.llm(prompt, context_strategy="map_reduce", context_tokens=300)

    server.default = facts
    assert llm(ask).run(ENGLISH) == "#0 #119"
    assert_framed(server, 300)


def test_a_server_that_counts_more_tokens_gets_smaller_parts(server, llm):
    too_long = Fault(400, "This model's maximum context length is 500 tokens")
    server.default = lambda request: too_long if len(request.prompt) > 1500 else facts(request)
    assert llm(context_strategy="map_reduce").run(ENGLISH) == "#0 #119"


def test_without_a_strategy_nothing_is_cut_and_the_error_offers_one(server, llm):
    server.default = Fault(400, "the request exceeds the available context size")
    error = failure_of(llm(settings={"context_window": 300}), ENGLISH)
    assert (error.code, [request.prompt for request in server.requests]) == ("context_overflow", [ENGLISH])
    assert "context_strategy" in str(error)


@pytest.mark.parametrize("strategy", ["map_reduce", "refine"])
def test_answers_that_do_not_shrink_end_in_an_error(server, llm, strategy):
    server.default = lambda request: request.prompt
    assert failure_of(llm(context_strategy=strategy, context_tokens=300), ENGLISH).code == "prompt_too_long"
    assert len(server.requests) < 12


def test_a_prompt_that_needs_too_many_requests_is_refused_before_the_first(server, llm):
    assert "1000 requests" in str(failure_of(llm(context_strategy="refine", context_tokens=100), ENGLISH * 100))
    assert not server.requests


def test_a_retry_repeats_no_part_that_was_answered(server, llm):
    server.add(facts, facts, Fault(503))
    server.default = facts
    assert llm(context_strategy="refine", context_tokens=300).run(ENGLISH) == "#0 #119"
    assert len({request.prompt for request in server.requests}) == len(server.requests) - 1


@pytest.mark.parametrize("text", [ENGLISH, CHINESE, "😀é" * 300, "a\r\n\r\nb" * 99, ""], ids=range(5))
def test_parts_fit_and_lose_nothing(text):
    for budget in (2, 7, 100):
        parts = list(split_text(text, budget))
        assert "".join(parts) == text
        assert all(0 < count_tokens(part) <= budget for part in parts)
