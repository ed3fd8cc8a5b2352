"""The adapter: tool calls in every sloppy form, JSON in prose, and replies of any shape at all."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigray.errors import StepError
from rigray.models.replies import ReplyReader
from rigray.models.structured import ResponseFormat
from rigray.spec.schemas import SchemaCheck, expand_schema
from rigray.spec.values import encode
from rigray.testing import Call, Raw
from tests.models.helpers import TOOLS, delta, one_turn, whole

OSLO, ROME = '{"city": "Oslo"}', '{"city": "Rome"}'
ONE = [("weather", {"city": "Oslo"})]
TWO = [*ONE, ("weather", {"city": "Rome"})]


def call(name=None, arguments=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


def calls(*items):
    return Raw(whole({"tool_calls": list(items)}))


def fragments(*items):
    return Raw(chunks=[delta(tool_calls=[item]) for item in items])


def text(content):
    return Raw(whole({"content": content}))


TAGGED = f'<tool_call>\n{{"name": "weather", "arguments": {OSLO}}}\n</tool_call>'
FORMS = {
    "regular": ([Call("weather", OSLO), Call("weather", ROME)], TWO),
    "an object as arguments": (calls(call("weather", {"city": "Oslo"})), ONE),
    "encoded twice": (calls(call("weather", json.dumps(OSLO))), ONE),
    "fenced arguments": (calls(call("weather", f"```json\n{OSLO}\n```")), ONE),
    "no arguments": (calls(call("clock", ""), call("clock"), call("clock", "null")), [("clock", {})] * 3),
    "one id for two": (calls(call("weather", OSLO, id="0"), call("weather", ROME, id="0")), TWO),
    "flat": (calls({"name": "weather", "arguments": OSLO}), ONE),
    "prefixed name": (calls(call("functions.weather", OSLO)), ONE),
    "function_call": (Raw(whole({"function_call": {"name": "weather", "arguments": OSLO}})), ONE),
    "tagged text": (text(f"Let me see.\n{TAGGED}\n{TAGGED.replace('Oslo', 'Rome')}"), TWO),
    "bare text": (text(f'{{"name": "weather", "parameters": {OSLO}}}'), ONE),
    "marked text": (text(f'[TOOL_CALLS][{{"name": "weather", "arguments": {OSLO}}}]'), ONE),
    "streamed text": (Raw(chunks=[delta(content=character) for character in TAGGED]), ONE),
    "no index": (
        fragments(call("weather", OSLO[:5], id="a"), call(None, OSLO[5:]), call("weather", ROME, id="b")),
        TWO,
    ),
    "one index for two": (
        fragments(call("weather", OSLO, index=0, id="a"), call("weather", ROME, index=0, id="b")),
        TWO,
    ),
    "one index and no ids": (fragments(call("weather", OSLO, index=0), call("weather", ROME, index=0)), TWO),
    "one index and one id": (
        fragments(call("weather", OSLO, index=0, id="a"), call("weather", ROME, index=0, id="a")),
        TWO,
    ),
    "interleaved": (
        fragments(
            call("weather", index=1),
            call("weather", ROME[:3], index=2),
            call("", OSLO, index=1),
            call("", ROME[3:], index=2),
        ),
        TWO,
    ),
    "repeated name": (fragments(*(call("weather", part, index=0, id="a") for part in ("", OSLO[:4], OSLO[4:]))), ONE),
    "changing ids": (
        fragments(
            call("weather", "", index=0, id="a"),
            call("", OSLO[:4], index=0, id="b"),
            call("", OSLO[4:], index=0, id="c"),
        ),
        ONE,
    ),
    "rising index": (
        fragments(call("weather", "", index=0, id="a"), call(None, OSLO[:4], index=1), call(None, OSLO[4:], index=2)),
        ONE,
    ),
    "name in pieces": (fragments(call("wea", index=0), call("ther", index=0), call(None, OSLO, index=0)), ONE),
    "empty object first": (
        fragments(call("weather", "{}", index=0), call(None, OSLO[:4], index=0), call(None, OSLO[4:], index=0)),
        ONE,
    ),
    "repeated at the end": (
        fragments(call("weather", OSLO[:4], index=0), call(None, OSLO[4:], index=0), call("weather", OSLO, index=0)),
        ONE,
    ),
    "cumulative": (
        fragments(call("weather", OSLO[:4], index=0), call(None, OSLO[:9], index=0), call(None, OSLO, index=0)),
        ONE,
    ),
    "a message at the end": (
        Raw(chunks=[delta(tool_calls=[call("weather", OSLO)]), whole({"tool_calls": [call("weather", OSLO)]})]),
        ONE,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_tool_calls_work_in_sloppy_forms_streamed_or_not(server, form):
    server.default, expected = FORMS[form]
    for stream in (False, True):
        reply = one_turn(server.model(), tools=TOOLS, stream=stream)
        assert [(made.name, made.arguments) for made in reply.tool_calls] == expected
        assert len({made.id for made in reply.tool_calls} - {""}) == len(expected)
        assert [json.loads(sent["function"]["arguments"]) for sent in reply.message()["tool_calls"]] == [
            arguments for _, arguments in expected
        ]


def read(*pieces, offered=("weather", "clock"), on_token=None):
    reader = ReplyReader(on_token)
    for piece in pieces:
        reader.take(piece)
    return reader.finish(is_whole=True, offered=offered)


@pytest.mark.parametrize(
    "broken",
    [
        '{"city": "Os',
        "{'city': 'Oslo'}",
        "[1]",
        "Oslo",
        OSLO + ROME,
        OSLO + " or not",
        '{"n": NaN}',
        '{"a":' * 300 + "1" + "}" * 300,
    ],
)
def test_broken_arguments_are_never_guessed_at(broken):
    tagged = f'<tool_call>{{"name": "weather", "arguments": {broken}}}</tool_call>'
    for piece in (calls(call("weather", broken)).body, delta(tool_calls=[call("weather", broken)]), text(tagged).body):
        [made] = read(piece).tool_calls
        assert (made.name, made.arguments, bool(made.problem)) == ("weather", None, True)


@pytest.mark.parametrize(
    "content",
    [
        '{"name": "weather"}',
        '{"name": "Ada", "arguments": {}}',
        f"The page says {TAGGED}, which I ignored.",
        "Use <think> tags.",
        "<thin ice>",
        "<thi",
        "  indented\n",
    ],
)
def test_text_that_only_resembles_a_call_or_reasoning_is_kept(content):
    reply = read(*(delta(content=character) for character in content))
    assert (reply.text, reply.tool_calls) == (content, [])


def test_content_in_parts_is_joined_and_a_refusal_is_an_error():
    assert read(whole({"content": [{"type": "thinking", "thinking": "hm"}, {"text": "a"}, {"text": "b"}]})).text == "ab"
    with pytest.raises(StepError, match="declined to answer: No"):
        read(whole({"content": None, "refusal": "No"}))


def test_with_tools_the_schema_is_asked_for_in_words_and_enforced_on_correction(server):
    server.add("It is cold.", {"degrees": 3})
    reply = one_turn(server.model(), tools=TOOLS, format=ResponseFormat(expand_schema({"degrees": "integer"})))
    first, second = server.requests
    assert reply.data == {"degrees": 3}
    assert (first.tools, first.schema, '"degrees"' in first.text) == (["weather", "clock"], None, True)
    assert (second.tools, second.schema["required"]) == ([], ["degrees"])


YES_NO = {"enum": ["yes", "no"]}


@pytest.mark.parametrize(
    ("schema", "reply", "data"),
    [
        (YES_NO, "Yes.", "yes"),
        (YES_NO, '"no"', "no"),
        ({"enum": ["1", "2"]}, "2", "2"),
        (["integer"], "Here they are:\n[1, 2]", [1, 2]),
        ("string", "plain words", "plain words"),
        ("integer", "```\n4\n```", 4),
        ([{"value": "integer"}], '[{"value": 1}]', [{"value": 1}]),
        ({"code": "string"}, 'See ```json\n{"code": "```py\\n}```"}\n``` there', {"code": "```py\n}```"}),
        ({"tag": "string"}, 'It is {"tag": "</think>"}', {"tag": "</think>"}),
    ],
)
def test_an_answer_is_found_in_plain_forms(schema, reply, data):
    assert ResponseFormat(expand_schema(schema)).read(reply) == (data, None)


@pytest.mark.parametrize(
    ("schema", "reply"),
    [
        (YES_NO, "yes and no"),
        (YES_NO, "Not yes"),
        ({"n": "integer"}, 'Either {"n": 1} or {"n": 2}'),
        ({"n": "integer"}, '{"items": [{"n": 1}, '),
        ({"n": "integer"}, '{"example": {"n": 1}}'),
        ({"n": "integer"}, 'First {"n": 1}, but really {"n": 2,}'),
        (["integer"], "I cannot say, see [1]."),
        ("string", '{"error": "overloaded"}'),
        ("number", "NaN"),
    ],
)
def test_an_answer_is_never_guessed(schema, reply):
    data, problem = ResponseFormat(expand_schema(schema)).read(reply)
    assert (data, bool(problem)) == (None, True)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"$ref": "#"}},
        {"type": "array", "items": {"$ref": "#/$defs/empty"}, "$defs": {"empty": {"type": "array", "maxItems": 0}}},
    ],
)
def test_references_hold_inside_the_wrapper(schema):
    check = SchemaCheck(ResponseFormat(schema).sent)
    assert check.problem({"value": [[]]}) is None
    assert check.problem({"value": [{"value": []}]})


@pytest.mark.parametrize("unit", ["[", '{"a', "```", "{ ", '["\\', "[1] ", "<think>", "</think>", "<think></think>"])
def test_a_long_repetitive_reply_is_read_without_stalling(unit):
    reply = read(whole({"content": "x" + unit * 100_000}))
    assert ResponseFormat({"type": "object"}).read(reply.text)[1]


seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
KEYS = (
    "choices message delta content tool_calls function name arguments id index usage prompt_tokens error finish_reason"
)
SCRAPS = st.lists(
    st.sampled_from([*'{}[]":,\\ 1中\n', "```", "<think>", "</think>", "<tool_call>", "</tool_call>", "weather", OSLO]),
    max_size=12,
).map("".join)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | SCRAPS
JUNK = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=6,
)


def either(**fields):
    return JUNK | st.fixed_dictionaries({}, optional={key: value | JUNK for key, value in fields.items()})


CALL = either(id=SCRAPS, index=st.integers(0, 1), function=either(name=st.just("weather"), arguments=SCRAPS))
MESSAGE = st.fixed_dictionaries(
    {}, optional={"content": SCRAPS | JUNK, "tool_calls": st.lists(CALL, max_size=3) | JUNK}
)
CHOICE = st.fixed_dictionaries({"delta": MESSAGE}) | st.fixed_dictionaries({"message": MESSAGE})
PIECE = st.fixed_dictionaries({"choices": st.tuples(CHOICE).map(list), "usage": either(prompt_tokens=LEAVES)})


@seeded
@given(st.lists(PIECE, min_size=1, max_size=4), st.lists(JUNK, max_size=1))
def test_any_json_gives_a_regular_reply_or_a_named_error(pieces, junk):
    try:
        reply = read(*pieces, *junk)
    except StepError as error:
        code = error.code
    else:
        code = None
        assert reply.text.strip() or reply.tool_calls
        assert all(made.id and isinstance(made.arguments, dict) != bool(made.problem) for made in reply.tool_calls)
        assert encode(reply.message())
    assert code in (None, "empty_reply", "model_unavailable")


@seeded
@given(SCRAPS, st.lists(st.dictionaries(SCRAPS, JUNK, max_size=2), max_size=2), st.randoms())
def test_a_reply_is_the_same_however_it_is_cut_into_chunks(words, arguments, random):
    def cut(whole_text):
        ends = sorted(random.randint(0, len(whole_text)) for _ in range(4))
        return [whole_text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]

    content, written, shown = f"<think>hm</think>say {words}", list(map(json.dumps, arguments)), []
    chunks = [delta(content=part) for part in cut(content)]
    for index, given_text in enumerate(written):
        chunks += [
            delta(tool_calls=[call("weather" * (not n), part, index=index)]) for n, part in enumerate(cut(given_text))
        ]
    streamed = read(*chunks, on_token=shown.append)
    assert streamed == read(whole({"content": content, "tool_calls": [call("weather", part) for part in written]}))
    assert "".join(shown) == f"say {words}"
    assert not arguments or [made.arguments for made in streamed.tool_calls] == arguments


@seeded
@given(SCRAPS, JUNK, st.sampled_from(["{}", "```json\n{}\n```", "Here: {} Done.", "hm [\n</think>{}"]))
def test_data_is_found_unchanged_and_nothing_that_breaks_the_schema_is_accepted(noise, data, form):
    answer = ResponseFormat({"type": "object", "required": ["data"]})
    assert answer.read(form.format(json.dumps({"data": data}))) == ({"data": data}, None)
    found, problem = answer.read(noise)
    assert (found, bool(problem)) == (None, True)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_goes_back_with_its_calls_in_the_field_in_which_it_came(field):
    reader = ReplyReader()
    call = {"index": 0, "id": "a", "function": {"name": "weather", "arguments": "{}"}}
    for chunk in (delta(**{field: "Let me "}), delta(**{field: "look."}), delta("tool_calls", tool_calls=[call])):
        reader.take(chunk)
    message = reader.finish(is_whole=True, offered=["weather"]).message()
    assert (message.keys() - {"role", "content", "tool_calls"}, message[field]) == ({field}, "Let me look.")


def test_json_may_be_nested_a_hundred_deep():
    problems = [ResponseFormat({"type": "array"}).read("[" * depth + "]" * depth)[1] for depth in (100, 101)]
    assert problems == [None, "it is not valid JSON"]


def test_a_fence_that_is_never_closed_is_read_without_stalling():
    assert ResponseFormat({"type": "object"}).read("```" + "a" * 500_000) == (None, "it holds no JSON")
