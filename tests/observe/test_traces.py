"""Spans, as a collector receives them over OTLP."""

import concurrent.futures
import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from tests.events.broker_servers import new_topic, redis_server  # noqa: F401
from tests.events.served import receiver  # noqa: F401
from tests.observe.collector import collector  # noqa: F401
from tests.observe.programs import CALLER, CONTACT, KEY, TRACE, TRACEPARENT
from tests.observe.shop import COST
from tests.support import cli, wait_until


def test_one_trace_crosses_actors_a_model_a_tool_and_a_federated_call(collector):
    collector.run("across_actors")
    call = "caller > run shop > step ask > deployment peer"
    assert collector.paths() == [
        "caller",
        "caller > run shop",
        "caller > run shop > step ask",
        call,
        f"{call} > run peer",
        *[f"{call} > run peer > step crash_once"] * 2,
        f"{call} > run peer > step crash_once > own work",
        "caller > run shop > step count",
        "caller > run shop > step count > execute_tool stock",
        "caller > run shop > step read",
        "caller > run shop > step read > chat scripted",
    ]
    [trace] = {span.trace for span in collector.spans}
    chat, step = collector.one("chat scripted"), collector.one("step read")
    assert chat.attributes["gen_ai.request.model"] == "scripted"
    assert (chat.attributes["gen_ai.usage.input_tokens"], chat.attributes["gen_ai.usage.output_tokens"]) == (10, 5)
    assert chat.attributes["rigray.cost"] == pytest.approx(COST)
    assert collector.one("execute_tool stock").attributes["gen_ai.tool.name"] == "stock"
    assert step.start < chat.start < chat.end < step.end
    assert [span.attributes["error.type"] for span in collector.spans if span.failed] == ["actor_died"]
    assert b"private" not in b"".join(collector.bodies)

    shown = json.loads(cli("show", trace, "--json").stdout)
    assert (shown["run"]["id"], shown["trace"]) == (step.attributes["rigray.run.id"], trace)
    assert (step.attributes["rigray.revision"], step.attributes["rigray.version"]) == (1, shown["steps"][0]["version"])


def test_one_trace_crosses_a_broker(collector, redis_server):
    collector.run("through_a_broker", redis_server.url, new_topic())
    assert "run shop > step ask > deployment peer > run peer > step wrap > own work" in collector.paths()
    assert len({span.trace for span in collector.spans}) == 1


def test_a_trace_goes_on_after_a_restart_through_retries_spokes_and_child_runs(collector):
    collector.run("until_parked")
    collector.run("from_parked")
    child = "run hub > step plan > step inner > run inner"
    assert collector.paths() == [
        "run hub",
        *["run hub > step plan"] * 3,
        "run hub > step plan > step inner",
        child,
        f"{child} > step inner.wrap",
        f"{child} > step inner.wrap > own work",
    ]
    [trace] = {span.trace for span in collector.spans}
    [failed] = [span for span in collector.spans if span.failed]
    assert (failed.attributes["rigray.attempt"], failed.attributes["error.type"]) == (1, "node_error")
    assert collector.one("run hub").start <= failed.start
    assert f"trace: {trace}" in cli("show", trace.upper()).stdout


@pytest.mark.parametrize(
    ("header", "above"), [(TRACEPARENT, f"{CALLER} > "), ("00-junk", ""), (TRACEPARENT[:-1] + "0", None)]
)
def test_a_request_brings_its_traceparent_and_its_sampling_decision(collector, header, above):
    collector.run("over_http", header)
    own = ["run counter", "run counter > step count", "run counter > step count > execute_tool stock"]
    assert collector.paths() == ([] if above is None else [above + path for path in own])
    assert all((span.trace == TRACE) == bool(above) for span in collector.spans)


def test_an_event_brings_its_trace_through_a_second_delivery_to_what_is_sent_on(collector, receiver):
    with concurrent.futures.ThreadPoolExecutor() as threads:
        program = threads.submit(collector.run, "from_an_event", receiver.url)
        wait_until(lambda: receiver.taken() or program.done())
        Path("delivered").touch()
        program.result()
    run = f"{CALLER} > run orders"
    assert collector.paths() == [run, f"{run} > run orders again", f"{run} > step flaky", f"{run} > step flaky"]
    assert receiver.taken()[0]["traceparent"] == f"00-{TRACE}-{collector.one('run orders').id}-01"


@pytest.mark.parametrize("variables", [{"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, {"OTEL_SDK_DISABLED": "true"}])
def test_with_no_exporter_nothing_of_opentelemetry_is_imported(collector, variables):
    assert collector.run("imported", **variables).stdout.split() == []


def test_a_deployment_goes_on_without_the_exporter_that_was_asked_for(collector):
    assert collector.run("imported", OTEL_TRACES_EXPORTER="nowhere").stderr.count('no exporter "nowhere"') == 1


def test_a_marked_value_and_a_credential_are_in_no_log_span_audit_row_or_page(collector):
    done = collector.run("with_secrets")
    with contextlib.closing(sqlite3.connect(".rigray/mail.db")) as database:
        rows = database.execute("SELECT * FROM audit").fetchall()
        [(run,)] = database.execute("SELECT id FROM runs")
    places = {
        "pages and prints": done.stdout,
        "log": done.stderr,
        "audit": repr(rows),
        "commands": "".join(cli(*c).stdout for c in (["show", run], ["show", run, "--json"], ["audit"], ["dlq"])),
    }
    for place, text in places.items():
        assert "[redacted]" in text, place
    assert "mailing [redacted] [redacted]" in done.stdout
    assert all(words in done.stderr for words in ("gave up: [redacted]", "alert tool_failing", "alert call_refused"))
    assert {"execute_tool mail", "chat scripted", "step complain"} <= {span.name for span in collector.spans}
    for place, text in {**places, "spans": repr(collector.bodies)}.items():
        assert CONTACT not in text, place
        assert KEY not in text, place
