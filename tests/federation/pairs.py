"""Graphs for both sides of a federation. Run as a program, it is a callee with a Ray of its own."""

import sys

import rigray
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


if __name__ == "__main__":
    tally, via = Tally(sys.argv[1]), {"url": sys.argv[2], "topic": sys.argv[3]}
    with rigray.deploy(callee(tally, via)) as app:
        app.serve(port=0)
        tally.add("serving")
        for version in sys.stdin:
            app.swap("double", doubler(tally, version.strip()))
            tally.add("swapped")
