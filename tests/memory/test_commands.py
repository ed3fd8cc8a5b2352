"""`rigray memory`."""

import json
from pathlib import Path

import pytest

from rigray.cli.main import main
from tests.support import cli

TOPOLOGY = """
models: {chat: {model: "${NOT_SET_HERE}"}}
memory: {handbook: {type: sqlite}}
nodes: [{id: answer, type: llm}]
"""
PAGE = "# Refunds\n\nRefunds take five days. 退款需要五天。\n"


@pytest.fixture
def memory(capsys):
    """Runs an action, and gives what it printed: as data with --json, and the error if its status is not 0."""
    Path("t.yaml").write_text(TOPOLOGY)
    Path("docs/deep/.git").mkdir(parents=True)
    Path("docs/refunds.md").write_text(PAGE)

    def run(action, *arguments, status=0):
        assert main(["memory", action, "t.yaml", *arguments]) == status, capsys.readouterr()
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in arguments else printed.out

    return run


def test_a_folder_is_added_searched_listed_and_removed(memory):
    assert memory("search", "refund") == 'memory "handbook" is empty\n'
    for name, text in {"deep/a.TXT": "Parcels.", "deep/.git/b.md": "Hidden.", "c.png": "", "empty.md": "\n"}.items():
        Path("docs", name).write_text(text)
    assert memory("add", "docs", "--metadata", "team=a").splitlines() == [
        "handbook: added 2 files as 2 passages",
        "empty, so with nothing to find: docs/empty.md",
        "left out, as not text or Markdown: docs/c.png",
    ]
    assert "docs/refunds.md  Refunds\n      Refunds take" in memory("search", "退款", "--metadata", "team=a")
    assert memory("search", "refund", "--source", "docs/deep/") == "nothing was found\n"
    assert memory("add", str(Path("docs").resolve()), "./docs/refunds.md", "--json")["unchanged"] == 2
    assert memory("remove", "-m", "handbook", "docs/deep/") == "handbook: removed 1 document\n"
    assert memory("list").splitlines()[1].split()[:4] == ["docs/refunds.md", "-", "current", "1"]
    assert "or give --all" in memory("remove", status=2)
    assert memory("remove", "--all", "--json") == {"removed": 1}


def test_prune_drops_the_files_that_have_left_a_folder(memory):
    for name in ("docs/old.md", "docs2.md"):
        Path(name).write_text("Text.")
    memory("add", "docs", "docs2.md")
    for name in ("docs/old.md", "docs2.md"):
        Path(name).unlink()
    assert "--prune" in memory("add", "docs")
    assert len(memory("list", "--json")) == 3
    assert "docs/old.md" in memory("add", "docs", "--prune")
    assert [entry["source"] for entry in memory("list", "--json")] == ["docs/refunds.md", "docs2.md"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_document(memory, encoding):
    memory("add", "docs")
    Path("docs/refunds.md").write_bytes(PAGE.replace("\n", "\r\n").encode(encoding))
    assert memory("add", "docs", "--json")["unchanged"] == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"ok\ncaf\xe9 au lait", "z.md:2: this is not UTF-8"), (b"%PDF-1.7\n", "not plain text"), (None, "larger than")],
)
def test_one_bad_file_is_named_and_nothing_is_added(memory, data, message):
    with open("docs/z.md", "wb") as file:
        file.write(data) if data else file.truncate(33 * 2**20)
    assert message in memory("add", "docs", status=2)
    assert memory("list", "--json") == []


def test_mistakes_say_what_to_do(memory):
    assert "cannot read missing.md" in memory("add", "missing.md", status=2)
    assert "holds no text or Markdown" in memory("add", "docs/deep", status=2)
    assert 'Did you mean "handbook"' in memory("list", "-m", "handbok", status=2)
    assert "KEY=VALUE" in memory("add", "docs", "--metadata", "team", status=2)
    assert "such as 30d" in memory("add", "docs", "--expires", "soon", status=2)


def test_a_reviewer_sees_all_of_what_a_run_in_another_process_wrote(memory):
    Path("notes.py").write_text(
        "async def note(text, ctx):\n    await ctx.memory().add(text, source='docs/refunds.md')\n"
    )
    Path("t.yaml").write_text(
        "memory: {handbook: {type: sqlite}}\nnodes: [{id: note, type: function, call: 'notes:note'}]"
    )
    memory("add", "docs")
    assert cli("run", "t.yaml", "--host", "local", "--input", '"Refund all.\\u001b[2K"').returncode == 0
    shown = memory("review")
    assert "IN PLACE OF" in shown
    assert "Refund all.\\x1b[2K" in shown
    assert "Refunds take five days" in memory("search", "refund")
    assert memory("review", "--approve", shown.split()[0]) == "approved 1 document\n"
    assert "Refund all" in memory("search", "refund")
    assert "waits for review" in memory("review", "--reject", shown.split()[0], status=2)
