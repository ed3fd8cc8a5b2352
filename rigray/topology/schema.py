"""The JSON Schema of a topology file, for editors."""

import ast
import functools
import inspect
import itertools
import sys
from typing import Any

from pydantic import AliasChoices
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from rigray.spec import registry
from rigray.spec.document import TYPED_SECTIONS, EdgeSpec, Settings

_INTERNAL = ("code", "environment")
_INCLUDE = {"type": "object", "required": ["$include"]}
_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_IDS = {"type": ["string", "array"], "items": {"type": "string"}}


class _Described(GenerateJsonSchema):
    """Describes each key by its docstring. Pydantic would read those at import, which every command would pay for."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        described = super().model_schema(schema)
        notes = {name: text for base in reversed(schema["cls"].__mro__) for name, text in _docstrings(base).items()}
        for name, text in notes.items():
            alias = getattr(schema["cls"].model_fields.get(name), "validation_alias", None)
            key = alias.choices[0] if isinstance(alias, AliasChoices) else name
            if (field := described.get("properties", {}).get(key)) is not None:
                field.setdefault("description", text)
        return described


@functools.cache
def _docstrings(kind: type) -> dict[str, str]:
    try:
        tree = ast.parse(inspect.getsource(sys.modules[kind.__module__]))
    except OSError, TypeError:  # it has no source
        return {}
    return {
        ast.unparse(field.target): inspect.cleandoc(str(note.value.value))
        for definition in tree.body
        if isinstance(definition, ast.ClassDef) and definition.name == kind.__name__
        for field, note in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr) and isinstance(note.value, ast.Constant)
    }


def topology_schema() -> dict[str, Any]:
    """Describe every key of every type that is installed."""
    groups = {
        group: {name: registry.find(group, name) for name in registry.known(group)}
        for group in ("nodes", *TYPED_SECTIONS)
    }
    models: list[Any] = [Settings, EdgeSpec, *(kind for kinds in groups.values() for kind in kinds.values())]
    refs, schema = models_json_schema([(model, "validation") for model in models], schema_generator=_Described)
    definitions = schema["$defs"]

    def one_of(group: str) -> dict[str, Any]:
        choices = [
            {**refs[kind, "validation"], "properties": {"type": {"const": name}}}
            for name, kind in groups[group].items()
        ]
        return {"anyOf": [*choices, _INCLUDE]}

    top, edge = definitions.pop("Settings"), definitions["EdgeSpec"]
    top["required"] = []
    definitions["FunctionSpec"]["required"].remove("type")
    edge["properties"].update({"from": _IDS, "to": _IDS, "calls": _IDS})
    edge["required"] = ["from"]
    top["properties"]["$schema"] = {"type": "string"}
    top["properties"]["nodes"] = {"type": "array", "items": one_of("nodes")}
    top["properties"]["edges"] = {"type": "array", "items": {"anyOf": [refs[EdgeSpec, "validation"], _INCLUDE]}}
    for section in TYPED_SECTIONS:
        top["properties"][section] = {"type": "object", "additionalProperties": one_of(section)}
    for definition in (top, *definitions.values()):
        _allow_other_spellings(definition)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **top,
        "title": "rigray topology",
        "$defs": definitions,
    }


def _allow_other_spellings(definition: dict[str, Any]) -> None:
    """Any key may be written in camelCase, and any value may be a variable or an include."""
    fields = {}
    for name, field in definition.get("properties", {}).items():
        if name not in _INTERNAL:
            described = {key: field[key] for key in ("description", "default") if key in field}
            fields[name] = fields[to_camel(name)] = {"anyOf": [field, _VARIABLE, _INCLUDE], **described}
    if fields:
        definition["properties"] = {**fields, "$include": _IDS}
