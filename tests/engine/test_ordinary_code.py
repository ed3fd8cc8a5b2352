"""What works when a function is called directly works when it is a node."""

import asyncio
import functools
import io
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import rigray
from rigray import TopologyGraph
from tests.cluster.machines import run, user_environment


def test_a_decorator_is_given_the_input_by_position_if_it_takes_that(local):
    def remembered(function):
        seen = {}

        @functools.wraps(function)
        def by_arguments(*arguments, **_):
            return seen.setdefault(arguments, function(*arguments, **_))

        return by_arguments

    def renamed(function):
        return functools.wraps(function)(lambda x: function(x))

    @remembered
    def shout(text):
        return text.upper()

    @renamed
    def twice(text):
        return text * 2

    by_keyword = functools.wraps(twice.__wrapped__)(lambda **named: twice(named["text"]))
    assert local(TopologyGraph.chain("wrapped", shout, twice, by_keyword)).map(["a", "b"]) == ["AAAA", "BBBB"]


def test_a_plain_wrapper_may_run_an_async_function_or_hand_it_on(local):
    async def add(number):
        return number + 1

    async def attempt(number, ctx):
        return [number, await ctx.once(add, 0)]

    ran = functools.wraps(add)(lambda *given, **named: asyncio.run(add(*given, **named)))
    handed_on = functools.wraps(add)(lambda *given, **named: add(*given, **named))
    with_context = functools.wraps(attempt)(lambda *given, **named: attempt(*given, **named))
    assert local(TopologyGraph.chain("wrapped", ran, handed_on, with_context)).run(1) == [3, 1]


def test_a_note_does_not_take_the_place_of_an_error(local):
    def fail(x):
        error = ValueError("the cause")
        error.add_note("a note")
        raise error

    with pytest.raises(rigray.RunFailed, match="a note") as failed:
        local(TopologyGraph.chain("noted", fail)).run()
    assert failed.value.failure.message == "ValueError: the cause"


def test_a_numpy_value_is_refused_with_the_remedy(local):
    with pytest.raises(rigray.RunFailed, match=r"numpy\.bool.*tolist"):
        local(TopologyGraph("numbers").add_node("compare", lambda x: np.int64(x) > 0)).run(1)


POOLED = """
import concurrent.futures, importlib

def square(number):
    return number * number

def node(numbers):
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        return [importlib.import_module("plug" + "in").NAME, *pool.map(square, numbers)]
"""


def test_a_module_beside_a_topology_can_be_imported_by_name_and_by_a_process_pool(on_ray):
    Path("flows").mkdir()
    Path("flows/pooled.py").write_text(POOLED)
    Path("flows/plugin.py").write_text("NAME = 'plugin'")
    Path("flows/flow.yaml").write_text("nodes: [{id: squares, call: 'pooled:node'}]")
    assert on_ray("flows/flow.yaml").run([2, 3], timeout=100) == ["plugin", 4, 9]


def test_a_forked_child_can_print_and_be_terminated(on_ray):
    def child(ready):
        with open("printed", "wb") as file:
            os.dup2(file.fileno(), 1)
        print("from the child")
        ready.set()
        signal.pause()

    def fork(x):
        context = multiprocessing.get_context("fork")
        (process := context.Process(target=child, args=[ready := context.Event()])).start()
        ready.wait()
        process.terminate()
        process.join()
        return process.exitcode

    assert on_ray(TopologyGraph.chain("forks", fork)).run(timeout=100) == -signal.SIGTERM
    assert Path("printed").read_text() == "from the child\n"


def test_a_node_may_wrap_its_standard_output_anew(on_ray):
    def rewrap(x):
        mode = sys.stdout.mode
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
        print("still open", flush=True)
        return mode

    assert on_ray(TopologyGraph.chain("rewraps", rewrap)).run() == "w"


CHATTY = """
import logging, rigray
logging.basicConfig(level=logging.INFO)
with rigray.deploy(rigray.TopologyGraph("quiet").add_node("echo", lambda x: x)) as app:
    print(app.run(1))
"""


def test_a_program_that_logs_at_info_hears_nothing_of_the_stream():
    with user_environment() as user:
        assert run(sys.executable, "-c", CHATTY, env=user) == "1\n"
