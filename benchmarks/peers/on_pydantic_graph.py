"""The workloads' graphs on pydantic-graph, with its builder and without its tracing."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from pydantic_graph import GraphBuilder, Step, StepContext, reduce_list_append

from benchmarks import work
from benchmarks.workloads import CHAIN, Runner


def _step(builder: GraphBuilder, name: str, function: Callable[[Any], Awaitable[Any]]) -> Step:
    async def call(context: StepContext) -> Any:
        return await function(context.inputs)

    return builder.step(call, node_id=name)


def _line(builder: GraphBuilder, function: Callable[[int], Awaitable[int]]) -> Step:
    steps = [_step(builder, f"n{number}", function) for number in range(CHAIN)]
    for source, target in itertools.pairwise([builder.start_node, *steps]):
        builder.add_edge(source, target)
    return steps[-1]


def chain(builder: GraphBuilder) -> Step:
    return _line(builder, work.add_one)


def staggered(builder: GraphBuilder) -> Step:
    return _line(builder, work.add_one_staggered)


def map(builder: GraphBuilder) -> Step:
    async def in_order(values: list[int]) -> list[int]:
        return sorted(values)  # a join gives them as they ended

    add_one, last = _step(builder, "add_one", work.add_one), _step(builder, "in_order", in_order)
    join = builder.join(reduce_list_append, initial_factory=list)
    builder.add_mapping_edge(builder.start_node, add_one)
    builder.add(builder.edge_from(add_one).to(join), builder.edge_from(join).to(last))
    return last


def uneven(builder: GraphBuilder) -> Step:
    short, long = _line(builder, work.add_one_in_50_ms), _step(builder, "long", work.add_one_in_500_ms)
    join = builder.join(reduce_list_append, initial_factory=list)
    total = _step(builder, "total", lambda values: work.total(*values))
    builder.add_edge(builder.start_node, long)
    builder.add(builder.edge_from(short, long).to(join), builder.edge_from(join).to(total))
    return total


@contextlib.asynccontextmanager
async def start(graph: str, folder: Path) -> AsyncIterator[Runner]:
    builder = GraphBuilder(name=graph, input_type=object, output_type=object, auto_instrument=False)
    builder.add_edge(globals()[graph](builder), builder.end_node)
    app = builder.build()
    yield lambda value: app.run(inputs=value)
