"""Finds node types, tool types, memories and event sources by name: the built-in ones, then plugins."""

import functools
import pkgutil
from typing import Any

from rigray.errors import suggest

BUILT_IN: dict[str, dict[str, str]] = {
    "nodes": {
        "function": "rigray.spec.nodes:FunctionSpec",
        "template": "rigray.spec.nodes:TemplateSpec",
        "aggregator": "rigray.spec.nodes:AggregatorSpec",
        "topology": "rigray.spec.federation:TopologyNodeSpec",
        "llm": "rigray.spec.models:LlmSpec",
        "router": "rigray.spec.models:RouterSpec",
        "agent": "rigray.spec.agents:AgentSpec",
        "tool": "rigray.spec.tools:ToolNodeSpec",
        "http": "rigray.spec.tools:HttpNodeSpec",
        "retriever": "rigray.spec.memory:RetrieverSpec",
        "human": "rigray.spec.people:HumanSpec",
    },
    "tools": {
        "function": "rigray.spec.tools:FunctionToolSpec",
        "http": "rigray.spec.tools:HttpToolSpec",
        "mcp": "rigray.spec.tools:McpToolSpec",
    },
    "memory": {
        "sqlite": "rigray.spec.memory:SqliteMemorySpec",
        "pgvector": "rigray.spec.memory:PgvectorMemorySpec",
    },
    "sources": {
        "webhook": "rigray.spec.events:WebhookSourceSpec",
        "timer": "rigray.spec.events:TimerSourceSpec",
        **dict.fromkeys(("redis", "rabbitmq", "kafka"), "rigray.spec.events:BrokerSourceSpec"),
    },
    "sinks": {
        "webhook": "rigray.spec.events:WebhookSinkSpec",
        **dict.fromkeys(("redis", "rabbitmq", "kafka"), "rigray.spec.events:BrokerSinkSpec"),
    },
}
"""For each group, the spec class of each type. A plugin adds to a group with an entry point in `rigray.GROUP`."""


@functools.cache
def known(group: str) -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=f"rigray.{group}")} | BUILT_IN.get(group, {})


def find(group: str, name: object) -> Any:
    """Return a type's spec class, or raise ValueError with the nearest name."""
    target = BUILT_IN.get(group, {}).get(str(name)) or known(group).get(str(name))
    if target is None:
        raise ValueError(f'there is no type "{name}".{suggest(name, known(group))}')
    return pkgutil.resolve_name(target)
