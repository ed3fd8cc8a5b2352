"""What is particular to a journal in PostgreSQL."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import threading

import psycopg
import pytest

import rigray
from rigray.errors import StoreError
from rigray.journal.database import open_database
from rigray.journal.reader import JournalReader
from rigray.journal.writer import Journal
from tests.postgres_server import PASSWORD, running_postgres
from tests.support import cli, free_port, need_service, wait_until


def echo(value):
    return value


def chain(name="shop"):
    return rigray.TopologyGraph.chain(name, echo)


def test_deployments_share_a_database_without_seeing_each_other(postgres, local):
    url = postgres.new_database()
    names = ["shop", "Shop", "my-shop", "x" * 60 + "a", "x" * 60 + "b"]
    apps = [local(chain(name), store=url) for name in names]
    assert [app.run(app.name, idempotency_key="same") for app in apps] == names
    assert [len(app.runs()) for app in apps] == [1] * len(names)
    with pytest.raises(rigray.BadInput, match="Give --name: Shop, my-shop, shop"):
        JournalReader.open(url)
    with pytest.raises(rigray.NotFound, match='Did you mean "my-shop"'):
        JournalReader.open(url, "my-shopp")


def test_tables_of_the_same_names_in_the_public_schema_are_left_alone(postgres, local):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as theirs:
        theirs.execute("CREATE TABLE runs (theirs TEXT); CREATE TABLE deployment (theirs TEXT)")
        assert local(chain(), store=url).run(1) == 1
        assert theirs.execute("SELECT count(*) FROM public.runs").fetchall() == [(0,)]


def test_commits_are_synchronous_even_where_the_database_says_otherwise(postgres):
    url = postgres.new_database() + "?options=-csynchronous_commit%3Doff"
    with contextlib.closing(Journal(open_database(url, "shop", create=True), "shop")) as journal:
        assert journal.database.query("SELECT current_setting('synchronous_commit')") == [("on",)]


def test_runs_outlast_a_crash_of_the_server(local, tally):
    def first(value):
        tally.add(f"first {value}")
        return value

    async def second(value):
        tally.add(f"second {value}")
        await tally.gate()
        return value

    with running_postgres() as server:
        app = local(rigray.TopologyGraph.chain("shop", first, second), store=server.new_database())
        before = app.submit(1)
        tally.wait_for("second 1")
        server.stop()
        tally.open()
        outputs = []
        during = threading.Thread(target=lambda: outputs.append(app.run(2)))
        during.start()
        server.start()
        during.join()
        assert (before.result(timeout=60), outputs) == (1, [2])
        assert sorted(tally.marks()) == ["first 1", "first 2", "second 1", "second 2"]
        app.shutdown()


def test_an_idle_owner_that_loses_its_connection_takes_its_lock_again(postgres, local):
    url = postgres.new_database()
    app = local(chain(), store=url)
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND application_name = 'rigray'"
        )
        wait_until(lambda: admin.execute("SELECT epoch FROM rigray_shop.deployment").fetchone() == (2,))
    assert app.run(1) == 1


def test_a_server_that_goes_silent_is_given_up_on(postgres, monkeypatch):
    monkeypatch.setenv("RIGRAY_POSTGRES_TIMEOUT", "3s")  # which also covers each query of the opening
    database = open_database(postgres.new_database(), "shop", create=True)
    with pytest.raises(StoreError, match="cannot be used"):
        database.query("SELECT pg_sleep(100)::text")


def test_the_password_is_in_no_status_or_error(postgres, local):
    url = postgres.new_database()
    assert local(chain(), store=url).status().store == url.replace(f":{PASSWORD}", "")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wrong = {
            url.replace(PASSWORD, f"{PASSWORD}x"): "password authentication failed",
            f"{url}_missing": "does not exist",
            url.replace(f":{postgres.port}/", f":{closed.getsockname()[1]}/"): "cannot be used",
            f"{url}?nonsense={PASSWORD}": "not a valid PostgreSQL URL",
            url.replace(PASSWORD, f"{PASSWORD}%zz"): "percent-encode",
            url.replace(PASSWORD, f"a@{PASSWORD}"): "%40",
            url.replace(PASSWORD, f"a/{PASSWORD}"): "%2F",
            url.replace("postgresql", "mysql"): "starts with mysql://",
        }
        for bad, reason in wrong.items():
            with pytest.raises(rigray.RigrayError, match=reason) as refused:
                local(chain("other"), store=bad)
            assert PASSWORD not in str(refused.value)
    done = cli("runs", "--store", url.replace(PASSWORD, f"{PASSWORD}x"))
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert PASSWORD not in done.stderr


def test_an_owner_commits_where_the_database_publishes_its_changes(postgres, local):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    app = local(chain(), store=url)
    assert app.run("x" * 1000) == "x" * 1000
    assert app.prune("0.000001s").runs == 1


def test_an_idle_owner_asks_nothing_and_is_not_timed_out(postgres):
    url = postgres.new_database() + "?options=-cidle_session_timeout%3D1h"

    async def idle(database):
        watching = asyncio.create_task(database.watch())
        await asyncio.sleep(0)
        assert database.query("SELECT current_setting('idle_session_timeout')") == [("0",)]
        with psycopg.connect(url, autocommit=True) as admin:
            for _ in range(20):
                await asyncio.sleep(0)
            theirs = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'rigray'"
            assert "idle_session_timeout" in admin.execute(f"SELECT query {theirs}").fetchone()[0]
            admin.execute(f"SELECT pg_terminate_backend(pid) {theirs}")
        await asyncio.wait_for(watching, 60)

    with (
        contextlib.closing(Journal(open_database(url, "shop", create=True), "shop")) as journal,
        pytest.raises(StoreError, match="cannot be used"),
    ):
        asyncio.run(idle(journal.database))


def test_a_pooler_is_refused_in_transaction_mode_and_works_in_session_mode(postgres, local, tmp_path):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    need_service(program, "PgBouncer")
    port, name = free_port(), postgres.new_database().rpartition("/")[2]
    server = f"host=127.0.0.1 port={postgres.port} dbname={name} user=rigray password={PASSWORD}"
    (tmp_path / "pooler.ini").write_text(
        f"[databases]\nshared = {server} pool_mode=transaction\nown = {server} pool_mode=session\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
    )
    user = ["-u", "nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen([program, *user, "pooler.ini"], stderr=subprocess.PIPE, text=True) as pooler:
        try:
            assert any("process up" in line for line in pooler.stderr)
            with pytest.raises(rigray.BadInput, match="pooler in transaction mode"):
                local(chain(), store=f"postgresql://rigray@127.0.0.1:{port}/shared")
            with local(chain(), store=f"postgresql://rigray@127.0.0.1:{port}/own") as app:
                assert app.run(1) == 1
        finally:
            pooler.kill()
