"""Writes a diagram as SVG, for notebooks, the workbench and `rigray graph`.

Its colours are attributes, so it stands alone, and a page can override them by class. It has no ids, styles or
scripts, so any number can share a page under a strict content security policy.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from html import escape

from rigray.topology import geometry as g
from rigray.topology.diagram import Arrow, Box, Diagram

_FONT = "Inter, system-ui, 'Segoe UI', Helvetica, Arial, sans-serif"
_INK, _MUTED, _LINE, _PAPER, _ACCENT = "#1b2230", "#5d6778", "#8c96a8", "#ffffff", "#5646d6"
_COLOURS = {
    "succeeded": ("#15794a", "#eef9f2"),
    "failed": ("#c22f3a", "#fef1f1"),
    "running": ("#1d64d0", "#eef5ff"),
    "waiting": ("#96600a", "#fff8e6"),
    "substituted": ("#96600a", "#fff8e6"),
}
_DASHES = {"call": "6 4", "rescue": "2 4"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Mark:
    """What is shown on a node besides its name: a step's status, a line of text, a badge, and how full its pool is."""

    state: str = ""
    note: str = ""
    badge: str = ""
    fill: float = 0.0


def to_svg(
    diagram: Diagram, marks: Mapping[str, Mark] | None = None, taken: Collection[tuple[str, str]] | None = None
) -> str:
    """Draw a diagram. Given the edges that a run has `taken`, what the run did not touch is faded."""
    shapes = g.geometry_of(diagram, has_notes=marks is not None)
    unmarked = Mark() if taken is None else Mark("skipped", "not reached")
    arrows = list(zip(diagram.arrows, shapes.curves, strict=True))
    states = ["" if taken is None else "taken" if _was_taken(a, marks or {}, taken) else "skipped" for a, _ in arrows]
    width, height = round(shapes.width), round(shapes.height)
    return _tag(
        "svg",
        _tag("rect", class_="paper", width=width, height=height, rx=8, fill=_PAPER),
        *(_arrow(*pair, state) for pair, state in zip(arrows, states, strict=True)),
        *(_label(*pair, state) for pair, state in zip(arrows, states, strict=True) if pair[0].label),
        *(
            _box(box, shape, (marks or {}).get(box.id, unmarked))
            for box, shape in zip(diagram.boxes, shapes.boxes, strict=True)
        ),
        xmlns="http://www.w3.org/2000/svg",
        class_="rigray",
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        font_family=_FONT,
        font_size=g.SMALL_SIZE,
        aria_label=f"The topology {diagram.name}",
    )


def _was_taken(arrow: Arrow, marks: Mapping[str, Mark], taken: Collection[tuple[str, str]]) -> bool:
    if arrow.kind == "rescue":
        return arrow.source in marks and arrow.target in marks
    return (arrow.source, arrow.target) in taken


def _text(value: object) -> str:
    return escape(_NOT_XML.sub("\ufffd", str(round(value, 1) if isinstance(value, float) else value)))


def _tag(name: str, *children: str, **attributes: object) -> str:
    given = (f' {key.strip("_").replace("_", "-")}="{_text(value)}"' for key, value in attributes.items() if value)
    return f"<{name}{''.join(given)}>{''.join(children)}</{name}>"


def _pairs(points: Collection[g.Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _arrow(arrow: Arrow, curve: g.Curve, state: str) -> str:
    colour = _ACCENT if state == "taken" else _LINE
    return _tag(
        "g",
        _tag(
            "path",
            d=f"M{_pairs(curve.points[:1])} C{_pairs(curve.points[1:])}",
            fill="none",
            stroke=colour,
            stroke_width=2.2 if state == "taken" else 1.3,
            stroke_dasharray=_DASHES.get(arrow.kind),
        ),
        _tag("polygon", points=_pairs(curve.head), fill=colour),
        class_=f"edge {arrow.kind} {state}",
        opacity=state == "skipped" and 0.45,
        data_from=arrow.source,
        data_to=arrow.target,
    )


def _label(arrow: Arrow, curve: g.Curve, state: str) -> str:
    r = curve.label
    return _tag(
        "g",
        _tag("title", _text(arrow.label)),
        _tag("rect", x=r.x, y=r.y, width=r.width, height=r.height, rx=6, fill="#f1f3f7"),
        *(
            _tag("text", _text(line), x=r.x + r.width / 2, y=r.y + 14 + number * g.LINE_HEIGHT, fill=_MUTED)
            for number, line in enumerate(r.lines)
        ),
        class_=f"label {state}",
        text_anchor="middle",
    )


def _box(box: Box, r: g.Rectangle, mark: Mark) -> str:
    if not box.caption:
        pill = _tag("rect", x=r.x, y=r.y, width=r.width, height=r.height, rx=13, fill="#f1f3f7")
        name = _tag("text", _text(box.id), x=r.x + r.width / 2, y=r.y + 17, fill=_MUTED)
        return _tag("g", pill, name, class_="label", text_anchor="middle")
    colour, tint = _COLOURS.get(mark.state, (_MUTED, _PAPER))
    outline = colour if mark.state in _COLOURS else "#b9c1cf"
    left, room = r.x + g.PADDING, r.width - 2 * g.PADDING
    badge_width = g.text_width(mark.badge, 10) + 10 if mark.badge else 0
    caption = g.clip(r.lines[1], g.SMALL_SIZE, room + 6 - badge_width)
    parts = [
        _tag("title", _text("\n".join(filter(None, (box.id, box.caption, mark.note))))),
        _tag("rect", class_="body", x=r.x, y=r.y, width=r.width, height=r.height, rx=9, fill=tint, stroke=outline),
        _tag("text", _text(r.lines[0]), x=left, y=r.y + 22, fill=_INK, font_size=g.TITLE_SIZE, font_weight=600),
        _tag("text", _text(caption), class_="caption", x=left, y=r.y + 38, fill=_MUTED),
    ]
    if mark.note:
        note = g.clip(mark.note, g.SMALL_SIZE, room + g.PADDING)
        parts.append(_tag("text", _text(note), class_="note", x=left, y=r.y + 55, fill=colour))
    if mark.fill:
        parts.append(
            _tag("rect", class_="pool", x=left, y=r.y + 61, width=room * min(mark.fill, 1), height=3, fill=colour)
        )
    if mark.badge:
        x = r.x + r.width - badge_width - 6
        pill = _tag("rect", x=x, y=r.y + 26, width=badge_width, height=16, rx=8, fill=_ACCENT)
        text = _tag("text", _text(mark.badge), x=x + badge_width / 2, y=r.y + 37.5, fill=_PAPER, font_size=10)
        parts.append(_tag("g", pill, text, class_="badge", font_weight=600, text_anchor="middle"))
    return _tag("g", *parts, class_=f"node {mark.state}", opacity=mark.state == "skipped" and 0.55, data_node=box.id)
