"""Compares two versions of a tool's contract, and says which changes can break a node that uses it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rigray.spec.values import encode

Schema = dict[str, Any]
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_EXACT = ("pattern", "format", "multipleOf", "uniqueItems", "allOf", "not", "if", "prefixItems", "patternProperties")
_EFFECTS = ("none", "idempotent", "once")


@dataclass(frozen=True)
class Change:
    """One difference between two contracts."""

    tool: str
    text: str
    breaking: bool
    required: str | None = None
    """The argument that has become required, if that is the change."""
    removed: str | None = None
    """The argument that is no longer taken, if that is the change."""

    def breaks(self, arguments: Any) -> bool:
        """Say whether it can break a node, whose `arguments` are a dict if it is known by which names it calls."""
        if isinstance(arguments, dict) and self.required:
            return self.required not in arguments
        if isinstance(arguments, dict) and self.removed:
            return self.removed in arguments
        return self.breaking


def compare(name: str, old: dict[str, Any] | None, new: dict[str, Any] | None) -> list[Change]:
    """List the differences between two contracts. None is a tool that does not exist."""
    if old is None or new is None:
        return [Change(name, "is new" if new else "is gone", breaking=new is None)]
    changes = []
    for key in [key for key in new if key in old and old[key] != new[key]]:
        if key.endswith("_schema"):
            schemas = (old[key] or {}, new[key] or {})
            found = list(_Walk(name, *schemas, is_input=key == "input_schema").changes())
            changes += found or [Change(name, f"{key} changes compatibly", breaking=False)]
            continue
        breaking = key == "effect" and _EFFECTS.index(new[key]) > _EFFECTS.index(old[key])
        breaking |= key in ("groups", "sensitive") and bool(set(old[key]) - set(new[key]))
        breaking |= key == "requires" and bool(set(new[key]) - set(old[key]))
        changes.append(Change(name, f"{key} was {_shown(old[key])} and is {_shown(new[key])}", breaking))
    return changes


class _Walk:
    """Finds what may be sent but is not accepted: old arguments by the new tool, or new results by old readers."""

    def __init__(self, tool: str, old: Schema, new: Schema, *, is_input: bool) -> None:
        self._tool = tool
        self._is_input = is_input
        self._sent, self._accepted = (old, new) if is_input else (new, old)
        self._entered: set[tuple[int, int]] = set()

    def changes(self) -> Iterator[Change]:
        return self._between(self._sent, self._accepted, "arguments" if self._is_input else "result")

    def _between(self, sent: Any, accepted: Any, path: str) -> Iterator[Change]:
        if (pair := (id(sent), id(accepted))) in self._entered:  # a recursive schema
            return
        self._entered.add(pair)
        others = _choices(accepted, self._accepted)
        for one in _choices(sent, self._sent):
            fitting = [other for other in others if _type_fits(one, other)]
            if not fitting:
                kinds = " or ".join(" or ".join(_types(other) or ["anything"]) for other in others)
                kind = " or ".join(_types(one) or ["anything"])
                yield self._change(
                    f"{path} no longer takes {kind}, only {kinds}"
                    if self._is_input
                    else f"{path} was {kinds} and can now be {kind}"
                )
            else:
                yield from min((list(self._within(one, other, path)) for other in fitting), key=len)
        self._entered.remove(pair)

    def _within(self, sent: Schema, accepted: Schema, path: str) -> Iterator[Change]:
        allowed, given = _listed(accepted), _listed(sent)
        if allowed is not None and (given is None or any(value not in allowed for value in given)):
            yield self._differs(path, "choices", given, allowed)
        for key in (*_LOWER, *_UPPER, *_EXACT):
            ours, theirs = sent.get(key), accepted.get(key)
            if theirs is not None and (
                ours is None or (ours < theirs if key in _LOWER else ours > theirs if key in _UPPER else ours != theirs)
            ):
                yield self._differs(path, key, ours, theirs)
        if "items" in accepted and "array" in (_types(sent) or ["array"]):
            yield from self._between(sent.get("items"), accepted["items"], f"{path}[]")
        if "object" in (_types(sent) or ["object"]):
            yield from self._fields(sent, accepted, path)

    def _fields(self, sent: Schema, accepted: Schema, path: str) -> Iterator[Change]:
        ours, theirs = sent.get("properties", {}), accepted.get("properties", {})
        is_argument = path == "arguments"
        for name in dict.fromkeys([*ours, *theirs, *accepted.get("required", ())]):
            where = f"{path}.{name}"
            if not self._is_input and name in theirs and name not in ours:
                yield self._change(f"{where} is gone")
            elif name in accepted.get("required", ()) and name not in sent.get("required", ()):
                text = f"{where} is now required" if self._is_input else f"{where} can now be missing"
                yield self._change(text, required=name if is_argument else None)
            if name in ours and name in theirs:
                yield from self._between(ours[name], theirs[name], where)
            elif self._is_input and name in ours and accepted.get("additionalProperties") is False:
                yield self._change(f"{where} is no longer taken", removed=name if is_argument else None)
        extra, allowed = sent.get("additionalProperties", True), accepted.get("additionalProperties", True)
        if extra is not False and isinstance(allowed, dict):
            yield from self._between(extra, allowed, f"{path}.*")
        elif extra is not False and allowed is False and self._is_input:
            yield self._change(f"{path} no longer takes fields that it does not name")

    def _differs(self, path: str, what: str, sent: Any, accepted: Any) -> Change:
        old, new = (sent, accepted) if self._is_input else (accepted, sent)
        return self._change(f"{path}: {what} was {_shown(old)} and is {_shown(new)}")

    def _change(self, text: str, *, required: str | None = None, removed: str | None = None) -> Change:
        return Change(self._tool, text, True, required, removed)


def _choices(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """Split a union into schemas of one type each."""
    if not isinstance(schema, dict) or depth > 32:
        return [{}]
    if "$ref" in schema:
        target: Any = root
        for key in schema["$ref"].split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return _choices(target, root, depth + 1)
    rest = {key: part for key, part in schema.items() if key not in ("anyOf", "oneOf")}
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [rest | choice for option in options for choice in _choices(option, root, depth + 1)]
    return [{**schema, "type": kind} for kind in _types(schema)] or [schema]


def _types(schema: Schema) -> list[str]:
    kinds = schema.get("type", [])
    return kinds if isinstance(kinds, list) else [kinds]


def _type_fits(sent: Schema, accepted: Schema) -> bool:
    pair = (sent.get("type"), accepted.get("type"))
    return pair[1] is None or pair[0] == pair[1] or pair == ("integer", "number")


def _listed(schema: Schema) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _shown(data: Any) -> str:
    text = "unset" if data in (None, "") else encode(data).decode()
    return text if len(text) <= 60 else f"{text[:59]}…"
