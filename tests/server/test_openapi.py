"""Schemathesis against the server's own description: no server error, and answers as described."""

import os

import hypothesis
import pydantic
import pytest
import schemathesis
from schemathesis import checks

import rigray
from tests.server.calling import served

EXAMPLES = int(os.environ.get("RIGRAY_TEST_EXAMPLES", "12"))


class Line(pydantic.BaseModel):
    sku: str
    count: int


class Order(pydantic.BaseModel):
    lines: list[Line]


@pytest.fixture
def http(local):
    events = {"sources": [{"type": "webhook", "path": "/hook"}]}
    graph = rigray.TopologyGraph("shop", api={"path": "/order", "input": Order}, events=events)
    graph.add_node("a", type="template", template="{{ input }}").add_node("b", type="aggregator")
    return served(local(graph))


def test_the_description_is_valid_and_has_the_topologys_input(http):
    schema = schemathesis.openapi.from_dict(http.anonymous.get("/openapi.json").json)
    schema.validate()
    schemas = schema.raw_schema["components"]["schemas"]
    assert schemas["ApiInput"]["properties"]["lines"]["items"] == {"$ref": "#/components/schemas/ApiInput/$defs/Line"}


def test_schemathesis_finds_no_server_error_and_no_answer_that_is_not_described(http, caplog):
    schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json)
    run_id = http.post("/order", {"lines": []}).json["run_id"]
    checks.load_all_checks()
    wanted = [
        checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    statuses = set()
    for operation in [result.ok() for result in schema.get_all_operations()]:
        if operation.path == "/v1/shutdown":
            continue
        modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

        @hypothesis.seed(1)
        @hypothesis.settings(
            max_examples=EXAMPLES,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(hypothesis.strategies.one_of(modes), hypothesis.strategies.booleans())
        def check(case, exists):
            for name, real in (("node", "a"), ("run_id", run_id)):  # or nearly every case would end at a 404
                if exists and name in (case.path_parameters or ()):
                    case.path_parameters[name] = real
            headers = {"Authorization": f"Bearer {http.token}"}
            statuses.add(case.call_and_validate(base_url=http.url, headers=headers, checks=wanted).status_code)

        check()
    assert statuses >= {200, 202, 404, 422}
    assert [record.getMessage() for record in caplog.records if record.name.startswith("rigray")] == []
