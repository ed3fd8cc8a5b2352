"""Places a directed graph in layers, after Sugiyama: rank the nodes, order each layer, then straighten the edges.

It knows only sizes. *Along* is the direction of flow, and *across* is within a layer. Nodes take the even layers, so
that every edge has a slot of its own in an odd one, where its label fits without covering anything.
"""

import bisect
import graphlib
import itertools
import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

_NODE_GAP, _EDGE_GAP, _LAYER_GAP = 28.0, 12.0, 20.0
_STARTS, _SWEEPS = 24, 6
_EFFORT = 16_000
"""Slots times sweeps. It keeps a huge graph quick, at the price of more crossings."""


@dataclass(eq=False)
class Slot:
    """The room that a node, a label or a passing edge takes in a layer. Its position is that of its centre."""

    breadth: float = 0.0
    length: float = 0.0
    is_node: bool = False
    layer: int = 0
    across: float = 0.0
    along: float = 0.0
    depth: float = 0.0
    """The length of its layer."""
    above: list[Slot] = field(default_factory=list, repr=False)
    below: list[Slot] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Link:
    """An edge. Once laid out, `slots` lead from its upper end to its lower one, or to its label if they are one."""

    source: Slot
    target: Slot
    label: Slot
    is_reversed: bool = False
    slots: list[Slot] = field(default_factory=list)


def lay_out(nodes: Sequence[Slot], links: Sequence[Link]) -> tuple[float, float]:
    """Give every slot its position, and return the breadth and length of the whole."""
    if not nodes:
        return 0.0, 0.0
    _rank(nodes, links)
    for link in links:
        _thread(link)
    layers = _order(nodes)
    _straighten(layers)
    return _space(layers)


def _rank(nodes: Sequence[Slot], links: Sequence[Link]) -> None:
    """Give each node its layer. This does without networkx, whose import would hold up a server's first picture."""
    before: dict[Slot, list[Slot]] = {node: [] for node in nodes}
    after: dict[Slot, list[Slot]] = {node: [] for node in nodes}
    for link in sorted(links, key=lambda link: link.is_reversed):
        upper, lower = (link.target, link.source) if link.is_reversed else (link.source, link.target)
        if upper is not lower:
            if _leads(after, lower, upper):
                link.is_reversed, upper, lower = not link.is_reversed, lower, upper
            before[lower].append(upper)
            after[upper].append(lower)
    order = list(graphlib.TopologicalSorter(before).static_order())
    for node in order:
        node.layer = max((other.layer + 2 for other in before[node]), default=0)
    for node in reversed(order):  # moving such a node down shortens more edges than it lengthens
        if len(after[node]) > len(before[node]):
            node.layer = min(other.layer for other in after[node]) - 2


def _leads(after: dict[Slot, list[Slot]], start: Slot, goal: Slot) -> bool:
    seen, edge = {start}, {start}
    while edge and goal not in seen:
        seen |= (edge := {other for node in edge for other in after[node]} - seen)
    return goal in seen


def _thread(link: Link) -> None:
    """Give an edge a slot in each layer that it crosses."""
    upper, lower = (link.target, link.source) if link.is_reversed else (link.source, link.target)
    if upper is lower:
        link.label.layer, link.slots = upper.layer + 1, [upper, link.label]
    else:
        link.label.layer = lower.layer - 1 if link.is_reversed else upper.layer + 1
        between = range(upper.layer + 1, lower.layer)
        link.slots = [upper, *(link.label if n == link.label.layer else Slot(layer=n) for n in between), lower]
    for one, other in itertools.pairwise(link.slots):
        one.below.append(other)
        other.above.append(one)


def _order(nodes: Sequence[Slot]) -> list[list[Slot]]:
    """Sweep down and up, from the author's order and then from shuffled ones. Keep what has the fewest crossings."""
    best: tuple[float, list[list[Slot]]] = (math.inf, [])
    dice, spent = random.Random(0), 0
    for start in range(_STARTS):
        layers = _depth_first(nodes, downwards := start % 2 == 0, dice if start > 1 else None)
        for sweep in range(_SWEEPS):
            if (crossings := _crossings(layers)) < best[0]:
                best = (crossings, [list(layer) for layer in layers])
            if not best[0] or (spent > _EFFORT and sweep > 1):
                return best[1]
            _sweep(layers, (sweep % 2 == 0) == downwards)
            _transpose(layers, on_ties=sweep % 4 >= 2)
            spent += sum(map(len, layers))
    return best[1]


def _depth_first(nodes: Sequence[Slot], downwards: bool, dice: random.Random | None) -> list[list[Slot]]:
    layers: dict[int, list[Slot]] = {}
    seen: set[Slot] = set()
    stack = sorted(nodes, key=lambda node: node.layer if downwards else -node.layer)[::-1]
    while stack:
        if (slot := stack.pop()) not in seen:
            seen.add(slot)
            layers.setdefault(slot.layer, []).append(slot)
            for side in (slot.above, slot.below) if downwards else (slot.below, slot.above):
                stack += dice.sample(side, len(side)) if dice else side[::-1]
    for layer in layers.values():
        _number(layer)
    return [layers[number] for number in sorted(layers)]


def _number(layer: list[Slot]) -> None:
    for index, slot in enumerate(layer):
        slot.across = index


def _sweep(layers: list[list[Slot]], downwards: bool) -> None:
    for layer in layers if downwards else layers[::-1]:
        neighbours = {slot: slot.above if downwards else slot.below for slot in layer}
        centres = {slot: sum(n.across for n in near) / len(near) for slot, near in neighbours.items() if near}
        moved = iter(sorted(centres, key=centres.__getitem__))
        layer[:] = [next(moved) if slot in centres else slot for slot in layer]
        _number(layer)


def _transpose(layers: list[list[Slot]], *, on_ties: bool) -> None:
    for layer in layers:
        for index in range(len(layer) - 1):
            left, right = layer[index : index + 2]
            now, swapped = _tangle(left, right), _tangle(right, left)
            if swapped < now or (on_ties and now and swapped == now):
                layer[index : index + 2] = right, left
                left.across, right.across = right.across, left.across


def _tangle(left: Slot, right: Slot) -> int:
    sides = ((left.above, right.above), (left.below, right.below))
    return sum(one.across > other.across for ones, others in sides for one in ones for other in others)


def _crossings(layers: list[list[Slot]]) -> int:
    count = 0
    for layer in layers:
        ends: list[float] = []
        for slot in layer:
            for end in sorted(other.across for other in slot.below):
                count += len(ends) - bisect.bisect_right(ends, end)
                bisect.insort(ends, end)
    return count


def _straighten(layers: list[list[Slot]]) -> None:
    """Pull each slot towards its neighbours, keeping the order. A long edge pulls hardest, so comes out straight."""
    for layer in layers:
        _settle(layer, [(0.0, 1.0)] * len(layer))
    sweeps = max(4, min(60, _EFFORT // sum(map(len, layers))))
    for sweep in range(sweeps):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            _settle(layer, [_wish(slot, is_late=sweep > sweeps // 3) for slot in layer])
    for layer in layers:
        _align(layer, {s: s.above[0] for s in layer if len(s.above) == 1 == len(s.above[0].below)})
    for layer in layers[::-1]:
        _align(layer, {s: s.below[0] for s in layer if len(s.below) == 1 == len(s.below[0].above)})


def _align(layer: list[Slot], leaders: dict[Slot, Slot]) -> None:
    """Put each slot that continues a plain line exactly in line, if there is room."""
    for index in [*range(len(layer)), *reversed(range(len(layer)))]:
        if leader := leaders.get(slot := layer[index]):
            least = max(
                (left.across + _gap(left, slot) for left in layer[max(index - 1, 0) : index]), default=-math.inf
            )
            most = min((right.across - _gap(slot, right) for right in layer[index + 1 : index + 2]), default=math.inf)
            slot.across = min(max(leader.across, least), most)


def _gap(left: Slot, right: Slot) -> float:
    return (left.breadth + right.breadth) / 2 + (_NODE_GAP if left.is_node or right.is_node else _EDGE_GAP)


def _wish(slot: Slot, *, is_late: bool) -> tuple[float, float]:
    """Return where a slot wants to be, and how much. Late on, edges that are nearly straight count for more."""
    pulls = []
    for side in (slot.above, slot.below):
        if side:
            centre = statistics.median(other.across for other in side)
            weight = 1.0 if len(side) > 1 or slot.is_node or side[0].is_node else 4.0
            pulls.append((centre, weight / (abs(centre - slot.across) + 2) if is_late else weight))
    total = sum(weight for _, weight in pulls)
    return (sum(centre * weight for centre, weight in pulls) / total, total) if pulls else (slot.across, 0.001)


def _settle(layer: list[Slot], wishes: list[tuple[float, float]]) -> None:
    """Find the positions nearest to the wishes that leave room between slots, by pooling adjacent violators."""
    offsets = list(itertools.accumulate(itertools.starmap(_gap, itertools.pairwise(layer)), initial=0.0))
    pools: list[tuple[float, float, int]] = []
    for (wish, weight), offset in zip(wishes, offsets, strict=True):
        start, count = wish - offset, 1
        while pools and pools[-1][0] > start:
            other, other_weight, other_count = pools.pop()
            start = (start * weight + other * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + other_count
        pools.append((start, weight, count))
    starts = (start for start, _, count in pools for _ in range(count))
    for slot, start, offset in zip(layer, starts, offsets, strict=True):
        slot.across = start + offset


def _space(layers: list[list[Slot]]) -> tuple[float, float]:
    """Set the layers apart, further where edges go far sideways."""
    least = min(layer[0].across - layer[0].breadth / 2 for layer in layers)
    length = gap = 0.0
    for layer in layers:
        depth = max(slot.length for slot in layer)
        sideways = max((abs(slot.across - other.across) for slot in layer for other in slot.below), default=0)
        gap = _LAYER_GAP + min(sideways / 7, 90)
        for slot in layer:
            slot.along, slot.depth = length + depth / 2, depth
        length += depth + gap
    for slot in itertools.chain(*layers):
        slot.across -= least
    return max(layer[-1].across + layer[-1].breadth / 2 for layer in layers), length - gap
