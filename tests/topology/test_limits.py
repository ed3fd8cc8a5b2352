"""Past each limit there is a refusal that names it."""

from pathlib import Path

import pytest

import rigray
from rigray.topology import files, pickles, resolve
from rigray.topology.freeze import freeze
from rigray.topology.problems import MAX_PROBLEMS

MANY = ", ".join(f"n{number}" for number in range(400))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1200))


def refusal(text):
    Path("t.yaml").write_text(text)
    with pytest.raises(rigray.InvalidTopology) as refused:
        rigray.load("t.yaml")
    return refused.value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ALIASES, "nested more than 100"),
        (f"edges: [{{from: [{MANY}], to: [{MANY}]}}]", "more than 100,000 edges"),
        (f"edges: [{{from: [{MANY}], calls: [{MANY}]}}]", "more than 100,000 edges"),
        ("nodes: [{id: a, type: aggregator, replicas: 1001}]", "equal to 1000"),
        (f"execution: {{timeout: {'9' * 400}}}", "100 years"),
        (f"execution: {{timeout: {'9' * 400}d}}", "100 years"),
        (f"execution: {{rate_limit: {'9' * 30}/s}}", "not a rate"),
        (f"nodes: [{{id: {'a' * 101}, type: aggregator}}]", "up to 100"),
    ],
    ids=lambda text: text[:30],
)
def test_too_much_is_refused(text, words):
    assert words in str(refusal(text))


def test_topologies_that_multiply_by_including_each_other_are_refused(monkeypatch):
    monkeypatch.setattr(resolve, "MAX_NODES", 100)
    for n in range(30):
        nodes = ", ".join(f"{{id: {id}, type: topology, file: {n + 1}.yaml}}" for id in "ab")
        Path(f"{n}.yaml").write_text(f"nodes: [{nodes}]")
    Path("30.yaml").write_text("nodes: [{id: a, type: aggregator}]")
    assert "more than 100 nodes" in str(refusal("$include: 0.yaml"))


def test_a_file_counts_each_time_that_it_is_included(monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    Path("notes.yaml").write_text("{} #" + "x" * 2**19)
    assert "larger than the limit of 1 MiB" in str(refusal("$include: [notes.yaml, notes.yaml]"))


def test_a_long_chain_of_includes_is_refused():
    for n in range(400):
        Path(f"{n}.yaml").write_text(f"$include: {n + 1}.yaml")
    assert "nested more than 100" in str(refusal("$include: 0.yaml"))


def test_checking_stops_at_more_mistakes_than_anyone_reads():
    found = refusal(f"edges: [{{from: start, to: [{MANY}]}}]").problems
    assert (len(found), found[-1]) == (MAX_PROBLEMS + 1, "and there are more")


def test_a_function_that_has_captured_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(pickles, "MAX_PICKLE_BYTES", 2**20)
    data = "x" * 2**21
    with pytest.raises(rigray.InvalidTopology, match="captured 2 MiB"):
        freeze(rigray.TopologyGraph.chain("big", lambda: data))
