"""What a picture of a topology shows: its boxes and arrows, before they have places. Also writes them as Mermaid."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rigray.spec.revision import END, START

_Nodes = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Box:
    """A node. `start` and `end`, which are shown only where an edge names them, have no caption."""

    id: str
    caption: str


@dataclass(frozen=True)
class Arrow:
    """An edge, whose kind is `flow`, `loop`, `call`, or `rescue` for a fallback or a compensation."""

    source: str
    target: str
    kind: str
    label: str = ""


@dataclass(frozen=True)
class Diagram:
    """A topology's boxes and arrows, in the order in which they were written."""

    name: str
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]


def diagram_of(document: dict[str, Any]) -> Diagram:
    """Describe a topology's document. It need not be valid: a half-built graph is worth seeing too."""
    nodes = {keys["id"]: keys for keys in document["nodes"]}
    edges = {(keys["from"], keys["to"]): keys for keys in document["edges"] if "to" in keys}
    calls = [Arrow(keys["from"], target, "call") for keys in document["edges"] for target in keys.get("calls", ())]
    arrows = (*_flows(nodes, edges), *calls, *_rescues(nodes))
    captions = {id: _caption(keys) for id, keys in nodes.items()}
    for id in (id for arrow in arrows for id in (arrow.source, arrow.target)):
        captions.setdefault(id, "" if id in (START, END) else "not defined")
    return Diagram(str(document.get("id", "")), tuple(Box(*each) for each in captions.items()), arrows)


def _caption(keys: dict[str, Any]) -> str:
    subject = next((keys[key] for key in ("model", "tool", "memory", "deployment", "strategy") if key in keys), None)
    parts = [str(keys.get("type", "no type")), subject, "for each" if keys.get("for_each") else None]
    return " · ".join(part for part in parts if isinstance(part, str))


def _flows(nodes: _Nodes, edges: dict[tuple[str, str], dict[str, Any]]) -> Iterator[Arrow]:
    routes: dict[tuple[str, str], list[str]] = {}
    for id, keys in nodes.items():
        if isinstance(keys.get("routes"), dict):
            for label, target in [*keys["routes"].items(), ("default", keys.get("default"))]:
                if target is not None:
                    routes.setdefault((id, str(target)), []).append(str(label))
    for pair in {**routes, **edges}:
        keys = edges.get(pair, {})
        loops = keys.get("max_loops")
        parts = [
            ", ".join(routes.get(pair, ())),
            str(keys.get("condition", "")),
            f"up\xa0to\xa0{loops}×" if loops else "",
        ]
        yield Arrow(*pair, "loop" if loops else "flow", " · ".join(filter(None, parts)))


def _rescues(nodes: _Nodes) -> Iterator[Arrow]:
    for id, keys in nodes.items():
        if isinstance(fallback := keys.get("fallback"), dict) and fallback.get("node"):
            yield Arrow(id, str(fallback["node"]), "rescue", "fallback")
        if keys.get("compensate"):
            yield Arrow(id, str(keys["compensate"]), "rescue", "compensate")


def to_mermaid(diagram: Diagram) -> str:
    """Write a flowchart. Nodes are numbered, since an id such as `end` is one of Mermaid's own words."""
    names = {box.id: f"n{number}" for number, box in enumerate(diagram.boxes)}
    lines = ["flowchart TD"]
    for box in diagram.boxes:
        shape = f'["{_quoted(box.id)}<br/>{_quoted(box.caption)}"]' if box.caption else f'(["{box.id}"])'
        lines.append(f"  {names[box.id]}{shape}")
    for arrow in diagram.arrows:
        line = "-.->" if arrow.kind in ("call", "rescue") else "-->"
        label = f'|"{_quoted(arrow.label)}"|' if arrow.label else ""
        lines.append(f"  {names[arrow.source]} {line}{label} {names[arrow.target]}")
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return re.sub(r"""["#$%&<>`|\\*:]""", lambda match: f"#{ord(match[0])};", " ".join(text.split()))
