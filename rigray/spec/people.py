"""What an author may say about the `human` node."""

import re
from typing import Annotated, Any, Self

from pydantic import Field

from rigray.spec.fields import Duration, Schema
from rigray.spec.models import Prompt
from rigray.spec.nodes import NodeSpec


class HumanSpec(NodeSpec):
    """Asks a person, and gives the answer. The run is parked meanwhile."""

    runner = "rigray.nodes.human:HumanNode"
    template_keys = ("prompt",)
    takes_value = False
    only_reads = True
    default_pool = 256

    prompt: Prompt = "{{ value }}"
    response_schema: Schema | None = None
    """An answer that does not fit is refused, and the question stays open. `boolean` if an edge asks if it is true."""
    deadline: Annotated[Duration, Field(gt=0)] | None = None
    """With no answer after so long, the step fails with `no_answer`."""

    def placed(self, *, is_inner: bool, conditions: list[str]) -> Self:
        """Take only true or false where a condition tests the answer itself, since the text "no" would pass."""
        answer = rf"""(output|nodes(\.{self.id}|\[["']{self.id}["']\])\.output)"""
        as_truth = re.compile(rf"(^|\b(and|or|not)\b)[\s(]*{answer}[\s)]*($|\b(and|or)\b)")
        is_approval = self.response_schema is None and any(map(as_truth.search, conditions))
        return self.model_copy(update={"response_schema": {"type": "boolean"}}) if is_approval else self

    def output_json_schema(self) -> dict[str, Any] | None:
        return self.response_schema
