"""After `kill -9` of a node, the scheduler or everything, runs finish and no committed step runs again."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

import rigray
from rigray import TopologyGraph
from tests.support import ROOT, more, traffic, wait_until


def pid_of(app, node):
    return app.status().nodes[node].versions[0].actors[0].pid


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def two_steps(tally, **options):
    def first(x):
        tally.add(f"first {x}")
        return x + 1

    async def second(x, ctx):
        tally.add("second")
        tally.add(ctx.idempotency_key)
        await tally.gate()
        tally.add("done")
        return x * 2

    return (
        TopologyGraph("two").add_node("first", first).add_node("second", second, **options).add_edge("first", "second")
    )


def test_a_killed_node_s_steps_run_again_with_the_same_keys(on_ray, tally):
    app = on_ray(two_steps(tally))
    runs = [app.submit(n) for n in range(3)]
    tally.wait_for("second", 3)
    wait_until(lambda: len(tally.marks()) == 9)
    os.kill(victim := pid_of(app, "second"), signal.SIGKILL)
    wait_until(lambda: is_gone(victim))
    tally.open()
    assert [run.result(60) for run in runs] == [2, 4, 6]
    assert [tally.count(f"first {n}") for n in range(3)] == [1, 1, 1]
    assert [tally.count(key) for key in set(tally.marks()) if "-" in key] == [2, 2, 2]


def test_a_once_step_is_not_repeated_after_its_actor_is_killed(on_ray, tally):
    app = on_ray(two_steps(tally, effect="once", retries=3))
    run = app.submit(1)
    tally.wait_for("second")
    os.kill(pid_of(app, "second"), signal.SIGKILL)
    with pytest.raises(rigray.OutcomeUnknown):
        run.result(60)
    app.answer(app.pending()[0].id, 99)
    assert (run.result(60), tally.count("second")) == (99, 1)


def test_only_the_step_that_kills_its_actor_is_blamed(on_ray, tally):
    async def work(x):
        tally.add(x)
        await tally.gate()
        if x == "poison":
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    app = on_ray(TopologyGraph.chain("poison", work))
    poison, *others = [app.submit(x) for x in ("poison", "a", "b", "c")]
    tally.wait_for("c")
    tally.open()
    with pytest.raises(rigray.RunFailed, match="died 3 times"):
        poison.result(120)
    assert [run.result(60) for run in others] == ["a", "b", "c"]


def test_steps_outlive_a_killed_scheduler_and_their_results_are_kept(on_ray, tally):
    app = on_ray(two_steps(tally, effect="once"))
    run = app.submit(1)
    tally.wait_for("second")
    scheduler, nodes = app.status().pid, [pid_of(app, node) for node in ("first", "second")]
    os.kill(scheduler, signal.SIGKILL)
    tally.open()
    assert run.result(60) == 4
    assert (tally.count("first 1"), tally.count("second")) == (1, 1)
    assert app.status().pid != scheduler
    assert [pid_of(app, node) for node in ("first", "second")] == nodes


def test_callers_notice_nothing_when_the_scheduler_is_killed_under_load(on_ray, tally):
    tally.open()
    app = on_ray(two_steps(tally))
    with traffic(app) as results:
        for _ in range(3):
            more(results)
            os.kill(app.status().pid, signal.SIGKILL)
        more(results)
    assert all(output == 2 * (number + 1) for number, output in results)
    firsts = [mark for mark in tally.marks() if mark.startswith("first")]
    assert len(firsts) == len(set(firsts)) == len(results) == tally.count("done")


PROGRAM = """
    import sys
    import rigray
    from tests.support import Tally

    tally = Tally(sys.argv[1])

    def first(x):
        tally.add(f"first {x}")
        return x + 1

    async def second(x):
        tally.add("second")
        await tally.gate()
        return x * 2

    with rigray.deploy(rigray.TopologyGraph.chain("whole", first, second)) as app:
        print([run.result() for run in [app.submit(n, idempotency_key=n) for n in range(5)]])
"""


@pytest.fixture
def program(tmp_path, tally):
    (tmp_path / "program.py").write_text(textwrap.dedent(PROGRAM))
    started = []

    def start():
        command, pipe = [sys.executable, "program.py", tally.path], subprocess.PIPE
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        started.append(subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=environment))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("everything", [True, False], ids=["everything", "the program alone"])
def test_a_killed_program_leaves_no_process_and_resumes_when_it_is_run_again(program, tally, everything):
    first = program()
    tally.wait_for("second", 5)
    family = psutil.Process(first.pid).children(recursive=True)
    assert len(family) > 3
    for pid in [first.pid, *(process.pid for process in family if everything)]:
        with contextlib.suppress(ProcessLookupError):  # each dies with its parent, and may have by now
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: all(is_gone(process.pid) for process in family))
    tally.open()
    assert program().communicate(timeout=120) == ("[2, 4, 6, 8, 10]\n", 'rigray: "whole" resumes 5 unfinished runs\n')
    assert [tally.count(f"first {n}") for n in range(5)] == [1] * 5
