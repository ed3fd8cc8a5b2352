"""Graphs for both sides of a federation. Run as a program, it is a callee with a Ray of its own."""

import asyncio
import contextlib
import sys

import rigray
from rigray.events.federation import serve_exports
from rigray.runtime.loops import LoopThread
from tests.support import Tally


def doubler(tally, version="v1"):
    async def double(n: int):
        tally.add(f"began {n}")
        if n >= 100:
            await tally.gate()
        if n == 13 and tally.count("began 13") == 1:
            raise ValueError("unlucky")
        tally.add(f"ended {n}")
        return {"twice": "many" if n == 7 else 2 * n, "version": version}

    return double


def callee(tally, via=None):
    exports = {"input": "integer", "output": {"twice": "integer"}, "via": via}
    graph = rigray.TopologyGraph("callee", exports=exports)
    graph.add_node("double", doubler(tally), pool=100)
    return graph


def caller(via=None, **keys):
    graph = rigray.TopologyGraph("caller")
    graph.add_node("ask", type="topology", deployment="callee", via=via, **keys)
    return graph


@contextlib.contextmanager
def serving(app, via):
    """Serve a deployment's exports, as `rigray serve` does."""

    async def start():
        return asyncio.create_task(serve_exports(app, {"exports": {"via": via and {"type": None, **via}}}))

    async def stop():
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    thread = LoopThread("exports")
    task = thread.run(start())
    try:
        yield
    finally:
        thread.run(stop())
        thread.stop()


if __name__ == "__main__":
    tally, via = Tally(sys.argv[1]), {"url": sys.argv[2], "topic": sys.argv[3]}
    with rigray.deploy(callee(tally, via)) as app, serving(app, via):
        tally.add("serving")
        for version in sys.stdin:
            app.swap("double", doubler(tally, version.strip()))
            tally.add("swapped")
