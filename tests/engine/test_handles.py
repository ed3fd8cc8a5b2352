"""The Python API: runs, keys, batches, streams, and who owns a deployment."""

import asyncio
import contextlib
import itertools
import os
import sqlite3
import stat
import threading

import pytest

import rigray
from rigray import TopologyGraph
from rigray.client.batches import start_keyed
from rigray.runtime.callers import Callers
from rigray.runtime.scheduler import Scheduler
from tests.support import wait_until


def counted(tally, name="counted"):
    def work(x):
        tally.add(x)
        return 10 / x

    return TopologyGraph.chain(name, work)


def test_one_key_is_one_run_at_once_and_after_a_restart(deploy, tally):
    async def together():
        return await asyncio.gather(*(app.arun(5, idempotency_key="k") for _ in range(20)))

    app = deploy(counted(tally))
    assert asyncio.run(together()) == [2] * 20
    app.shutdown()
    assert deploy(counted(tally)).run(5, idempotency_key="k") == 2
    assert tally.marks() == ["5"]


def test_a_used_key_does_not_give_another_input_its_output(local):
    app = local(TopologyGraph("echo").add_node("echo", lambda x: x))
    assert app.run({"a": 1, "b": 2}, idempotency_key="k") == app.run({"b": 2, "a": 1}, idempotency_key="k")
    with pytest.raises(rigray.KeyReused):
        app.run({"a": True, "b": 2}, idempotency_key="k")
    with pytest.raises(rigray.KeyReused):
        app.run({"a": 1, "b": 2}, idempotency_key="k", session="another's")


def test_blocking_calls_work_inside_an_event_loop(local, tally):
    async def cell():
        return local(counted(tally)).map([1, 2])

    assert asyncio.run(cell()) == [10, 5]


def test_imap_reads_only_so_far_ahead(local, tally):
    numbers = itertools.count(1)
    outputs = local(counted(tally)).imap(numbers, window=4)
    assert list(itertools.islice(outputs, 2)) == [10, 5]
    outputs.close()
    assert next(numbers) <= 7


def test_a_keyed_batch_resumes_and_repeats_only_what_failed(local, tally):
    app = local(counted(tally))
    assert isinstance(app.map([1, 0, 2], key="batch", return_exceptions=True)[1], rigray.RunFailed)
    app.shutdown()
    assert local(counted(tally)).map([1, 0, 2, 5], key="batch", return_exceptions=True)[2:] == [5, 2]
    assert sorted(tally.marks()) == ["0", "0", "1", "2", "5"]


@pytest.mark.parametrize("blocks", [False, True])
def test_a_keyed_batch_resumes_while_its_runs_are_still_being_cancelled(deploy, tally, blocks):
    async def wait(x):
        tally.add("begun")
        if x:
            await tally.gate()
        return x

    def inputs():
        yield from range(4)
        threading.Timer(0.2, tally.open).start()

    first = (lambda x: asyncio.run(wait(x))) if blocks else wait
    app = deploy(
        TopologyGraph("resumed").add_node("first", first).add_node("then", lambda x: x).add_edge("first", "then")
    )
    with contextlib.closing(app.imap(range(4), key="k")) as outputs:
        assert next(outputs) == 0
        tally.wait_for("begun", 4)
    assert app.map(inputs(), key="k") == [0, 1, 2, 3]


def test_a_keyed_batch_resumes_a_run_whose_cancellation_is_not_yet_committed(local, tally, monkeypatch):
    async def wait(x):
        tally.add("begun")
        if tally.count("begun") == 1:
            await asyncio.Event().wait()
        return x

    def tick_after_the_submission(scheduler, tick=Scheduler.tick):
        if scheduler.engine.out.statuses and not tally.count("submitted"):
            tally.add("ended")
            asyncio.get_running_loop().call_later(0.01, scheduler.tick)
        else:
            tick(scheduler)

    def counted_submit(*arguments, submit=Callers._submit):
        tally.add("submitted")
        submit(*arguments)

    app = local(TopologyGraph.chain("gap", wait, lambda x: x))
    run = start_keyed(app.connection, 1, key="k", session=None)
    tally.wait_for("begun")
    monkeypatch.setattr(Scheduler, "tick", tick_after_the_submission)
    monkeypatch.setattr(Callers, "_submit", counted_submit)
    run.cancel()
    tally.wait_for("ended")
    assert app.map([1], key="k") == [1]


def test_a_run_whose_last_step_succeeded_as_it_was_cancelled_gives_that_output_when_its_batch_resumes(local, tally):
    async def send(x):
        tally.add("send")
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return "sent"

    def inputs():
        yield 1
        tally.wait_for("send")
        raise KeyboardInterrupt

    app = local(TopologyGraph.chain("late", send))
    with pytest.raises(KeyboardInterrupt):
        app.map(inputs(), key="k")
    wait_until(lambda: app.runs("cancelled"))
    assert (app.map([1], key="k"), tally.count("send")) == (["sent"], 1)


def test_runs_are_listed_and_found_after_a_restart(local, tally):
    app = local(counted(tally))
    app.map([1, 0, 2], return_exceptions=True)
    app.shutdown()
    app = local(counted(tally))
    newest, failed = app.runs(limit=2)
    assert app.get_run(newest.id).result() == 5
    assert app.runs("failed") == [failed]
    assert [app.get_run(run.id).detail().input for run in app.runs(before=failed.id)] == [1]
    with pytest.raises(rigray.NotFound):
        app.get_run("nothing")


def test_the_timeout_of_run_cancels_and_that_of_result_does_not(local, tally):
    async def wait(x):
        await tally.gate()
        return x

    app = local(TopologyGraph.chain("waits", wait))
    kept = app.submit(1)
    for call in (lambda: kept.result(0.05), lambda: app.run(2, timeout=0.05)):
        with pytest.raises(TimeoutError):
            call()
    wait_until(lambda: app.runs("cancelled"))
    tally.open()
    assert kept.result(30) == 1


def test_a_stream_shows_text_and_a_reset_before_a_retry(deploy, tally):
    async def talk(x, ctx):
        while not tally.count("listening"):
            ctx.stream("", kind="hello")
            await asyncio.sleep(0.01)
        ctx.stream(f"try {ctx.attempt}")
        assert ctx.attempt == 2

    run = deploy(TopologyGraph.chain("talks", talk, execution={"retries": 1, "retry_delay": 0})).submit()
    seen = []
    for update in run.stream():
        tally.add("listening")
        seen += [update.text or update.kind] * (update.kind in ("token", "reset", "finished"))
    assert seen == ["try 1", "reset", "try 2", "finished"]


def test_closing_a_second_handle_leaves_the_deployment_running(deploy, tally):
    app = deploy(counted(tally))
    with rigray.connect("counted") as other:
        assert other.run(1) == 10
    assert app.run(2) == 5
    app.shutdown()
    with pytest.raises(rigray.Unavailable):
        app.run(2)
    with pytest.raises(rigray.NotFound):
        rigray.connect("counted")


def test_the_default_store_is_private_and_none_keeps_nothing(local, tally, tmp_path):
    assert local(counted(tally, "forgetful"), store=None).run(1) == 10
    assert not list(tmp_path.rglob("*.db"))
    local(counted(tally)).run(1)
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in tmp_path.glob(".rigray/*.db*"))
    assert stat.S_IMODE((tmp_path / ".rigray").stat().st_mode) == 0o700


def test_a_credential_is_in_no_stored_byte_and_no_error(deploy, tmp_path, monkeypatch):
    secret = "sk-" + "9f3b7c" * 4
    monkeypatch.setenv("SHOP_TOKEN", secret)

    def leak(x, token):
        if x:
            raise PermissionError(f"{token} was refused")
        return {"length": len(token), "token": token}

    app = deploy(TopologyGraph("secret").add_node("leak", leak, args={"token": "${SHOP_TOKEN}"}), store="s.db")
    assert app.run(0) == {"length": len(secret), "token": "[redacted]"}
    with pytest.raises(rigray.RunFailed, match=r"\[redacted\] was refused") as failed:
        app.run(1)
    assert secret not in str(failed.value) + app.graph.to_yaml()
    app.shutdown()
    with sqlite3.connect("s.db") as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (2,)
    assert all(secret.encode() not in path.read_bytes() for path in tmp_path.glob("s.db*"))
    monkeypatch.delenv("SHOP_TOKEN")
    with pytest.raises(rigray.InvalidTopology, match="SHOP_TOKEN is not set"):
        deploy(TopologyGraph("secret").add_node("leak", leak, args={"token": "${SHOP_TOKEN}"}))


def test_code_that_has_captured_a_credential_is_refused(local, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "sk-" + "9f3b7c" * 4)
    with pytest.raises(rigray.InvalidTopology, match="captured the value of SHOP_TOKEN"):
        local(TopologyGraph("secret").add_node("leak", lambda x: secret))


@pytest.mark.parametrize(
    "cell",
    [
        "OPENAI_KEY = PASTED; node = lambda x: OPENAI_KEY",
        "HEADERS = {'Authorization': 'Bearer ' + PASTED}; node = lambda x: HEADERS",
        "database = f'postgresql://me:{PASTED}@127.0.0.1/shop'; node = lambda x: database",
        "node = (lambda token: lambda x: token)(PASTED)",
        "node = lambda x, api_key=PASTED: x",
        "import functools; node = functools.partial(lambda x, password: x, password=PASTED)",
    ],
)
def test_code_that_has_captured_a_pasted_credential_is_refused(local, cell):
    exec(cell, notebook := {"__name__": "__main__", "PASTED": "sk-" + "9f3b7c" * 4})
    with pytest.raises(rigray.InvalidTopology, match="captured a credential") as refused:
        local(TopologyGraph("secret").add_node("leak", notebook["node"]))
    assert "9f3b7c" not in str(refused.value)


def test_captured_data_is_not_taken_for_a_credential(local):
    row = {
        "token": "internationalization",
        "password": "Enter a password of 12 letters or more",
        "s3_key": "reports/2027/01/summary.json",
        "dsn": "postgresql://me:{password}@127.0.0.1/shop",
    }
    assert local(TopologyGraph("data").add_node("read", lambda x: row)).run() == row


def test_a_batch_of_letters_keys_or_column_names_is_refused(local):
    import pandas as pd

    app = local(TopologyGraph("echo").add_node("echo", lambda x: x))
    for inputs in ("hey", {"question": "why"}, pd.DataFrame({"question": ["why"]})):
        with pytest.raises(rigray.BadInput, match=r"app\.run|to_dict"):
            app.map(inputs)
    assert app.runs() == []


def test_a_reader_that_comes_late_gets_the_last_attempt_s_text(local):
    async def talk(x, ctx):
        ctx.stream("try "), ctx.stream(str(ctx.attempt))
        assert ctx.attempt == 2

    run = local(TopologyGraph.chain("talks", talk, execution={"retries": 1, "retry_delay": 0})).submit()
    run.result(30)
    assert [update.text for update in run.stream()] == ["try ", "2"]


def test_a_reader_that_comes_late_is_told_of_an_open_question(local):
    app = local(TopologyGraph("asks").add_node("ask", type="human", prompt="Go on?"))
    run = app.submit()
    [question] = wait_until(app.pending)
    assert next(run.stream()) == rigray.Update("question", "ask", "ask", question.id)


def test_a_stream_can_be_awaited(local, tally):
    async def talk(x, ctx):
        ctx.stream("one")
        await tally.gate()
        ctx.stream("two")

    async def read():
        texts = []
        async for update in (await app.asubmit()).astream():
            if update.kind == "token":
                texts.append(update.text)
                tally.open()
        return texts

    app = local(TopologyGraph.chain("talks", talk))
    assert asyncio.run(read()) == ["one", "two"]


def test_a_tokenizer_s_marker_is_no_credential(local):
    graph = TopologyGraph("cut").add_node(
        "cut", lambda x, eos_token: x.split(eos_token), args={"eos_token": "<|end|1>"}
    )
    assert local(graph).run("one<|end|1>two") == ["one", "two"]


def test_actors_have_the_priority_of_the_program_that_started_them(on_ray):
    assert on_ray(TopologyGraph("nice").add_node("nice", lambda x: os.nice(0))).run() == os.nice(0)
