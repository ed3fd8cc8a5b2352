"""What a version keeps of its code and settings, and what reads it."""

import pickle

import pytest

import rigray
from rigray import TopologyGraph
from rigray.cli.main import main
from rigray.spec import bundles
from rigray.testing import ScriptedServer
from rigray.topology import pickles


def test_a_pickle_from_another_python_is_refused_by_name(monkeypatch):
    digest, bundle = pickles.from_pickle(lambda x: x)
    monkeypatch.setattr(bundles, "PYTHON", "9.9")
    with pytest.raises(rigray.DeployFailed, match=r"pickled under Python 3\.\d+, and this is 9\.9"):
        bundles.load_bundle(digest, bundle, shared_process=False)


def test_rigray_s_own_objects_and_huge_data_are_not_pickled(local, monkeypatch):
    graph, table = TopologyGraph("other"), "x" * 2000
    with pytest.raises(rigray.BadInput, match="rigray's own TopologyGraph"):
        local(TopologyGraph("own").add_node("work", lambda x: graph.id))
    monkeypatch.setattr(pickles, "MAX_PICKLE_BYTES", 1000)
    with pytest.raises(rigray.BadInput, match="MiB"):
        local(TopologyGraph("huge").add_node("work", lambda x: table))


def test_reading_history_unpickles_nothing(local, monkeypatch, capsys):
    app = local(TopologyGraph("read").add_node("work", lambda x: f"{x} and more"))
    run = app.submit("some")
    run.result(60)
    app.shutdown()
    for name in ("loads", "load", "Unpickler"):
        monkeypatch.setattr(pickle, name, lambda *_: pytest.fail("it unpickled"))
    assert not main(["show", run.id, "--name", "read"])
    assert "some and more" in capsys.readouterr().out


def test_a_rollback_restores_the_model_that_the_environment_named(local, monkeypatch):
    with ScriptedServer(default=lambda request: request.body["model"]) as server:
        for variable, setting in server.environment.items():
            monkeypatch.setenv(variable, setting)
        for name in ("first", "second"):
            monkeypatch.setenv("RIGRAY_MODEL", name)
            app = local(TopologyGraph("models").add_node("ask", type="llm"))
            assert app.run("Who?") == name
        app.rollback()
        assert app.run("Who?") == "first"
