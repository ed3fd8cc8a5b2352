"""Edits over HTTP: those that carry no code are made, and every other is refused before it touches anything."""

from pathlib import Path

import pytest

import rigray
from rigray.testing import ScriptedServer
from tests.server.calling import served

KEY = "sk-the-servers-key-0123456789"


def greeter():
    graph = rigray.TopologyGraph("greeter")
    graph.add_node("greet", type="template", template="hello {{ input }}")
    return graph.add_node("shout", lambda text: text.upper()).add_edge("greet", "shout")


def test_each_edit_makes_a_revision_that_the_history_explains(local):
    app = local(greeter())
    http = served(app)
    swap = {"patch": {"template": "${{ input }}"}, "reason": "prices", "author": "ada"}
    assert http.post("/v1/nodes/greet/swap", swap).json["revision"] == 2
    assert app.run("a") == "$A"
    assert http.post("/v1/nodes/shout/resize", {"limits": {"pool": 3}}).json["started"] == []
    assert http.get("/v1/status").json["nodes"]["shout"]["pool"] == 3
    assert http.post("/v1/nodes/shout/remove").json["stopped"] == ["shout"]
    assert [node["id"] for node in http.get("/v1/topology").json["document"]["nodes"]] == ["greet"]
    assert http.post("/v1/rollback", {"to": 1}).json["revision"] == 5
    assert app.run("a") == "HELLO A"
    entry = http.get("/v1/history").json[3]
    assert (entry["author"], entry["reason"]) == ('token@127.0.0.1 (says "ada")', "prices")


def test_a_canary_is_promoted_and_a_shadow_aborted(local):
    app = local(greeter())
    http = served(app)
    assert http.post("/v1/nodes/greet/canary", {"patch": {"template": "hi"}, "weight": 1}).json["state"] == "running"
    assert app.run("a") == "HI"
    assert http.post("/v1/nodes/greet/promote").status == 200
    assert http.get("/v1/nodes/greet/rollout").json["state"] == "promoted"
    assert http.post("/v1/nodes/greet/shadow", {"patch": {"template": "yo"}}).json["kind"] == "shadow"
    assert http.post("/v1/nodes/greet/abort").status == 200
    assert http.post("/v1/nodes/greet/abort").refusal == (422, "edit_refused")
    assert app.run("a") == "HI"


def test_a_deploy_does_not_silently_undo_an_edit_made_over_http(local):
    app = local(greeter())
    served(app).post("/v1/nodes/greet/swap", {"patch": {"template": "hi"}})
    with pytest.raises(rigray.Conflict, match=r"by token@127\.0\.0\.1"):
        app.apply(greeter())


def test_an_edit_takes_no_model_variables_from_the_server(local, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", KEY)
    graph = rigray.TopologyGraph("asker", models={"default": {"model": "small", "api_key": "${TEAM_KEY}"}})
    http = served(local(graph.add_node("ask", type="llm")))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    resized = http.post("/v1/nodes/ask/resize", {"limits": {"pool": 3}})
    assert (resized.status, resized.json.get("started")) == (200, []), resized.json
    assert "127.0.0.1:1" not in http.get("/v1/topology").body.decode()


def test_no_edit_runs_code_reads_the_server_or_redirects_a_credential(local, monkeypatch, tmp_path):
    Path("planted.py").write_text("open('imported', 'w').close()\ndef f(value): return value\n")
    Path("private.yaml").write_text("nodes: [{id: a, type: template, template: private text}]")
    Path("private.json").write_text('{"const": "private text"}')
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("PRIVATE", "private text")
    with ScriptedServer(default="ok") as model, ScriptedServer(default="ok") as elsewhere:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        graph = greeter().add_node("ask", type="llm").add_node("fetch", type="http", url=model.url)
        graph.add_edge("greet", "fetch", condition="false")
        app = local(graph)
        http = served(app)
        patches = [
            ("shout", {"call": "planted:f"}),
            ("shout", {"code": {"digest": "0" * 16}}),
            ("shout", {"args": {"path": "private.json"}}),
            ("shout", {"input": "private.json"}),
            ("shout", {"tools": ["anything"]}),
            ("shout", {"effect": "none"}),
            ("shout", {"runtime_env": {"env_vars": {"PYTHONPATH": "."}}}),
            ("shout", {"runtimeEnv": {"worker_process_setup_hook": "planted.f"}}),
            ("shout", {"candidate": {"node": {"type": "function", "call": "planted:f"}, "weight": 1}}),
            ("shout", {"replicas": 65}),
            ("greet", {"type": "function", "call": "planted:f"}),
            ("greet", {"type": "topology", "file": "private.yaml"}),
            ("greet", {"type": "mcp", "command": "touch imported"}),
            ("greet", {"$include": "private.yaml"}),
            ("greet", {"description": "${PRIVATE}"}),
            ("greet", {"pool": "${PRIVATE}"}),
            ("greet", {"template": "${secret:OPENAI_API_KEY}"}),
            ("greet", {"template": "{% include 'private.json' %}"}),
            ("greet", {"on_error": "fallback", "fallback": {"value": [{"a": "${PRIVATE:-x}"}]}}),
            ("ask", {"model": "${PRIVATE}"}),
            ("ask", {"model": {"model": "m", "base_url": elsewhere.url}}),
            ("ask", {"base_url": elsewhere.url}),
            ("ask", {"params": {"api_base": elsewhere.url}}),
            ("ask", {"images": elsewhere.url}),
            ("ask", {"response_schema": {"$ref": (tmp_path / "private.json").as_uri()}}),
            ("fetch", {"url": elsewhere.url}),
            ("fetch", {"headers": {"X-Key": "${OPENAI_API_KEY}"}}),
        ]
        for node, patch in patches:
            for operation, key in (("swap", "patch"), ("canary", "patch"), ("shadow", "patch"), ("resize", "limits")):
                answer = http.post(f"/v1/nodes/{node}/{operation}", {key: patch})
                assert answer.status == 422, (operation, patch, answer.body)
                assert b"private text" not in answer.body
        assert http.post("/v1/nodes/greet/canary", {"patch": {"template": "a"}, "score": "planted:f"}).status == 422
        assert (app.revision, Path("imported").exists()) == (1, False)

        assert http.post("/v1/nodes/ask/swap", {"patch": {"model": elsewhere.url}}).status == 200
        app.run("a")
        assert (model.requests[-1].model, elsewhere.requests) == (elsewhere.url, [])
        assert KEY.encode() not in http.get("/v1/topology").body + http.get("/v1/history").body


def test_an_edit_cannot_pick_up_the_servers_model_variables(local, monkeypatch):
    with ScriptedServer() as model:
        models = {"own": model.model(), "keyless": {"model": "small"}}
        app = local(rigray.TopologyGraph("asker", models=models).add_node("ask", type="llm", model="own"))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        answer = served(app).post("/v1/nodes/ask/swap", {"patch": {"model": "keyless"}})
    assert (answer.refusal, app.revision) == ((422, "edit_refused"), 1)


def test_data_that_looks_like_code_stays_data(local):
    graph = rigray.TopologyGraph("form").add_node("ask", type="human")
    app = local(graph)
    patch = {"response_schema": {"call": "string", "code": "string"}}
    assert served(app).post("/v1/nodes/ask/swap", {"patch": patch}).status == 200


@pytest.mark.parametrize(
    "template", ["{{ input.__class__ }}", "{{ range.__globals__ }}", "{{ range | attr('__globals__') }}"]
)
def test_a_patched_template_sees_only_its_runs_data(local, template):
    http = served(local(greeter()))
    http.post("/v1/nodes/greet/swap", {"patch": {"template": template}})
    assert http.post("/v1/runs", {"input": "a"}).refusal == (424, "expression_error")
