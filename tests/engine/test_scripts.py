"""The types, annotations and caches of a script reach its actors, and leave its version the same each time."""

import sys
import types

import pytest

from rigray import TopologyGraph
from rigray.spec.bundles import load_bundle
from rigray.topology.pickles import from_pickle

SCRIPT = """
import dataclasses, enum, functools, typing, pydantic, rigray
if typing.TYPE_CHECKING:
    from rigray import Context
    from pandas import DataFrame

class Colour(enum.Enum):
    RED = "red"

@dataclasses.dataclass
class Paint:
    colour: Colour
    under: Paint | None = None
    coats: typing.ClassVar[int] = 2

class Pair(typing.NamedTuple):
    colour: Colour

class Row(typing.TypedDict):
    colour: Colour
    note: typing.NotRequired[str]

class Order[T](pydantic.BaseModel):
    paint: Paint
    count: T

class Helper:
    table: DataFrame

    @functools.cached_property
    def ten(self) -> DataFrame:
        return 10

@functools.cache
def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def mix(paint: Paint, pair: Pair, row: Row, order: Order[int], context: Context | None) -> int:
    assert paint.under.colour is pair.colour is row["colour"] is order.paint.colour is Colour.RED
    return Helper().ten * order.count * context.attempt

type Tree = dict[str, Tree] | list[Colour]
type Pairs[T] = list[tuple[T, T]]
type Ctx = typing.Annotated[rigray.Context, "the step"]
Count = typing.NewType("Count", int)

class Book(pydantic.BaseModel):
    body: Section
    cover: Cover

@pydantic.dataclasses.dataclass
class Cover:
    title: Title

class Section(pydantic.BaseModel):
    parts: list[Section] = []

class Title(pydantic.BaseModel):
    words: Count

def called[**P, R](function: typing.Callable[P, R], *given: P.args) -> R:
    return function(*given)

def modern[T](tree: Tree, pairs: Pairs[int], book: Book, anything: list[T], step: Ctx) -> list[T]:
    assert tree["a"]["b"] == [Colour.RED] and pairs == [(1, 2)] and step.attempt == 1
    return [book.cover.title.words, called(len, book.body.parts[0].parts), *anything]
"""
RED = {"colour": "red"}
MIXED = {"paint": RED | {"under": RED}, "pair": ["red"], "row": RED, "order": {"paint": RED, "count": "3"}}
BOOK = {"body": {"parts": [{"parts": [{}, {}]}]}, "cover": {"title": {"words": "7"}}}
MODERN = {"tree": {"a": {"b": ["red"]}}, "pairs": [["1", 2]], "book": BOOK, "anything": ["x"]}
FUTURES = ["", "from __future__ import annotations"]


@pytest.fixture(params=FUTURES, ids=["lazy annotations", "text annotations"])
def script(request, monkeypatch):
    """Runs a script as `__main__`."""

    def execute():
        monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
        exec(request.param + SCRIPT, vars(module))
        return module

    return execute


def test_a_script_s_types_and_caches_reach_its_actors(deploy, script):
    main = script()
    assert deploy(TopologyGraph.chain("typed", main.mix, main.fibonacci)).run(MIXED) == 832_040


def test_aliases_generics_and_later_classes_reach_its_actors(deploy, script):
    assert deploy(TopologyGraph.chain("modern", script().modern)).run(MODERN) == [7, 2, "x"]


def test_a_script_that_is_run_again_has_the_same_version(script):
    first = script()
    versions = [from_pickle(first.mix)[0], from_pickle(first.modern)[0]]
    again = script()
    assert [from_pickle(again.mix)[0], from_pickle(again.modern)[0]] == versions


def test_a_script_s_version_is_the_same_after_its_annotations_and_caches_were_used(script):
    main = script()
    before = [from_pickle(target)[0] for target in (main.mix, main.fibonacci)]
    assert (main.fibonacci(10), list(main.Row.__annotations__)) == (55, ["colour", "note"])
    assert [from_pickle(target)[0] for target in (main.mix, main.fibonacci)] == before
    assert load_bundle(*from_pickle(main.fibonacci), shared_process=True, reuse=False)[0].cache_info().currsize == 0
