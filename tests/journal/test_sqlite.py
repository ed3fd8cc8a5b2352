"""What is particular to a journal in SQLite."""

import contextlib
import secrets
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


def test_the_log_is_cut_back_once_a_long_reader_has_gone():
    def write(megabytes):
        with journal.transaction() as database:
            database.execute("INSERT INTO records (run, records) VALUES (1, zeroblob(?))", [megabytes * 2**20])
        return Path("shop.db-wal").stat().st_size / 2**20

    with contextlib.closing(Journal(open_database("shop.db", create=True), "shop")) as journal:
        assert journal.database.query("PRAGMA journal_size_limit") == [(64 * 2**20,)]
        journal.database.query("PRAGMA journal_size_limit=1048576")
        with contextlib.closing(open_database("shop.db")) as reader:
            reader.execute("BEGIN")
            reader.query("SELECT * FROM records")
            assert [write(5), write(5)][-1] > 10
        assert [write(0), write(0)][-1] <= 1


def test_what_is_pruned_is_erased_from_the_file(local):
    app = local(chain(), store="shop.db")
    word = secrets.token_hex(8)
    app.map([word, word * 2000])
    assert app.prune("0.000001s").runs == 2
    app.shutdown()
    assert not [file for file in Path().glob("shop.db*") if word.encode() in file.read_bytes()]


def test_without_a_store_runs_can_be_read_at_once_and_leave_no_file(local):
    app = local(chain(), store=None)
    for n in range(3):
        assert app.run(n, idempotency_key=str(n)) == app.run(n, idempotency_key=str(n)) == n
    assert app.map(range(300), window=1) == list(range(300))
    assert [run.status for run in app.runs(limit=1000)] == ["succeeded"] * 303
    assert not list(Path().rglob("*.db*"))
