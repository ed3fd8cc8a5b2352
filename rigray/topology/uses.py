"""Finds the models, tools, memories and spokes that each node may reach, and reports those that do not exist."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rigray.errors import suggest
from rigray.spec.expressions import BadExpression, Template
from rigray.spec.models import DEFAULT_MODEL, ModelSpec
from rigray.spec.nodes import NodeSpec
from rigray.topology.problems import Problems

if TYPE_CHECKING:
    from rigray.topology.resolve import Resolved, ResolvedNode

MODEL_VARIABLES = ("RIGRAY_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY")
_KEY_OF_SECTION = {"models": "model", "tools": "tools", "memory": "memory"}


def resolve_uses(resolved: Resolved, problems: Problems, *, strict: bool) -> None:
    for node in resolved.nodes.values():
        for version in node.versions(with_scorer=True):
            for section, names in version.spec.uses().items():
                if section == "spokes":
                    version.uses[section] = _spokes(resolved, node.spec.id)
                else:
                    _Finder(resolved, version, problems, strict).add(section, names)
            for key, message in version.spec.check_uses(version.uses):
                problems.add((*version.path, key), f'node "{version.spec.id}" {message}')
    if (budget := resolved.settings.budget) and budget.cost is not None:
        used = [version.uses.get("models", {}) for node in resolved.nodes.values() for version in node.versions()]
        for name in sorted({name for models in used for name, model in models.items() if not model["price"]}):
            remedy = "Give it a price under models, such as {input: 0.15, output: 0.6}"
            problems.add(("budget", "cost"), f'the cost budget cannot count model "{name}". {remedy}')


def _spokes(resolved: Resolved, hub: str) -> dict[str, Any]:
    """Describe the nodes that a hub may call, for a model to choose from."""
    spokes = [resolved.nodes[id].spec for source, id in resolved.graph.calls if source == hub and id in resolved.nodes]
    described = {}
    for spec in spokes:
        tool = resolved.sections["tools"].get(getattr(spec, "tool", ""))
        doc = getattr(getattr(spec, "code", None), "doc", "") or getattr(tool, "description", "")
        schema = spec.input_json_schema() or getattr(tool, "input_schema", None)
        if spec.input is not None or spec.for_each:
            schema = None
        elif _takes_nothing(spec):
            schema = {"type": "object", "properties": {}}
        described[spec.id] = {"description": spec.description or doc, "input_schema": schema}
    return described


def _takes_nothing(spec: NodeSpec) -> bool:
    """Say whether a node makes no use of the value with which it is called."""
    if spec.lock:
        return False
    if code := getattr(spec, "code", None):
        return code.returns is not None and code.accepts is None  # `returns` is None if it was not inspected
    try:
        return not spec.takes_value and not any("value" in Template(source).reads for _, source in spec.templates())
    except BadExpression:  # which has been reported
        return False


class _Finder:
    def __init__(self, resolved: Resolved, node: ResolvedNode, problems: Problems, strict: bool) -> None:
        self._sections = resolved.sections
        self._environment = resolved.keys.get("environment", {})
        self._node = node
        self._problems = problems
        self._strict = strict

    def add(self, section: str, names: list[str] | None) -> None:
        required = names is not None
        if names is None:
            names = [*self._sections[section], *[DEFAULT_MODEL] * (section == "models")]
        found = self._node.uses.setdefault(section, {})
        for name in names:
            for member, spec in self._find(section, name, required=required).items():
                if member not in found and spec is not None:
                    found[member] = spec.model_dump(mode="json")
                    if section == "models" and member not in (entries := self._sections[section]) and len(entries) == 1:
                        found[member]["entry"] = next(iter(entries))  # its rate limits go by that name
                    for other_section, others in spec.needs().items():
                        self.add(other_section, others)

    def _find(self, section: str, name: str, *, required: bool) -> dict[str, Any]:
        """Return the entry of that name, or the members of the group of that name."""
        entries = self._sections[section]
        if section == "models":
            return {name: self._model(name, required=required)}
        if name in entries:
            return {name: entries[name]}
        members = {member: spec for member, spec in entries.items() if name in getattr(spec, "groups", ())}
        if not members:
            self._report(section, f'uses "{name}", but {section} has no such entry.{suggest(name, entries)}')
        return members

    def _model(self, name: str, *, required: bool) -> ModelSpec | None:
        models, environment = self._sections["models"], self._environment
        spec: ModelSpec | None = models.get(name)
        if spec is None and name == DEFAULT_MODEL and len(models) == 1:
            spec = next(iter(models.values()))
        elif spec is None and name == DEFAULT_MODEL and "RIGRAY_MODEL" in environment:
            spec = ModelSpec(model=environment["RIGRAY_MODEL"])
        elif spec is None and name not in ("", DEFAULT_MODEL) and not models:
            spec = ModelSpec(model=name)
        if spec is None:
            if name != DEFAULT_MODEL:
                self._report("models", f'uses "{name}", but models has no such entry.{suggest(name, models)}')
            elif required and self._strict:
                self._report("models", "needs a model. Set RIGRAY_MODEL, or add one named default under models")
            return None
        if spec.base_url is not None:  # the key for one endpoint is never sent to another
            return spec
        key = spec.api_key or environment.get("OPENAI_API_KEY")
        if key is None and "OPENAI_BASE_URL" not in environment and required and self._strict:
            self._report("models", "needs a key or another endpoint. Set OPENAI_API_KEY or OPENAI_BASE_URL")
        return spec.model_copy(update={"base_url": environment.get("OPENAI_BASE_URL"), "api_key": key})

    def _report(self, section: str, message: str) -> None:
        self._problems.add((*self._node.path, _KEY_OF_SECTION[section]), f'node "{self._node.spec.id}" {message}')
