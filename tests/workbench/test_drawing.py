"""The layout, its SVG and Mermaid, and `rigray graph`."""

import itertools
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

import rigray
from rigray.cli.main import main
from rigray.topology.geometry import geometry_of
from tests.support import ROOT

SUPPORT = ROOT / "topologies/support_router.yaml"


def graph_of(names):
    graph = rigray.TopologyGraph("drawn")
    for name in names:
        graph.add_node(name, type="aggregator")
    return graph


def tangle(seed):
    """Any edges at all, with cycles that are not declared."""
    dice = random.Random(seed)
    names = [f"{dice.choice(['a', '分類する', 'long_' * 20])}{n}" for n in range(dice.choice([1, 5, 20, 60]))]
    graph = graph_of(names)
    for pair in dict.fromkeys((dice.choice(names), dice.choice(names)) for _ in range(len(names) * 5 // 4)):
        if dice.random() < 0.2:
            graph.add_call(*pair)
        graph.add_edge(*pair, condition=dice.choice([None, "ok", "条件" * 30]), max_loops=dice.choice([None] * 5 + [2]))
    return graph


def shapes(graph):
    return geometry_of(graph._diagram(), has_notes=False)


def points_on(curve):
    for start in range(0, len(curve.points) - 1, 3):
        for t in (step / 8 + 0.01 for step in range(8)):
            weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
            corners = list(zip(weights, curve.points[start : start + 4], strict=True))
            yield tuple(sum(weight * point[axis] for weight, point in corners) for axis in (0, 1))


def holds(box, x, y, margin=-0.5):
    return box.x - margin < x < box.x + box.width + margin and box.y - margin < y < box.y + box.height + margin


def overlap(a, b):
    return a.x < b.x + b.width and b.x < a.x + a.width and a.y < b.y + b.height and b.y < a.y + a.height


def crossings(graph):
    def turn(p, q, r):
        return (q[0] - p[0]) * (r[1] - p[1]) - (q[1] - p[1]) * (r[0] - p[0])

    lines = [list(itertools.pairwise(points_on(curve))) for curve in shapes(graph).curves]
    return sum(
        turn(a, b, c) * turn(a, b, d) < 0 and turn(c, d, a) * turn(c, d, b) < 0
        for one, other in itertools.combinations(lines, 2)
        for (a, b), (c, d) in itertools.product(one, other)
    )


@pytest.mark.parametrize("seed", range(12))
def test_nothing_covers_anything_and_each_arrow_joins_its_own_boxes(seed):
    graph = tangle(seed)
    diagram, drawn = graph._diagram(), shapes(graph)
    boxes = dict(zip(graph.nodes, drawn.boxes, strict=True))
    rectangles = [*drawn.boxes, *(curve.label for curve in drawn.curves if curve.label.lines)]
    assert not any(itertools.starmap(overlap, itertools.combinations(rectangles, 2)))
    assert all(0 < r.x < drawn.width - r.width and 0 < r.y < drawn.height - r.height for r in rectangles)
    for arrow, curve in zip(diagram.arrows, drawn.curves, strict=True):
        assert holds(boxes[arrow.source], *curve.points[0], margin=1)
        assert holds(boxes[arrow.target], *curve.head[0], margin=1)
        assert not any(holds(box, *point) for point in points_on(curve) for box in drawn.boxes)


def test_graphs_that_need_no_crossing_get_none_in_whatever_order_they_are_written():
    pairs = [(f"n{(n - 1) // 2}", f"n{n}") for n in range(1, 15)] + [(f"n{n}", "last") for n in range(7, 15)]
    random.Random(1).shuffle(pairs)
    tree = graph_of(dict.fromkeys(itertools.chain(*pairs)))
    for pair in pairs:
        tree.add_edge(*pair)
    assert (crossings(tree), crossings(rigray.load(SUPPORT))) == (0, 0)


def test_wide_characters_get_room_and_a_wide_hub_is_turned():
    latin, wide = shapes(graph_of(["abcdefghij", "分類して回答する処理"])).boxes
    assert wide.width > 10 * 14 > latin.width - 28
    spokes = [f"spoke_{n}" for n in range(30)]
    hub = shapes(graph_of(["hub", *spokes]).add_call("hub", spokes))
    assert hub.width < hub.height


def test_any_text_stays_text_and_an_unfinished_graph_is_drawn():
    graph = graph_of(['<a href="x">']).add_edge('<a href="x">', ["missing", "end"], condition='x < "&\x00"')
    texts = [each.text for each in ElementTree.fromstring(graph._repr_svg_()).iterfind(".//{*}text")]
    assert {'<a href="x">', 'x < "&\ufffd"', "not defined", "end"} <= set(texts)
    assert '  n0["#60;a href=#34;x#34;#62;<br/>aggregator"]' in graph.to_mermaid().splitlines()
    assert ElementTree.fromstring(rigray.TopologyGraph("empty").to_svg()).find(".//{*}g") is None


def test_lists_of_ids_make_an_edge_for_each_pair_or_none():
    graph = graph_of("abcd").add_edge(["a", "b"], ("c", "d"), condition="output")
    assert list(graph.edges) == [("a", "c"), ("a", "d"), ("b", "c"), ("b", "d")]
    for targets in (["b", "c"], [print]):
        with pytest.raises(rigray.InvalidTopology):
            graph.add_edge("a", targets)
    assert len(graph.edges) == 4


def test_the_command_writes_svg_or_mermaid(capsys):
    assert main(["graph", str(SUPPORT)]) == 0
    assert capsys.readouterr().out.strip() == rigray.load(SUPPORT).to_svg()
    assert main(["graph", str(SUPPORT), "-o", "support.mmd"]) == 0
    assert '  n0 -->|"refund"| n3' in Path("support.mmd").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("options", [["-o", "a.png"], ["-o", "no/a.svg"], ["-o", "a.yaml", "--format", "svg"]])
def test_the_command_refuses_a_wrong_output(options, capsys):
    Path("a.yaml").write_text(text := "nodes: [{id: a, type: aggregator}]")
    assert main(["graph", "a.yaml", *options]) == 2
    assert options[1] in capsys.readouterr().err
    assert Path("a.yaml").read_text() == text
