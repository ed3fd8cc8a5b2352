"""Random topologies, and a tiny interpreter that says what their runs should give."""

import json
import zlib
from dataclasses import dataclass, field

import networkx as nx

from rigray import TopologyGraph

MAX_LOOPS = 3


class Fails(Exception):
    pass


@dataclass
class Node:
    id: str
    calls: list = field(default_factory=list)
    """Groups of (kind, target). The calls of a group are made together."""
    each: bool = False
    join_any: bool = False
    is_fussy: bool = False
    """Whether it always fails on some inputs."""
    options: dict = field(default_factory=dict)
    child: Shape | None = None


@dataclass
class Shape:
    nodes: dict
    spokes: dict
    edges: dict
    """For each (source, target), None or the number by which the output must not divide."""
    back: tuple | None

    def graph(self):
        graph = TopologyGraph("sim", execution={"retries": 2, "retry_delay": 0.1, "timeout": 10**6})
        for node in (*self.nodes.values(), *self.spokes.values()):
            keys = {"for_each": "{{ range(input % 4) | list }}" if node.each else False, **node.options}
            keys["join"] = "any" if node.join_any else "all"
            if node.child:
                graph.add_node(node.id, node.child.graph(), **keys)
            else:  # workers are simulated, so the type only has to have a key that a swap can change
                graph.add_node(node.id, type="aggregator", separator="0", **keys)
            for target in {target for group in node.calls for kind, target in group if kind == "spoke"}:
                graph.add_call(node.id, target)
        for (source, target), divisor in self.edges.items():
            graph.add_edge(source, target, condition=divisor and f"(output or 0) % {divisor} != 0")
        if self.back:
            graph.add_edge(*self.back, condition="(output or 0) % 2 == 1", max_loops=MAX_LOOPS)
        return graph

    def find(self, name):
        head, _, rest = name.partition(".")
        node = self.nodes.get(head) or self.spokes[head]
        return node.child.find(rest) if rest else node


def random_shape(chance, depth=0):
    def node(id, spokes):
        made = Node(id, options={"pool": chance.randint(1, 3), "replicas": chance.choice([1, 1, 2])})
        made.is_fussy = chance.random() < 0.15
        made.options["on_error"] = chance.choice(["fail", "continue"])
        kind = chance.random()
        if kind < 0.15 and depth < 2:
            made.child, made.calls = random_shape(chance, depth + 1), [[("child", "child")]]
        elif kind < 0.55:
            choices = [("once", "pay"), ("ask", "ask"), *[("spoke", spoke) for spoke in spokes] * 2]
            for _ in range(chance.randint(1, 2)):
                made.calls.append([chance.choice(choices) for _ in range(chance.randint(1, 2))])
        elif kind < 0.65:
            made.options["lock"] = "shared"
        return made

    spokes = {}
    for number in range(chance.randint(0, 2)):
        spokes[f"s{number}"] = node(f"s{number}", list(spokes))
    nodes = {f"n{n}": node(f"n{n}", list(spokes)) for n in range(chance.randint(1, 2 if depth else 6))}
    for name in reversed(list(spokes)):
        if not any(("spoke", name) in group for n in (*nodes.values(), *spokes.values()) for group in n.calls):
            del spokes[name]
    for each in nodes.values():
        each.each = chance.random() < 0.2
    ids = list(nodes)
    is_number = {id: not (nodes[id].each or nodes[id].child) for id in ids}
    edges = {
        (source, target): chance.choice([None, 2, 3]) if is_number[source] else None
        for index, source in enumerate(ids)
        for target in ids[index + 1 :]
        if chance.random() < 0.45
    }
    for id in ids:
        nodes[id].join_any = is_number[id] and sum(t == id for _, t in edges) > 1 and chance.random() < 0.3
    tail = chance.choice(ids)
    head = chance.choice(sorted(nx.ancestors(_dag(ids, edges), tail) | {tail}))
    return Shape(nodes, spokes, edges, (tail, head) if is_number[tail] and chance.random() < 0.4 else None)


def tangled_shape(chance):
    """One that chance alone seldom gives: a caller fails, and is tried again, while a call of its own is under way."""
    while True:
        shape = random_shape(chance)
        inner = [node.child for node in shape.nodes.values() if node.child]
        for part in [shape, *inner] if len(shape.nodes) <= 2 else ():
            groups = [
                group
                for node in (*part.spokes.values(), *(part.nodes.values() if part in inner else ()))
                for group in node.calls
            ]
            if any(len(group) > 1 and any(kind == "spoke" for kind, _ in group) for group in groups):
                for node in (*part.spokes.values(), *part.nodes.values()):
                    node.is_fussy, node.options["on_error"] = chance.random() < 0.6, "fail"
                return shape


def _dag(ids, edges):
    dag = nx.DiGraph(list(edges))
    dag.add_nodes_from(ids)
    return dag


def mix(*parts):
    return zlib.crc32(json.dumps(parts, sort_keys=True).encode()) % 1000


def argument(node, value, position):
    return mix(node.id, None if node.join_any else value, position)


def result(node, version, value, answers):
    """What a node makes of its input and of the answers to its calls."""
    output = mix(node.id, version, None if node.join_any else value, answers)
    if node.is_fussy and output % 4 == 0:
        raise Fails
    return answers[0] if node.child else output


def interpret(shape, given, versions):
    """Return a run's output, or raise `Fails`. `versions` says how often each top node has been swapped."""

    def step(node, value):
        try:
            calls = [call for group in node.calls for call in group]
            answers = [answer(node, *call, argument(node, value, n)) for n, call in enumerate(calls)]
            return result(node, versions.get(node.id, 0), value, answers)
        except Fails:
            if node.options["on_error"] == "fail":
                raise
            return None

    def answer(node, kind, target, value):
        if kind == "child":
            return interpret(node.child, value, {})
        return step(shape.spokes[target], value) if kind == "spoke" else value + 1

    def run(id, value):
        node = shape.nodes[id]
        outputs[id] = [step(node, item) for item in range(given % 4)] if node.each else step(node, value)

    def gather(sources, is_taken):
        taken = {source: outputs[source] for source in sources if source in outputs and is_taken(source)}
        return bool(taken), taken if len(sources) > 1 else taken.get(sources[0])

    def visit(id):
        sources = [source for source, target in shape.edges if target == id]
        outputs.pop(id, None)
        if not sources:
            return run(id, given)
        runs, value = gather(sources, lambda s: not shape.edges[s, id] or (outputs[s] or 0) % shape.edges[s, id])
        return run(id, value) if runs else None

    outputs, dag = {}, _dag(shape.nodes, shape.edges)
    body, after = [], []
    if shape.back:
        tail, head = shape.back
        below = nx.descendants(dag, head) | {head}
        body = [id for id in shape.nodes if id in below and (id == tail or id in nx.ancestors(dag, tail))]
        after = [id for id in shape.nodes if id in below and id not in body]
    for id in [id for id in shape.nodes if id not in body + after] + body:
        visit(id)
    turns = 0
    while body and (outputs.get(tail) or 0) % 2 == 1:
        if (turns := turns + 1) > MAX_LOOPS:
            raise Fails
        run(head, outputs[tail])
        for id in body[1:]:
            visit(id)
    for id in after:
        visit(id)
    return gather([id for id in shape.nodes if not dag.out_degree(id)], lambda source: True)[1]
