"""Every example in the manual works. `reader.py` says what that means for each kind of block."""

import contextlib
import os
import shutil
import sys

import pytest

from rigray.testing import Call, ScriptedServer
from tests.docs.pages import PAGES, Block, blocks
from tests.docs.reader import Reader
from tests.support import ROOT
from tests.tools.servers import Web

PLAIN = {"string": "Paris", "integer": 1, "number": 1, "boolean": True}


def fitting(schema):
    """Make a value that fits a schema."""
    if "properties" in schema:
        return {name: fitting(part) for name, part in schema["properties"].items()}
    return [fitting(schema["items"])] if "items" in schema else PLAIN[schema["type"]]


def obliging(request):
    """Call each tool once, and then answer in the form that is asked for."""
    if request.tools and request.messages[-1]["role"] != "tool":
        return [
            Call(tool["function"]["name"], fitting(tool["function"]["parameters"])) for tool in request.body["tools"]
        ]
    return fitting(request.schema) if request.schema else "Gladly."


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """A reader with a clone's example files, a model and a shop."""
    for folder in ("examples", "topologies"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__", ".rigray"))
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)  # with which LangGraph would send traces
    with ScriptedServer(default=obliging) as model, Web() as shop, contextlib.ExitStack() as stack:
        shop.replies = [(200, [{"id": "17"}]), (200, {"refunded": 2.5})]
        for name, value in (model.environment | {"SHOP_URL": shop.url, "SHOP_TOKEN": "shop-token-17"}).items():
            monkeypatch.setenv(name, value)
        yield Reader(monkeypatch, stack)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_a_page_s_examples_work_in_their_order(page, reader):
    for block in blocks(page):
        print(f"{page.name}:{block.line}", file=sys.stderr)
        reader.follow(page, block)


def test_the_readme_s_example_works_on_ray(embedded_ray):
    [example] = [block for block in blocks(PAGES[0]) if block.language == "python"]
    names = {"__name__": "__main__"}
    exec(example.text, names)
    assert names["app"].name == "sizes"


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", "def test_it():\n    assert 1 == 2\n"),
        ("yaml", "nodes: [{id: a, type: templat}]\n"),
        ("sh", "rigray run missing.yaml\n"),
        ("sh", "ray start\nrigray status --no-such-option\n"),
        ("console", "$ rigray validate topologies/chain.yaml\nsomething else\n"),
        ("", "rigray status\n"),
    ],
)
def test_a_broken_example_is_noticed(reader, language, text):
    with pytest.raises((AssertionError, ValueError, SystemExit)):
        reader.follow("page.md", Block(language, text, 1))
