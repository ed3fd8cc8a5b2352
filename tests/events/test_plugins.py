"""A plugin adds a source and a sink through entry points."""

from pathlib import Path

import pytest

from rigray.spec import registry
from tests.events.served import graph_of
from tests.support import wait_until

PLUGIN = """
from pathlib import Path

from rigray.events.sinks import Sink
from rigray.events.sources import Source
from rigray.spec.events import SinkSpec, SourceSpec


class LinesSpec(SourceSpec):
    runner = "lines_plugin:Lines"
    file: str


class Lines(Source):
    crashed = False

    async def run(self):
        lines = Path(self.spec.file).read_bytes().splitlines()
        for number, line in enumerate(lines):
            await self.intake.deliver([await self.read(line, {}, f"line {number}")])
            if not self.crashed:
                self.crashed = True
                raise OSError("the disk is away")


class FolderSpec(SinkSpec):
    runner = "lines_plugin:Folder"
    folder: str


class Folder(Sink):
    def __init__(self, spec):
        self.folder = Path(spec.folder)

    async def send(self, events):
        for event in events:
            (self.folder / f"{event.id}.event").write_bytes(event.body)
        return {event.id: None for event in events}
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "lines_plugin.py").write_text(PLUGIN)
    (about := tmp_path / "lines_plugin-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: lines-plugin\nVersion: 1\n")
    points = "[rigray.sources]\nlines = lines_plugin:LinesSpec\n[rigray.sinks]\nfolder = lines_plugin:FolderSpec\n"
    (about / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    registry.known.cache_clear()
    yield
    registry.known.cache_clear()


async def double(n):
    return 2 * n


def test_a_plugin_s_source_is_run_again_after_an_error_and_its_sink_gets_each_output(plugin, serve, tmp_path):
    Path("in.txt").write_text("1\n2\n2\n")
    sources = [{"type": "lines", "file": str(tmp_path / "in.txt")}]
    sinks = [{"type": "folder", "name": "out", "folder": str(tmp_path), "outputs": True}]
    served = serve(graph_of(double, sources=sources, sinks=sinks))
    assert served.confirmed(3) == [2, 4, 4]
    wait_until(lambda: {file.stem for file in tmp_path.glob("*.event")} == {run.id for run in served.app.runs()})
