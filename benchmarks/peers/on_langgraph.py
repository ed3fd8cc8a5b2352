"""The workloads' graphs on LangGraph, without checkpoints and with its SQLite saver."""

import contextlib
import itertools
import operator
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks import work
from benchmarks.workloads import CHAIN, MODEL_NODES, MODEL_URL, Runner


class Value(TypedDict):
    value: Any


class Branches(Value):
    long: int


class Items(Value):
    results: Annotated[list[int], operator.add]


def _line(state: type, function: Callable[[Any], Awaitable[Any]], length: int = CHAIN) -> StateGraph:
    async def node(state: Value) -> dict[str, Any]:
        return {"value": await function(state["value"])}

    graph, names = StateGraph(state), [f"n{i}" for i in range(length)]
    for source, target in itertools.pairwise([START, *names]):
        graph.add_node(target, node).add_edge(source, target)
    return graph


def chain() -> tuple[StateGraph, str]:
    return _line(Value, work.add_one), "value"


def staggered() -> tuple[StateGraph, str]:
    return _line(Value, work.add_one_staggered), "value"


def map() -> tuple[StateGraph, str]:
    async def node(state: Value) -> dict[str, Any]:
        return {"results": [await work.add_one(state["value"])]}

    async def fan_out(state: Items) -> list[Send]:
        return [Send("add_one", {"value": item}) for item in state["value"]]

    return StateGraph(Items).add_node("add_one", node).add_conditional_edges(START, fan_out), "results"


def uneven() -> tuple[StateGraph, str]:
    async def long(state: Branches) -> dict[str, Any]:
        return {"long": await work.add_one_in_500_ms(state["value"])}

    async def total(state: Branches) -> dict[str, Any]:
        return {"value": await work.total(state["value"], state["long"])}

    graph = _line(Branches, work.add_one_in_50_ms).add_node("slow", long).add_node("total", total)
    return graph.add_edge(START, "slow").add_edge([f"n{CHAIN - 1}", "slow"], "total"), "value"


def llm() -> tuple[StateGraph, str]:
    from langchain_openai import ChatOpenAI  # here, so that the other graphs do not pay for it
    from openai import DefaultAioHttpClient

    client = DefaultAioHttpClient()  # which openai advises for many requests at once
    model = ChatOpenAI(model="counter", base_url=os.environ[MODEL_URL], api_key="unused", http_async_client=client)

    async def ask(value: str) -> Any:
        return (await model.ainvoke(f"Add one to {value}")).content

    return _line(Value, ask, MODEL_NODES), "value"


@contextlib.asynccontextmanager
async def in_memory(graph: str, folder: Path) -> AsyncIterator[Runner]:
    builder, field = globals()[graph]()
    app = builder.compile()

    async def run(value: Any) -> Any:
        return (await app.ainvoke({"value": value}))[field]

    yield run


@contextlib.asynccontextmanager
async def with_sqlite(graph: str, folder: Path) -> AsyncIterator[Runner]:
    builder, field = globals()[graph]()
    async with AsyncSqliteSaver.from_conn_string(str(folder / "langgraph.db")) as saver:
        app = builder.compile(checkpointer=saver)

        async def run(value: Any) -> Any:
            config = {"configurable": {"thread_id": uuid.uuid4().hex}}
            return (await app.ainvoke({"value": value}, config, durability="sync"))[field]

        yield run
