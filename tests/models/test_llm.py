"""The llm node and ctx.llm: prompts, schemas, streams, images, history and the journal."""

import base64
import datetime
import sys
import threading
from pathlib import Path

import pydantic
import pytest

import rigray
from rigray.models.tokens import count_messages
from rigray.testing import Call, Endless, Fault, Raw, Say
from tests.models.helpers import delta, failure_of, followed, model_calls
from tests.support import wait_until

PERSON = {"name": "string", "age": "integer"}
ADA = {"name": "Ada", "age": 36}


def test_the_request_holds_what_the_node_says_and_nothing_else(server, llm):
    server.add("Bonjour")
    app = llm(
        system="You translate into {{ input.to }}.",
        prompt="{{ input.text }}",
        temperature=0,
        max_tokens=9,
        params={"seed": 1},
        settings={"params": {"top_p": 0.5, "seed": 2}},
    )
    assert app.run({"to": "French", "text": "Hello {{ 7 * 7 }}"}) == "Bonjour"
    assert server.requests[0].body == {
        "model": "scripted",
        "messages": [
            {"role": "system", "content": "You translate into French."},
            {"role": "user", "content": "Hello {{ 7 * 7 }}"},
        ],
        "temperature": 0,
        "max_tokens": 9,
        "seed": 1,
        "top_p": 0.5,
    }


@pytest.mark.parametrize("stream", [False, True])
def test_right_json_in_a_fence_prose_or_reasoning_needs_no_other_call(server, llm, stream):
    right = '{"name": "Ada", "age": 36}'
    forms = [
        f"```json\n{right}\n```",
        f"Sure [1], here it is: {right}. Anything {{else}}?",
        f'<think>Perhaps {{"name": "Bob", "age": 1}}?</think>\n{right}',
        f'Perhaps {{"name": "Bob", "age": 1}}?</think>```\n{right}```',
    ]
    server.add(*forms)
    app = llm(response_schema=PERSON, stream=stream)
    assert [app.run("who?") for _ in forms] == [ADA] * 4
    assert len(server.requests) == 4


def test_a_reply_that_breaks_the_schema_is_asked_for_again_with_the_reason(server, llm):
    server.add({"name": "Ada", "age": "old"}, ADA)
    run = llm(response_schema=PERSON).submit("who?")
    assert run.result() == ADA
    assert [message["role"] for message in server.requests[1].messages] == ["system", "user", "assistant", "user"]
    assert 'reply.age: "old" is not of type "integer"' in server.requests[1].prompt
    [call] = model_calls(run)
    assert (call.usage.tokens, call.usage.input_tokens, call.usage.output_tokens) == (30, 20, 10)


def test_after_three_corrections_the_step_fails_naming_the_field(server, llm):
    server.default = {"name": "Ada"}
    error = failure_of(llm(response_schema=PERSON))
    assert (error.code, error.node, len(server.requests)) == ("bad_reply", "ask", 4)
    assert '"age" is a required property' in str(error)


@pytest.mark.parametrize(
    ("schema", "value"),
    [(["integer"], [1, 2]), ({"enum": ["yes", "no"]}, "no"), ("boolean", False), ("string | null", None)],
)
def test_a_schema_that_is_no_object_is_sent_wrapped_and_the_output_is_bare(server, llm, schema, value):
    server.add({"value": value})
    assert llm(response_schema=schema).run("?") == value
    assert (server.requests[0].schema["type"], server.requests[0].schema["required"]) == ("object", ["value"])


def test_a_reply_cut_off_by_the_token_limit_says_so_and_is_not_repeated(server, llm):
    server.default = Say(str([{"name": f"Ada {n**3}", "age": n} for n in range(300)]), finish_reason="length")
    error = failure_of(llm(response_schema=PERSON, retries=3))
    assert (error.code, len(server.requests)) == ("reply_truncated", 1)
    assert "token limit" in str(error)


def test_a_model_stuck_in_a_loop_is_asked_again_only_if_the_node_has_retries(server, llm):
    stuck = Say('{"name": "' + "Ada and " * 500, finish_reason="length")
    server.add(stuck, stuck, ADA)
    app = llm(response_schema=PERSON)
    assert ("repeated itself" in str(failure_of(app)), len(server.requests)) == (True, 1)
    app.swap("ask", patch={"retries": 1})
    assert app.run("who?") == ADA


def test_a_server_that_refuses_json_schema_gets_a_plainer_mode_which_is_remembered(server, llm):
    server.default = lambda request: (
        Fault(400, "This response_format type is unavailable now") if "response_format" in request.body else ADA
    )
    app = llm(response_schema=PERSON, system="Be brief.")
    assert [app.run("a"), app.run("b")] == [ADA, ADA]
    assert [request.body.get("response_format", {}).get("type") for request in server.requests] == [
        "json_schema",
        "json_object",
        None,
        None,
    ]
    system = server.requests[3].messages[0]["content"]
    assert system.startswith("Be brief.")
    assert '"age"' in system


@pytest.mark.parametrize(
    "refusal",
    [
        Fault(400, "temperature must be at most 2"),
        Raw(
            {"detail": [{"loc": ["body", "temperature"], "msg": "at most 2", "input": {"response_format": {}}}]},
            status=422,
        ),
    ],
)
def test_other_refusals_cause_no_plainer_mode_fallback_or_retry(server, llm, refusal):
    server.default = refusal
    models = {"default": server.model(fallback="spare"), "spare": server.model("spare")}
    error = failure_of(llm(response_schema=PERSON, retries=2, graph={"models": models}))
    assert (error.code, len(server.requests)) == ("request_refused", 1)
    assert "at most 2" in str(error)


def test_other_fields_that_a_server_refuses_by_name_are_adapted_once(server, llm):
    def picky(request):
        if "stream_options" in request.body:
            return Fault(400, "Unrecognized request argument supplied: stream_options")
        if "max_tokens" in request.body:
            return Fault(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
        return "fine"

    server.default = picky
    app = llm(stream=True, max_tokens=5)
    assert [app.run("a"), app.run("b"), len(server.requests)] == ["fine", "fine", 4]
    assert server.requests[3].body["max_completion_tokens"] == 5


def test_tokens_reach_the_stream_and_a_reset_precedes_every_kind_of_retry(server, local, tally):
    server.add(Raw(chunks=[delta(content="[7, ")], done=False), "no list", "<think>hm</think> [1, 2]")
    graph = rigray.TopologyGraph("t", models={"default": server.model()})
    graph.add_node("ask", type="llm", stream=True, response_schema=["integer"], retry_delay=0)
    run, updates = followed(local, graph, "ask", tally)
    shown = ""
    for update in updates:
        shown += {"token": update.text, "reset": "|"}.get(update.kind, "")
    assert run.result() == [1, 2]
    assert shown.replace("||", "|") == "[7, |no list|[1, 2]"


def test_cancelling_during_an_endless_stream_closes_the_connection(server, deploy):
    server.add(Endless(), "still here")
    graph = rigray.TopologyGraph("t", models={"default": server.model()})
    app = deploy(graph.add_node("ask", type="llm", stream=True, pool=1))
    run = app.submit("go on")
    next(update for update in run.stream() if update.kind == "token")
    assert not server.requests[0].ended.is_set()
    assert run.cancel()
    assert server.requests[0].ended.wait(10)
    assert app.run("again") == "still here"


def test_a_server_that_drips_bytes_hits_the_timeout(server, llm):
    server.add(Endless())
    assert failure_of(llm(timeout=2)).code == "timeout"
    assert server.requests[0].ended.wait(10)


def test_images_go_with_the_prompt_and_text_is_never_read_as_a_path(server, llm, tmp_path):
    server.default = "a cat"
    (tmp_path / "cat.png").write_bytes(b"private")
    urls = [f"{server.url}/cat.png", "data:image/png;base64,AAAA"]
    app = llm(prompt="What is it?", images="{{ input }}")
    assert app.run(urls) == app.run(None) == "a cat"
    assert server.requests[0].messages[0]["content"] == [
        {"type": "text", "text": "What is it?"},
        *({"type": "image_url", "image_url": {"url": url}} for url in urls),
    ]
    assert server.requests[1].messages[0]["content"] == "What is it?"
    assert (failure_of(app, str(tmp_path / "cat.png")).code, len(server.requests)) == ("bad_input", 2)


def test_history_keeps_the_system_prompt_and_the_latest_turns_within_its_budget(server, llm):
    server.default = lambda request: f"about {request.prompt}"
    app = llm(system="Be kind.", history={"max_tokens": 45})
    for number in range(6):
        app.run(f"第{number}问", session="s")
    app.run("alone", session="another")
    sent = server.requests[5].messages
    assert [message["content"] for message in sent] == [
        "Be kind.",
        "第3问",
        "about 第3问",
        "第4问",
        "about 第4问",
        "第5问",
    ]
    assert count_messages(sent[1:-1]) <= 45
    assert server.requests[6].text == "Be kind.\nalone"


def test_history_in_a_template_is_cut_too_and_not_sent_twice(server, llm):
    server.default = "ok"
    app = llm(prompt="{% for turn in history %}{{ turn.input }},{% endfor %}{{ value }}", history={"max_tokens": 20})
    for word in "abcd":
        app.run(word, session="s")
    assert server.requests[3].text == "b,c,d"


def test_a_last_turn_that_is_over_the_budget_is_shortened_not_lost(server, llm):
    server.default = "ok"
    app = llm(history={"max_tokens": 100})
    app.run("My name is Ada. " + "And so on. " * 500, session="s")
    app.run("Who am I?", session="s")
    assert server.requests[1].text.startswith("My name is Ada.")
    assert count_messages(server.requests[1].messages[:-1]) <= 100


class Person(pydantic.BaseModel):
    name: str
    age: int


def test_ctx_llm_takes_a_type_messages_history_and_image_files(server, llm, tmp_path):
    (tmp_path / "ada.png").write_bytes(b"PNG")

    def look(path: str, ctx: rigray.Context) -> Person:
        messages = [{"role": "assistant", "content": "Show me."}, {"role": "user", "content": "Who?"}]
        history = [{"input": "Hi", "output": "Hello"}]
        return ctx.llm(messages, system="Look.", history=history, images=Path(path), response_schema=Person)

    server.add(ADA)
    assert llm(look).run(str(tmp_path / "ada.png")) == ADA
    assert server.requests[0].text == server.requests[0].messages[0]["content"] + "\nHi\nHello\nShow me.\nWho?"
    assert server.requests[0].text.startswith("Look.")
    assert (
        server.requests[0].messages[-1]["content"][1]["image_url"]["url"]
        == f"data:image/png;base64,{base64.b64encode(b'PNG').decode()}"
    )


class Adult(Person):
    @pydantic.field_validator("age")
    @classmethod
    def grown_up(cls, age):
        assert age >= 18
        return age


def test_ctx_llm_gives_the_type_that_it_was_asked_for(server, llm):
    async def names(value, ctx):
        return [person.name for person in await ctx.llm("Who?", response_schema=list[Adult])]

    server.add({"value": [ADA]}, {"value": [{"name": "Tim", "age": 3}]})
    app = llm(names)
    assert app.run("x") == [ADA["name"]]
    error = failure_of(app)
    assert (error.code, "answer.0.age" in str(error)) == ("bad_reply", True)


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"prompt": "Sum up {input.text}"}, "Write {{ input.text }}"), ({"tools": ["search"]}, "Write type: agent")],
)
def test_a_common_mistake_is_explained_at_load(llm, keys, words):
    with pytest.raises(rigray.InvalidTopology, match=words):
        llm(**keys)


def test_a_request_that_outlasts_the_models_timeout_is_charged(server, llm):
    server.default = Say(gate=threading.Event())
    app = llm(settings={"timeout": "50ms"}, graph={"budget": {"tokens": 100}})
    assert failure_of(app, "word " * 100).code == "budget_exceeded"
    assert len(server.requests) <= 1


def test_a_date_that_is_none_is_asked_for_again_and_a_time_needs_no_zone(server, llm):
    good = {"day": "2027-01-05", "at": "2027-01-05T09:30:00", "by": [ADA]}
    server.add(good | {"day": "next Tuesday"}, good | {"at": "soon"}, good)
    assert llm(response_schema={"day": datetime.date, "at": datetime.datetime, "by": [Person]}).run("When?") == good
    assert ["reply.day" in server.requests[1].prompt, "reply.at" in server.requests[2].prompt] == [True, True]


def test_a_request_that_the_nodes_timeout_cuts_short_is_charged(server, llm):
    server.default = Endless()
    app = llm(timeout=0.1, retries=50, graph={"budget": {"tokens": 100}})
    assert failure_of(app, "word " * 100).code == "budget_exceeded"
    assert len(server.requests) <= 1


def test_a_cancelled_run_shows_what_its_request_has_cost(server, llm):
    server.add(Endless())
    run = llm(graph={"budget": {"tokens": 100}}).submit("word " * 100)
    wait_until(lambda: server.requests)
    run.cancel()
    [call] = wait_until(lambda: run.status == "cancelled" and model_calls(run))
    assert call.usage.tokens > 100


def test_ctx_llm_explains_a_wrong_option(server, llm):
    async def ask(options, ctx):
        return await ctx.llm("hi", **options)

    app = llm(ask)
    for options, words in [
        ({"temprature": 1}, 'Did you mean "temperature"'),
        ({"max_tokens": 0}, "max_tokens: Input should be"),
        ({"response_schema": "strng"}, 'Did you mean "string"'),
        ({"model": "other"}, 'no model "other"'),
        ({"history": True}, "history is a list"),
    ]:
        assert words in str(failure_of(app, options))
    assert not server.requests


def test_a_step_that_runs_again_gets_the_recorded_reply(server, llm):
    async def twice(value, ctx):
        return [await ctx.llm("same"), await ctx.llm("same")]

    server.add("first", Fault(503), "second")
    assert llm(twice).run("x") == ["first", "second"]
    assert len(server.requests) == 3


def test_an_actor_that_uses_no_model_imports_no_openai(server, on_ray):
    async def before(value, ctx):
        return "openai" in sys.modules

    async def after(value, ctx):
        await ctx.llm("hi")
        return [value, "openai" in sys.modules]

    server.add("hello")
    graph = rigray.TopologyGraph("t", models={"default": server.model()})
    graph.add_node("before", before).add_node("after", after).add_edge("before", "after")
    assert on_ray(graph).run("x") == [False, True]


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_past_its_limits_is_refused_and_not_asked_for_again(server, llm, monkeypatch, stream):
    monkeypatch.setattr("rigray.models.endpoint.MAX_VALUE_BYTES", 2**20)
    server.add(Say(calls=[Call("f")] * 1001), ("x" * 10_000 + " ") * 110)
    app = llm(stream=stream, retries=2)
    assert ["1000 tool calls" in str(failure_of(app)), failure_of(app).code] == [True, "reply_too_large"]
    assert len(server.requests) == 2
