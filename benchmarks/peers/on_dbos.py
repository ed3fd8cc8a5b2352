"""The chain on DBOS: a workflow of ten steps, on SQLite."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path

from dbos import DBOS

from benchmarks import work
from benchmarks.workloads import CHAIN, Runner


@DBOS.step()
async def add_one(value: int) -> int:
    return await work.add_one(value)


@DBOS.workflow()
async def chain(value: int) -> int:
    for _ in range(CHAIN):
        value = await add_one(value)
    return value


@contextlib.asynccontextmanager
async def start(graph: str, folder: Path) -> AsyncIterator[Runner]:
    with contextlib.closing(sqlite3.connect(path := folder / "dbos.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")  # as the others have: faster than its default, and as durable
    DBOS(config={"name": graph, "system_database_url": f"sqlite:///{path}", "log_level": "ERROR", "enable_otlp": False})
    DBOS.launch()
    try:
        yield chain
    finally:
        DBOS.destroy()
