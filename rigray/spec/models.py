"""What an author may say about models, and about the nodes that call them."""

from __future__ import annotations

from typing import Any

from rigray.spec.fields import Number, Positive, Schema, ServiceSpec, Text
from rigray.spec.nodes import NodeSpec

DEFAULT_MODEL = "default"


class ModelSpec(ServiceSpec):
    """A model at an OpenAI-compatible endpoint."""

    model: Text
    base_url: str | None = None
    """By default, `OPENAI_BASE_URL` as it is at deploy."""
    api_key: Text | None = None
    """By default, `OPENAI_API_KEY`."""


class LlmSpec(NodeSpec):
    """Asks a model, and gives its text or data that fits `response_schema`."""

    runner = "rigray.nodes.llm:LlmNode"
    template_keys = ("system", "prompt")
    takes_value = False

    model: Text = DEFAULT_MODEL
    system: Text | None = None
    prompt: Text = "{{ value }}"
    temperature: Number | None = None
    max_tokens: Positive | None = None
    response_schema: Schema | None = None

    def uses(self) -> dict[str, list[str] | None]:
        return {"models": [self.model]}

    def output_json_schema(self) -> dict[str, Any] | None:
        return self.response_schema or {"type": "string"}
