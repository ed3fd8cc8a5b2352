"""What an author may say about a node that starts a child run."""

from __future__ import annotations

from typing import Any, Self

from pydantic import model_validator

from rigray.spec.nodes import NodeSpec


class TopologyNodeSpec(NodeSpec):
    """Starts a child run of an included topology."""

    runner = "rigray.nodes.topology:TopologyNode"

    file: str | None = None
    graph: dict[str, Any] | None = None
    """A topology written in place."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.graph is None and self.file is None:
            raise ValueError("a topology node needs a file or a graph")
        return self
