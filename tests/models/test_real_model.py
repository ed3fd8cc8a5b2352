"""Against a real small model. Its answers are often wrong, so only their shape is asserted."""

import json
from pathlib import Path

import pytest

import rigray
from rigray.cli.main import main
from rigray.models.model import Meter
from tests.models.helpers import TOOLS, failure_of, model_calls, one_turn
from tests.models.real import chat_model, embedding_model
from tests.models.test_requirement_splitter import FILE
from tests.models.test_router import DESKS, routing


@pytest.fixture
def smol():
    return chat_model()


def asking(settings, **keys):
    return rigray.TopologyGraph("t", models={"default": settings}).add_node("ask", type="llm", **keys)


def test_structured_output(smol, local):
    schema = {"city": {"type": "string", "maxLength": 30}, "is_capital": "boolean"}
    run = local(asking(smol, response_schema=schema)).submit("Name a city in France.")
    assert {key: type(value) for key, value in run.result().items()} == {"city": str, "is_capital": bool}
    assert model_calls(run)[0].usage.output_tokens > 0


def test_streaming(smol):
    tokens = []
    meter = Meter(show=tokens.append)
    reply = one_turn(smol, "Count: 1, 2, 3,", meter, stream=True, parameters={"stop": ["."]})
    assert (len(tokens) > 1, "".join(tokens)) == (True, reply.text)
    assert len(tokens) <= meter.usage.output_tokens < 2 * len(tokens) + 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call(smol, stream):
    reply = one_turn(
        smol, "What is the weather in Oslo?", tools=TOOLS[:1], parameters={"tool_choice": "required"}, stream=stream
    )
    assert (reply.tool_calls[0].name, type(reply.tool_calls[0].arguments["city"])) == ("weather", str)


def test_its_limits_are_named(smol, local):
    app = local(asking(smol, max_tokens=2))
    assert failure_of(app, "Tell me a long story.").code == "reply_truncated"
    assert failure_of(app, "word " * 20_000).code == "context_overflow"


def test_embeddings_route_by_meaning(local):
    examples = {"billing": ["I want a refund for my invoice"], "tech": ["The app crashes when I log in"]}
    models = {"vectors": embedding_model()}
    app = local(routing(models, routes=DESKS, default="c", examples=examples, embedding="vectors"))
    assert app.map(["Give me my money back", "Your software freezes at sign-in", "Giraffes are tall"]) == list("abc")


def test_the_requirement_splitter_runs(smol, capsys):
    Path("t.yaml").write_text(f"{FILE.read_text('utf-8')}\nmodels: {json.dumps({'default': smol})}\n", "utf-8")
    given = {"requirement": "Show the date. Acceptance criteria: the date is shown."}
    assert main(["run", "t.yaml", "--host", "local", "--input", json.dumps(given)]) == 0
    assert json.loads(capsys.readouterr().out).startswith("## ")
