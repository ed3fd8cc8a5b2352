"""The `aggregator` node: combines the branches of a join, in the order of their edges, or the items of a list."""

from collections import Counter
from typing import Any

from rigray.errors import StepError
from rigray.nodes.setup import NodeSetup
from rigray.spec.values import as_text, digest


class AggregatorNode:
    """Applies its `strategy`. All but `list` leave out nulls."""

    def __init__(self, setup: NodeSetup) -> None:
        self._strategy = setup.config["strategy"]
        self._separator = setup.config["separator"]

    async def __call__(self, value: Any) -> Any:
        parts = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
        if self._strategy == "list":
            return parts
        parts = [part for part in parts if part is not None]
        if self._strategy == "merge":
            return _merge(parts)
        if self._strategy == "concat":
            if parts and all(isinstance(part, list) for part in parts):
                return [item for part in parts for item in part]
            return self._separator.join(map(as_text, parts))
        if self._strategy == "vote" and parts:
            names = [digest(part) for part in parts]
            return parts[names.index(Counter(names).most_common(1)[0][0])]
        return parts[0] if parts else None


def _merge(parts: list[Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for part in parts:
        if not isinstance(part, dict):
            raise StepError(f"merge needs dicts, and got {as_text(part)[:80]!r}", "bad_input", final=True)
        merged.update(part)
    return merged
