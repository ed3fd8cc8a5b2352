"""What the tests of models share."""

import asyncio

import pytest

import rigray
from rigray.models.dialect import Chat
from rigray.models.model import Meter
from rigray.models.roster import Models
from rigray.spec.models import ModelSpec

TOOLS = [
    {
        "name": name,
        "description": about,
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    }
    for name, about in [("weather", "Get the weather in a city."), ("clock", "Get the time in a city.")]
]


def failure_of(app, value="hi", **options):
    with pytest.raises(rigray.RunFailed) as caught:
        app.run(value, **options)
    return caught.value


def model_calls(run):
    return [call for step in run.steps() for call in step.calls if call.kind == "model"]


def followed(deploy, graph, node, tally):
    """Start a run whose node begins only once its stream is being read. Return it, and that node's updates."""

    async def hold(value, ctx):
        ctx.stream("held")
        await tally.gate()
        return value

    run = deploy(graph.add_node("hold", hold).add_edge("hold", node)).submit("hi")
    updates = run.stream()
    next(update for update in updates if update.text == "held")
    tally.open()
    return run, [update for update in updates if update.node == node]


def with_model(settings, use):
    """Call an async function with a `Models` that has one model, named "m"."""

    async def main():
        models = Models({"m": ModelSpec(**settings).model_dump()})
        try:
            return await use(models)
        finally:
            await models.close()

    return asyncio.run(main())


def one_turn(settings, prompt="hi", meter=None, **options):
    chat = Chat([{"role": "user", "content": prompt}], **options)
    return with_model(settings, lambda models: models.chat("m", chat, meter or Meter()))


def whole(message, finish_reason="stop", **more):
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}], **more}


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}
