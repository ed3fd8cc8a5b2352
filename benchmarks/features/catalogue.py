"""The features: for each, a small topology, its inputs, and the outputs that it must give.

All have three steps a run, but for `model` and `streaming` (one request), and `agent` (two, and a tool call).
"""

import functools
import random
import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks import work
from benchmarks.features import steps
from benchmarks.llm_server import CHUNKS

IN_FLIGHT = 64
EVERY_INTERFACE = ("async", "threads", "imap", "cli", "http", "redis")
Keys = dict[str, Any]


def _call(function: Callable[..., Any]) -> str:
    return f"{function.__module__}:{function.__name__}"


def _line(node: Keys, edge: Keys | None = None) -> Keys:
    return {
        "nodes": [{"id": name, **node} for name in "abc"],
        "edges": [{"from": source, "to": target, **(edge or {})} for source, target in ("ab", "bc")],
    }


def _model(**keys: Any) -> Keys:
    return {
        "models": {"default": {"model": "instant", "base_url": "${BENCHMARK_MODEL_URL}"}},
        "nodes": [{"id": "ask", "type": "llm", "prompt": "Add one to {{ value }}", **keys}],
    }


@functools.cache
def _prose(size: int) -> str:
    """Text that is no easier to escape or to compress than people's is."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(3000)]
    return " ".join(chance.choices([*words, *["café", '"so"', "end.\n"] * 30], k=size // 6))[:size]


def _order(number: int, lines: int) -> Keys:
    return {"number": number, "lines": [{"product": f"product {n}", "price": n + 0.5} for n in range(lines)]}


_ADDING = _line({"call": _call(work.add_one)})
_PASSING = _line({"call": _call(steps.pass_on)})
_HUB = {
    "nodes": [
        {"id": "hub", "call": _call(steps.hub)},
        *({"id": name, "call": _call(work.add_one)} for name in ("left", "right")),
    ],
    "edges": [{"from": "hub", "calls": ["left", "right"]}],
}
_AGENT = _model(type="agent", tools=["successor"]) | {"tools": {"successor": {"call": _call(steps.successor)}}}


@dataclass(frozen=True)
class Feature:
    name: str
    topology: Keys
    runs: int = 3000
    given: Callable[[int], Any] = int
    expected: Callable[[Any], Any] = lambda x: x + 3
    """From the input."""
    interfaces: tuple[str, ...] = ("async",)
    in_flight: int = IN_FLIGHT


def _same(value: Any) -> Any:
    return value


def _next(x: int) -> str:
    return str(x + 1)


FEATURES = {
    feature.name: feature
    for feature in [
        Feature("baseline", _ADDING, interfaces=EVERY_INTERFACE),
        Feature("sync", _line({"call": _call(steps.add_one_in_a_thread)})),
        Feature(
            "pydantic",
            _line({"call": _call(steps.renumber)}),
            given=lambda n: _order(n, 5),
            expected=lambda order: order | {"number": order["number"] + 3},
        ),
        Feature("100kb", _PASSING, 150, lambda n: f"{n} {_prose(100_000)}", _same, EVERY_INTERFACE),
        Feature("100kb-records", _PASSING, 80, lambda n: _order(n, 2500), _same),
        Feature("10mb", _PASSING, 2, lambda n: f"{n} {_prose(10_000_000)}", _same, in_flight=2),
        Feature("conditions", _line({"call": _call(work.add_one)}, {"condition": "output > 0 and input >= 0"})),
        Feature(
            "templates",
            _line({"type": "template", "template": "{{ value }}, {{ input | upper }}"}),
            given=lambda n: f"row {n}",
            expected=lambda text: text + f", {text.upper()}" * 3,
        ),
        Feature("hub", _HUB),
        Feature("model", _model(), 600, expected=_next),
        Feature(
            "streaming",
            _model(stream=True),
            300,
            expected=lambda x: _next(x).zfill(CHUNKS),
            interfaces=("async", "stream"),
        ),
        Feature("agent", _AGENT, 300, expected=_next, interfaces=EVERY_INTERFACE),
        Feature("default-pools", _ADDING | {"execution": {}}),
        Feature("postgres", _ADDING),
        Feature("tracing", _ADDING, 1500),
    ]
}
