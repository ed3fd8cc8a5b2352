"""Makes regular tool calls out of the forms in which compatible servers send them."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import msgspec

from rigray.models.structured import NOT_JSON, outermost_json, parse_json, unfenced
from rigray.spec.values import as_text, digest

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_MARKS = re.compile(r"^(\[TOOL_CALLS\]|<\|python_tag\|>)")


class ToolCall(msgspec.Struct, frozen=True, omit_defaults=True):
    """A model's request for a tool. If the arguments are broken they are None, and `problem` says why."""

    id: str
    name: str
    arguments: dict[str, Any] | None
    problem: str | None = None
    extra: dict[str, Any] | None = None
    """What the server attached, and wants back with the conversation."""


@dataclass
class Draft:
    """A call as far as it has arrived."""

    id: str = ""
    index: Any = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Any] | None = None

    @property
    def is_whole(self) -> bool:
        """Whether its arguments are complete JSON."""
        return parse_json("".join(self.arguments)) is not NOT_JSON


def draft_of(given: dict[str, Any]) -> Draft:
    """Read one call, or one fragment of a streamed call."""
    function = given["function"] if isinstance(given.get("function"), dict) else given
    arguments = as_text(function.get("arguments", function.get("parameters")))
    extra = given["extra_content"] if isinstance(given.get("extra_content"), dict) else None
    return Draft(as_text(given.get("id")), given.get("index"), as_text(function.get("name")), [arguments], extra)


def add_fragment(drafts: list[Draft], part: Draft) -> None:
    """Join a streamed fragment to its call. Servers leave out, repeat and reuse both indexes and ids."""
    same_place = [draft for draft in drafts if part.index is None or draft.index == part.index]
    candidates = [draft for draft in same_place if part.id and draft.id == part.id] or same_place
    draft = candidates[-1] if candidates else drafts[-1] if drafts and not (part.name or part.id) else None
    if draft is None or _begins_another(draft, part):
        drafts.append(part)
        return
    draft.id, draft.extra = draft.id or part.id, draft.extra or part.extra
    draft.name = part.name if part.name.startswith(draft.name) else draft.name + part.name
    draft.arguments += part.arguments


def _begins_another(draft: Draft, part: Draft) -> bool:
    if not (part.name and draft.name):
        return False
    if part.id and draft.id and part.id != draft.id:
        return part.name != draft.name or part.index is None or not any(draft.arguments) or draft.is_whole
    if part.name != draft.name:
        return any(draft.arguments)
    # The same name, and no other id: only new arguments after whole ones make a second call.
    return part.arguments[0].lstrip()[:1] == "{" and draft.is_whole and not _repeats(draft, part)


def _repeats(draft: Draft, part: Draft) -> bool:
    return parse_json("".join(draft.arguments)) in ({}, parse_json(part.arguments[0]))


def drafts_in_text(text: str, offered: Collection[str]) -> tuple[str, list[Draft]]:
    """Find calls that the server left in the text, if that ends with tagged calls or is nothing but calls."""
    stripped = text.strip()
    if _OPEN in stripped and (stripped.endswith(_CLOSE) or stripped.startswith(_OPEN)):
        before, *blocks = stripped.split(_OPEN)
        return before.strip(), [_tagged(block.strip().removesuffix(_CLOSE)) for block in blocks]
    data = parse_json(unfenced(_MARKS.sub("", stripped)))
    items = data if isinstance(data, list) else [data]
    if items and all(_is_call(item, offered) for item in items):
        return "", [draft_of(item) for item in items]
    return text, []


def _tagged(block: str) -> Draft:
    if isinstance(data := parse_json(block), dict):
        return draft_of(data)
    name = re.search(r'"name"\s*:\s*"([^"]*)"', block)
    return Draft(name=name[1] if name else "", arguments=[block or _OPEN])


def _is_call(item: Any, offered: Collection[str]) -> bool:
    if not isinstance(item, dict) or not item.keys() <= {"id", "type", "function", "name", "arguments", "parameters"}:
        return False
    draft = draft_of(item)
    return draft.name in offered and any(draft.arguments)


def finish(drafts: list[Draft], offered: Collection[str], salt: str) -> list[ToolCall]:
    """Read the arguments, and give each call an id of its own."""
    calls: dict[str, ToolCall] = {}
    for number, draft in enumerate(drafts):
        if not (draft.name or any(draft.arguments)):
            continue
        id = draft.id if draft.id and draft.id not in calls else digest([salt, number], 9)  # some servers demand 9
        name = draft.name.strip()
        if name not in offered and name.removeprefix("functions.") in offered:
            name = name.removeprefix("functions.")
        arguments = _read_arguments(draft.arguments)
        shown = "".join(draft.arguments)[:200]
        problem = None if arguments is not None else f"the arguments are not one valid JSON object: {shown}"
        calls[id] = ToolCall(id, name, arguments, problem, draft.extra)
    return list(calls.values())


def _read_arguments(parts: list[str]) -> dict[str, Any] | None:
    """Undo only what is plainly a matter of transport. Nothing is repaired, since a guess could run a tool."""
    text = unfenced("".join(parts))
    data = parse_json(text) if text else None
    if isinstance(data, str):  # encoded twice
        data = parse_json(data) if data else None
    if data is NOT_JSON:
        data = _without_repeats(text, [part for part in parts if part])
    return {} if data is None else data if isinstance(data, dict) else None


def _without_repeats(text: str, parts: list[str]) -> Any:
    """Read arguments that came after an empty `{}`, or twice, or with each fragment repeating those before it."""
    if all(parts[-1].startswith(part) for part in parts):
        return parse_json(parts[-1])
    spans = [span for _, span in outermost_json(text)]
    objects = [data for data in map(parse_json, spans) if data != {}] or [{}]
    return objects[0] if "".join(spans) == text and all(data == objects[0] for data in objects) else NOT_JSON
