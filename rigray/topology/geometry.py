"""Turns a diagram into rectangles and curves: measures its text, lays it out, and routes its arrows."""

import functools
import itertools
import re
import unicodedata
from dataclasses import dataclass

from rigray.topology.diagram import Diagram
from rigray.topology.layout import Link, Slot, lay_out

TITLE_SIZE, SMALL_SIZE, LINE_HEIGHT, PADDING, MARGIN = 14, 11.5, 15, 14, 18
HEAD = 7
"""The length of an arrow's head."""
_MAX_TITLE, _MAX_LABEL, _MAX_LABEL_LINES = 240, 170, 3
_COMFORTABLE_WIDTH = 1200
Point = tuple[float, float]


@dataclass(frozen=True)
class Rectangle:
    """A box or a label, with the lines of text that fit it."""

    x: float
    y: float
    width: float
    height: float
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Curve:
    """An arrow: its first point and three more for each Bézier segment, the corners of its head, and its label."""

    points: tuple[Point, ...]
    head: tuple[Point, ...]
    label: Rectangle


@dataclass(frozen=True)
class Geometry:
    """The shapes of a diagram's boxes and arrows, in their order."""

    width: float
    height: float
    boxes: tuple[Rectangle, ...]
    curves: tuple[Curve, ...]


def text_width(text: str, size: float) -> float:
    """Estimate generously, since the reader's font is unknown."""
    return size * sum(map(_ems, text))


def _ems(character: str) -> float:
    if unicodedata.combining(character):
        return 0
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW@%…":
        return 1.02
    return 0.36 if character in " .,:;'|!iljI·" else 0.74 if character.isupper() or character in "=<>+" else 0.62


def clip(text: str, size: float, width: float) -> str:
    """Cut text short, with an ellipsis, where it is too wide."""
    return text if text_width(text, size) <= width else f"{text[: _fitting(text, size, width - size)]}…"


def _fitting(text: str, size: float, width: float) -> int:
    return sum(1 for _ in itertools.takewhile(lambda ems: ems * size <= width, itertools.accumulate(map(_ems, text))))


def _wrap(text: str) -> tuple[str, ...]:
    lines: list[str] = []
    text = re.sub(r"\s+", " ", text, flags=re.ASCII).strip()
    while len(lines) < _MAX_LABEL_LINES - 1 and (fits := _fitting(text, SMALL_SIZE, _MAX_LABEL)) < len(text):
        end = space if (space := text.rfind(" ", 0, fits + 1)) > fits // 3 else fits
        lines.append(text[:end].removesuffix(" ·"))
        text = text[end:].lstrip()
    return (*lines, clip(text, SMALL_SIZE, _MAX_LABEL)) if text else ()


@functools.lru_cache(maxsize=16)
def geometry_of(diagram: Diagram, *, has_notes: bool) -> Geometry:
    """Lay a diagram out from the top down or, if that is very wide and this is much narrower, from left to right."""
    down = _Sheet(diagram, has_notes, sideways=False).geometry()
    if down.width <= _COMFORTABLE_WIDTH:
        return down
    sideways = _Sheet(diagram, has_notes, sideways=True).geometry()
    return sideways if sideways.width < 0.7 * down.width else down


class _Sheet:
    def __init__(self, diagram: Diagram, has_notes: bool, *, sideways: bool) -> None:
        self._sideways = sideways
        self._lines: dict[Slot, tuple[str, ...]] = {}
        self._labels: dict[int, list[Slot]] = {}
        self._nodes = {box.id: self._box(box.id, box.caption, has_notes) for box in diagram.boxes}
        self._links = [
            Link(self._nodes[a.source], self._nodes[a.target], self._label(a.label), is_reversed=a.kind == "loop")
            for a in diagram.arrows
        ]

    def _slot(self, lines: tuple[str, ...], width: float, height: float, *, is_node: bool = False) -> Slot:
        slot = Slot(*self._turned(width, height), is_node)
        self._lines[slot] = lines
        return slot

    def _box(self, id: str, caption: str, has_notes: bool) -> Slot:
        if not caption:
            return self._slot((id,), 64, 26, is_node=True)
        title, caption = clip(id, TITLE_SIZE, _MAX_TITLE), clip(caption, SMALL_SIZE, _MAX_TITLE)
        width = max(text_width(title, TITLE_SIZE * 1.05), text_width(caption, SMALL_SIZE), 140 if has_notes else 84)
        return self._slot((title, caption), width + 2 * PADDING, 68 if has_notes else 50, is_node=True)

    def _label(self, text: str) -> Slot:
        if not (lines := _wrap(text)):
            return self._slot((), 0, 0)
        return self._slot(lines, max(text_width(line, SMALL_SIZE) for line in lines) + 10, len(lines) * LINE_HEIGHT + 5)

    def _turned(self, across: float, along: float) -> Point:
        return (along, across) if self._sideways else (across, along)

    def _point(self, across: float, along: float) -> Point:
        return self._turned(across + MARGIN, along + MARGIN)

    def _rectangle(self, slot: Slot) -> Rectangle:
        corner = self._point(slot.across - slot.breadth / 2, slot.along - slot.length / 2)
        return Rectangle(*corner, *self._turned(slot.breadth, slot.length), self._lines[slot])

    def geometry(self) -> Geometry:
        breadth, length = lay_out(list(self._nodes.values()), self._links)
        for link in self._links:
            if link.label.breadth or link.source is link.target:
                self._labels.setdefault(link.label.layer, []).append(link.label)
        return Geometry(
            *self._turned(breadth + 2 * MARGIN, length + 2 * MARGIN),
            tuple(map(self._rectangle, self._nodes.values())),
            tuple(map(self._curve, self._links)),
        )

    def _meets_a_label(self, slot: Slot, before: float, after: float) -> bool:
        """Say whether an arrow has to keep to its slot among the labels, rather than make one sweep past them."""
        least, most = min(before, slot.across, after), max(before, slot.across, after)
        labels = self._labels.get(slot.layer, ())
        return any(least - each.breadth / 2 < each.across < most + each.breadth / 2 for each in labels)

    def _curve(self, link: Link) -> Curve:
        """An arrow goes straight through each layer of boxes and bends only between them, so it never crosses a box."""
        upper, *between, lower = link.slots
        start = _port(upper, link.slots[1], upper.below)
        stops = [(start, upper.along + upper.length / 2), (start, upper.along + upper.depth / 2)]
        if link.source is link.target:
            stops = [(start - 8, stops[0][1]), (lower.across - 8, lower.along)]
            stops += [(lower.across + 8, lower.along), (start + 8, stops[0][1])]
        else:
            end = _port(lower, between[-1], lower.above)
            way = [start, *(slot.across for slot in between), end]
            for before, slot, after in zip(way, between, way[2:], strict=False):
                if slot.layer % 2 == 0 or self._meets_a_label(slot, before, after):
                    stops += [(slot.across, slot.along + side * slot.depth / 2) for side in (-1, 1)]
            stops += [(end, lower.along - lower.depth / 2), (end, lower.along - lower.length / 2)]
            stops = list(dict.fromkeys(stops[::-1] if link.is_reversed else stops))
        across, tip = stops.pop()
        base = tip + (HEAD if stops[-1][1] > tip else -HEAD)
        points = [stops[0]]
        for (a, b), (c, d) in itertools.pairwise([*stops, (across, base)]):
            points += [(a, (b + d) / 2), (c, (b + d) / 2), (c, d)]
        head = [(across, tip), (across - 4, base), (across + 4, base)]
        return Curve(
            tuple(itertools.starmap(self._point, points)),
            tuple(itertools.starmap(self._point, head)),
            self._rectangle(link.label),
        )


def _port(node: Slot, towards: Slot, side: list[Slot]) -> float:
    """Spread the arrows on one side of a box, in the order of where they go."""
    if all(abs(other.across - node.across) < node.breadth / 2 - 16 for other in side):
        return towards.across
    step = min(18, (node.breadth - 24) / len(side))
    return node.across + step * (sum(other.across < towards.across for other in side) - (len(side) - 1) / 2)
