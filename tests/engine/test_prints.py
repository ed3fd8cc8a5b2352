"""What a node prints reaches the caller's process once, and before the run's result does."""

import asyncio
import io
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import click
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


def test_click_takes_it_for_the_text_stream_that_it_is(on_ray, screen):
    app = on_ray(TopologyGraph("prints").add_node("say", lambda x: click.echo(x)))
    shown = screen()
    app.run("hello")
    assert shown.getvalue() == "hello\n"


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
    app.map(["a", "b"])
    assert sorted(shown.getvalue().split()) == ["aa", "bb"]


def test_it_comes_once_and_in_time_after_a_graph_is_deployed_again(on_ray, screen):
    graph = TopologyGraph("prints").add_node("say", lambda x: print(x))
    first, again = on_ray(graph), on_ray(graph)
    shown = screen()
    with rigray.connect("prints"):
        for count, app in enumerate([again, first], start=1):
            app.run("hello")
            app.submit("bye").result()
            assert shown.getvalue() == "hello\nbye\n" * count
    again.close()
    assert first.run("still here") is None


def test_the_nodes_own_threads_keep_their_lines_apart_and_lose_none(on_ray, screen):
    def say(x):
        print("one", end=" ")
        with ThreadPoolExecutor(1) as thread:
            thread.submit(print, "other", flush=True).result()
            print("line")
            thread.submit(print, "unended", end="").result()

    app = on_ray(TopologyGraph("prints").add_node("say", say))
    shown = screen()
    app.run()
    assert shown.getvalue() == "other\none line\nunended"


def test_secrets_are_masked_over_several_lines_and_in_the_nodes_own_threads(on_ray, screen, monkeypatch):
    @rigray.tool(effect="none", sensitive=["address"])
    def ship(address: str) -> None:
        """Ship it."""

    def say(address, ctx):
        ctx.tool("ship", address=address)
        print(address, os.environ["SHOP_KEY"])
        with ThreadPoolExecutor(1) as thread:
            thread.submit(print, address).result()

    monkeypatch.setenv("SHOP_API_KEY", "first-half-1111\nsecond-half-2222")
    graph = TopologyGraph("prints", tools=[ship])
    app = on_ray(graph.add_node("say", say, tools=["ship"], runtime_env={"env_vars": {"SHOP_KEY": "${SHOP_API_KEY}"}}))
    shown = screen()
    app.run("12 Baker Street\nLondon")
    assert shown.getvalue() == "[redacted] [redacted]\n[redacted]\n"


def test_a_screen_that_lacks_a_character_or_is_closed_costs_no_result(on_ray, monkeypatch):
    app = on_ray(TopologyGraph("prints").add_node("say", lambda x: print(x) or x))
    link = app.connection._link
    monkeypatch.setattr(sys, "stdout", narrow := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert app.run("é你") == "é你"
    assert narrow.buffer.getvalue() == b"\xe9\\u4f60\n"
    narrow.close()
    assert list(app.imap(range(50))) == list(range(50))
    assert app.connection._link is link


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
