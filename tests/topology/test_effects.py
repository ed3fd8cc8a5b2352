"""What a node is taken to do outside, unless it says."""

import pytest

import rigray
from rigray.spec import registry
from rigray.spec.nodes import NodeSpec
from rigray.topology.freeze import freeze


class MailSpec(NodeSpec):
    runner = "mail:Send"


def test_a_plugin_s_node_is_not_shadowed_unless_it_says_that_it_only_reads(monkeypatch):
    monkeypatch.setattr(registry, "find", lambda group, name: MailSpec)
    graph = rigray.TopologyGraph("post").add_node("send", type="mail").shadow("send", timeout=1)
    with pytest.raises(rigray.EditRefused, match="would repeat its effects"):
        freeze(graph)
    monkeypatch.setattr(MailSpec, "only_reads", True)
    assert {version.effect for version in freeze(graph).revision.versions.values()} == {"none"}


@pytest.mark.parametrize("type", ["template", "aggregator", "llm", "router", "retriever", "human"])
def test_built_in_nodes_that_only_read_have_no_effect(type):
    assert registry.find("nodes", type).model_construct().default_effect({}) == "none"
