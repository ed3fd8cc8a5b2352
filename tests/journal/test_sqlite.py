"""What is particular to a journal in SQLite."""

import contextlib
import stat
from pathlib import Path

import pytest

import rigray
from rigray.journal.database import open_database
from rigray.journal.writer import Journal


def echo(value):
    return value


def chain(name="shop"):
    return rigray.TopologyGraph.chain(name, echo)


def test_only_its_owner_can_read_the_store(local):
    local(chain()).run(1)
    files = [Path(".rigray"), *Path(".rigray").glob("shop.db*")]
    assert len(files) > 2
    assert {file.name: stat.S_IMODE(file.stat().st_mode) & 0o077 for file in files} == {file.name: 0 for file in files}


def test_commits_wait_for_the_disk():
    with contextlib.closing(Journal(open_database("shop.db", create=True), "shop")) as journal:
        assert journal.database.query("PRAGMA synchronous") == [(2,)]


def test_a_store_belongs_to_one_deployment(local):
    local(chain(), store="shared.db").shutdown()
    with pytest.raises(rigray.BadInput, match='belongs to "shop"'):
        local(chain("other"), store="shared.db")


def test_a_link_to_an_owned_store_is_the_same_store(local):
    local(chain(), store="shop.db")
    Path("link.db").symlink_to("shop.db")
    with pytest.raises(rigray.AlreadyOwned):
        Journal(open_database("link.db"), "shop")


def test_a_file_that_is_no_store_is_refused_and_kept(local):
    Path("notes.txt").write_text("my notes\n" * 100)
    Path("folder").mkdir()
    for store in ("notes.txt", "folder"):
        with pytest.raises(rigray.BadInput, match=f"{store} cannot be used"):
            local(chain(), store=store)
    assert Path("notes.txt").read_text() == "my notes\n" * 100


def test_another_programs_database_is_refused_and_kept(local):
    with contextlib.closing(open_database("theirs.db", create=True)) as theirs:
        theirs.execute("CREATE TABLE customers (name TEXT)")
    before = Path("theirs.db").read_bytes()
    with pytest.raises(rigray.BadInput, match="holds another program's tables"):
        local(chain(), store="theirs.db")
    assert Path("theirs.db").read_bytes() == before
