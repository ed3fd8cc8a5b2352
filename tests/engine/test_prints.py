"""What a node prints reaches the caller's process once, and before the run's result does."""

import asyncio
import io
import sys
import time

import pytest

import rigray
from rigray import TopologyGraph
from tests.cluster.machines import run, user_environment


class SlowScreen(io.StringIO):
    """So slow that a result which does not wait for the text overtakes it."""

    def write(self, text):
        time.sleep(0.05)
        return super().write(text)


@pytest.fixture
def screen(monkeypatch):
    """Call it in the test itself, since pytest replaces stdout after the fixtures have run."""
    return lambda: monkeypatch.setattr(sys, "stdout", SlowScreen()) or sys.stdout


@pytest.mark.parametrize("kind", ["sync", "async", "batch"])
@pytest.mark.parametrize("end", ["\n", ""])
def test_it_comes_before_the_result(deploy, screen, kind, end):
    def say(x):
        print("hello", x, end=end)
        return x

    async def say_async(x):
        return say(x)

    node, options = {
        "sync": (say, {}),
        "async": (say_async, {}),
        "batch": (lambda xs: [say(x) for x in xs], {"batch_size": 4}),
    }[kind]
    app = deploy(TopologyGraph("prints").add_node("say", node, **options))
    shown = screen()
    app.run("你")
    assert shown.getvalue() == f"hello 你{end}"


def test_the_lines_of_steps_that_share_a_thread_stay_whole(on_ray, screen):
    class Say:
        def __init__(self):
            self.both = asyncio.Barrier(2)

        async def __call__(self, x):
            print(x, end="")
            await self.both.wait()
            print(x)

    app = on_ray(TopologyGraph("prints").add_node("say", Say))
    shown = screen()
    app.map("ab")
    assert sorted(shown.getvalue().split()) == ["aa", "bb"]


def test_it_comes_once_and_in_time_through_each_handle_of_a_process(on_ray, screen):
    graph = TopologyGraph("prints").add_node("say", lambda x: print(x))
    first, again, connected = on_ray(graph), on_ray(graph), rigray.connect("prints")
    shown = screen()
    for count, app in enumerate([again, first, connected], start=1):
        app.run("hello")
        assert shown.getvalue() == "hello\n" * count
    again.close()
    connected.close()
    first.submit("bye").result()
    assert shown.getvalue() == "hello\n" * 3 + "bye\n"


TWICE = """
import rigray

graph = rigray.TopologyGraph("twice").add_node("say", lambda x: print(x))
first, again = rigray.deploy(graph, detached=True), rigray.deploy(graph, detached=True)
again.run("hello")
first.run("bye")
again.shutdown()
"""


def test_it_comes_once_from_a_detached_deployment_that_was_deployed_twice():
    with user_environment() as user:
        assert run(sys.executable, "-c", TWICE, env=user) == "hello\nbye\n"
