"""A plugin adds a type of memory through an entry point."""

import json
from pathlib import Path

import pytest

import rigray
from rigray.cli.main import main
from rigray.spec import registry

PLUGIN = """
import json
from pathlib import Path

from rigray.spec.memory import MemorySpec


class ShelfSpec(MemorySpec):
    opener = "shelf_plugin:Shelf"
    file: str


class Shelf:
    def __init__(self, name, settings):
        self.file = Path(settings["file"])

    def read(self):
        return json.loads(self.file.read_text()) if self.file.exists() else {}

    def refresh(self, documents, model):
        return list(documents)

    def put(self, documents, model):
        texts = {each.source: [chunk.text for chunk in each.chunks] for each in documents if not each.pending}
        self.file.write_text(json.dumps(self.read() | texts))

    def search(self, query, vector, model, top_k, only):
        rest = {"score": 1, "heading": "", "version": None, "position": 0, "expires": None, "metadata": {}}
        found = [{"text": text, "source": source, **rest} for source, texts in self.read().items() for text in texts]
        return [passage for passage in found if query in passage["text"]][:top_k]

    def entries(self, *, pending=False):
        return []

    def is_empty(self):
        return not self.read()

    def close(self):
        pass
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    Path("shelf_plugin.py").write_text(PLUGIN)
    (about := Path("shelf_plugin-1.dist-info")).mkdir()
    (about / "METADATA").write_text("Name: shelf-plugin\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[rigray.memory]\nshelf = shelf_plugin:ShelfSpec\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.known.cache_clear()
    yield
    registry.known.cache_clear()


def test_the_command_fills_a_plugins_store_and_a_retriever_searches_it(plugin, local):
    topology = "memory: {books: {type: shelf, file: shelf.json}}\nnodes: [{id: find, type: retriever, memory: books}]"
    Path("t.yaml").write_text(topology)
    Path("emma.txt").write_text("A young woman makes matches.")
    assert main(["memory", "add", "t.yaml", "emma.txt"]) == 0
    assert json.loads(Path("shelf.json").read_text()) == {"emma.txt": ["A young woman makes matches."]}
    app = local(rigray.load("t.yaml"))
    assert ([passage["source"] for passage in app.run("matches")], app.run("whales")) == (["emma.txt"], [])

    Path("t.yaml").write_text(topology.replace("file:", "fiel:"))
    with pytest.raises(rigray.InvalidTopology, match='Did you mean "file"'):
        rigray.load("t.yaml").validate()
