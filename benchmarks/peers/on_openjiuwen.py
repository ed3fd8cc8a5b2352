"""The chain on openJiuwen's workflow engine, logging only errors: by default it logs every step, twice."""

import contextlib
import itertools
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from openjiuwen.core.common.logging.log_config import configure_log_config, get_log_config_snapshot
from openjiuwen.core.workflow import End, Start, Workflow, WorkflowComponent, create_workflow_session

from benchmarks import work
from benchmarks.workloads import CHAIN, Runner


class AddOne(WorkflowComponent):
    async def invoke(self, inputs: Any, session: Any, context: Any) -> dict[str, int]:
        return {"value": await work.add_one(inputs["value"])}


def chain() -> Workflow:
    flow = Workflow().set_start_comp("start", Start(), inputs_schema={"value": "${value}"})
    for source, target in itertools.pairwise(["start", *(f"n{number}" for number in range(CHAIN)), "end"]):
        add, component = (flow.set_end_comp, End()) if target == "end" else (flow.add_workflow_comp, AddOne())
        add(target, component, inputs_schema={"value": f"${{{source}.value}}"})
        flow.add_connection(source, target)
    return flow


@contextlib.asynccontextmanager
async def start(graph: str, folder: Path) -> AsyncIterator[Runner]:
    configure_log_config(get_log_config_snapshot() | {"level": "ERROR"})
    idle: list[Workflow] = []  # runs that share a workflow at one time lose their results, so each borrows one

    async def run(value: int) -> int:
        flow = idle.pop() if idle else chain()
        output = await flow.invoke({"value": value}, create_workflow_session())
        idle.append(flow)
        return output.result["output"]["value"]

    yield run
