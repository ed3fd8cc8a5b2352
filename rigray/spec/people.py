"""What an author may say about the `human` node."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field

from rigray.spec.fields import Duration, Schema, Text
from rigray.spec.nodes import NodeSpec


class HumanSpec(NodeSpec):
    """Asks a person, and gives the answer. The run is parked meanwhile."""

    runner = "rigray.nodes.human:HumanNode"
    template_keys = ("prompt",)
    takes_value = False

    prompt: Text = "{{ value }}"
    response_schema: Schema | None = None
    """An answer that does not fit is refused, and the question stays open."""
    deadline: Annotated[Duration, Field(gt=0)] | None = None
    """With no answer after so long, the step fails with `no_answer`."""

    def output_json_schema(self) -> dict[str, Any] | None:
        return self.response_schema
