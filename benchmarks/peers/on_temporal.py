"""The chain on Temporal's development server, with a database file, eager starts, and no workflow sandbox.

With activities, each step is stored before the next starts. Local activities, which Temporal advises for short steps,
are stored together when the run ends, so a crash repeats them all.
"""

import contextlib
import functools
import os
import uuid
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from benchmarks import work
from benchmarks.systems import temporal_server
from benchmarks.workloads import CHAIN, Runner

SERVER_OPTIONS = [
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    "--dynamic-config-value=system.enableEagerWorkflowStart=true",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
]


@activity.defn
async def add_one(value: int) -> int:
    return await work.add_one(value)


@workflow.defn(sandboxed=False)
class Chain:
    @workflow.run
    async def run(self, value: int, is_local: bool) -> int:
        execute = workflow.execute_local_activity if is_local else workflow.execute_activity
        for _ in range(CHAIN):
            value = await execute(add_one, value, start_to_close_timeout=timedelta(minutes=5))
        return value


@contextlib.asynccontextmanager
async def _start(graph: str, folder: Path, is_local: bool) -> AsyncIterator[Runner]:
    os.environ["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=str(temporal_server()),
        dev_server_database_filename=str(folder / "temporal.db"),
        dev_server_log_level="error",
        dev_server_extra_args=SERVER_OPTIONS,
    )
    async with server, Worker(server.client, task_queue=graph, workflows=[Chain], activities=[add_one]):
        yield lambda value: server.client.execute_workflow(
            Chain.run, args=[value, is_local], id=uuid.uuid4().hex, task_queue=graph, request_eager_start=True
        )


activities = functools.partial(_start, is_local=False)
local_activities = functools.partial(_start, is_local=True)
