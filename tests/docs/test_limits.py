"""Each figure in the table of limits is the one in the code, and each limit in the code is in the table."""

import pkgutil
import re

import pydantic

from rigray.spec.units import parse_duration
from tests.docs.pages import figures, read, rows
from tests.support import ROOT

SOURCES = {
    "a topology file, with its includes": "topology.files:MAX_FILE_BYTES :MAX_DEPTH :MAX_VALUES",
    "a topology, with those that it includes": "topology.resolve:MAX_NODES :MAX_NESTING",
    "edges of a graph": "topology.graph:MAX_EDGES",
    "mistakes that are listed at once": "topology.problems:MAX_PROBLEMS",
    "a node's `replicas`": "spec.nodes:MAX_REPLICAS",
    "a duration": "spec.units:MAX_DURATION_S",
    "pickled code": "topology.pickles:MAX_PICKLE_BYTES",
    "one evaluation of a template or condition": "spec.allowance:MAX_TURNS",
    "an actor's wait for resources that others hold": "runtime.ray_host:PLACEMENT_TIMEOUT_S",
    "an actor's start": "runtime.ray_host:START_TIMEOUT_S",
    "a value, as JSON": "spec.values:MAX_VALUE_BYTES",
    "an idempotency key, routing key or session": "client.submitting:MAX_KEY_LENGTH",
    "calls within calls": "core.calls:MAX_DEPTH",
    "active runs": "core.engine:MAX_ACTIVE_RUNS",
    "runs held back": "runtime.callers:MAX_HELD",
    "deaths of a step's actor": "core.steps:MAX_DEATHS",
    "the delay before a retry": "core.recovery:MAX_RETRY_DELAY_S",
    "a caller's wait for a scheduler that restarts": "client.connection:RECONNECT_PATIENCE_S",
    "unread updates of `run.stream()`": "client.runs:_STREAM_BUFFER",
    "turns in a session's `history`": "spec.sessions:MAX_HISTORY_TURNS",
    "a model's reply": "spec.values:MAX_VALUE_BYTES models.replies:MAX_TOOL_CALLS",
    "JSON in a model's reply": "models.structured:MAX_DEPTH",
    "corrections of a reply": "models.roster:MAX_CORRECTIONS",
    "pieces of a long prompt": "models.long_prompts:MAX_PARTS",
    "an agent's `max_turns`": "spec.agents:MAX_TURNS",
    "an agent's calls in one turn": "nodes.agent_conduct:MAX_CALLS_IN_A_TURN",
    "what a model is shown of a spoke's output": "spec.tool_schemas:MAX_RESULT_CHARS",
    "a tool's `retries`": "spec.tools:ToolSpec.retries",
    "a tool's wait between tries": "tools.contract:MAX_RETRY_WAIT_S",
    "`max_response_bytes`": "spec.tools:Request.max_response_bytes",
    "redirects of a tool's request": "tools.requests:MAX_REDIRECTS",
    "a request's body": "server.bodies:MAX_BODY_BYTES :BODY_PATIENCE_S",
    "a webhook's `max_body`": "spec.events:WebhookSourceSpec.max_body",
    "requests under way": "server.main:MAX_REQUESTS",
    "a patch over HTTP": "server.no_code:MAX_PATCH_BYTES :MAX_REPLICAS",
    "unread server-sent events": "server.following:BUFFER_BYTES",
    "an event": "events.model:MAX_EVENT_BYTES :MAX_DEPTH",
    "an event's key, or a CloudEvent's attribute": "events.model:MAX_ATTRIBUTE_LENGTH",
    "a rule's function": "events.routing:RULE_TIMEOUT_S",
    "events that wait behind an ordering key": "runtime.delivery_inbox:MAX_WAITING",
    "a message to a broker": (
        "events.brokers.kafka:KafkaBroker.max_bytes events.brokers.rabbitmq:RabbitBroker.max_bytes "
        "events.brokers.redis_streams:RedisBroker.max_bytes"
    ),
    "deployments that call each other": "events.federation_protocol:MAX_HOPS",
    "spans that wait for the collector, in each process": "observe.batches:MAX_WAITING_SPANS",
    "a reply from PostgreSQL": "journal.postgres:_DEFAULT_TIMEOUT",
    "a page of audit entries": "journal.audit:MAX_PAGE",
    "a page of events or dead letters": "journal.events:MAX_PAGE",
    "the text of an audit entry": "runtime.audit:_MAX_TEXT",
    "waits shown for a run": "journal.waits:MAX_WAITS",
    "a file added to a memory": "memory.files:MAX_FILE_BYTES",
    "a query of a memory": "memory.arguments:MAX_QUERY_LENGTH :_MAX_CHOICES",
    "`top_k`": "memory.arguments:MAX_TOP_K",
    "the name of a source or its version": "memory.arguments:_MAX_NAME_BYTES",
    "`chunk_tokens`": "spec.memory:MemorySpec.chunk_tokens",
    "dimensions in `pgvector`": "memory.pgvector:MAX_DIMENSION :_MAX_INDEXED_DIMENSION",
}
"""For each row, where its figures come from. `:NAME` is in the module before it, and a spec's key gives its maximum."""
NOT_FOR_USERS = {
    "client.display:MAX_ROWS",
    "runtime.recent_text:MAX_CHARACTERS",
    "server.relay:MAX_FRAME_BYTES",
    "server.workbench:MAX_QUESTIONS",
    "tools.faults:MAX_MESSAGE_CHARS",
}


def names(sources):
    module = None
    for source in sources.split():
        module = source.partition(":")[0] or module
        yield f"{module}:{source.partition(':')[2]}"


def value(name):
    owner, _, key = name.partition(":")[2].partition(".")
    found = pkgutil.resolve_name(f"rigray.{name.partition(':')[0]}:{owner}")
    if key and issubclass(found, pydantic.BaseModel):
        return min(map(int, re.findall(r"Le\(le=(\d+)", repr(found.model_fields[key]))))
    found = getattr(found, key) if key else found
    return parse_duration(found) if isinstance(found, str) else found


def test_the_figures_are_those_in_the_code():
    stated = {row["what"]: figures(row["limit"]) for row in rows(read("limits")) if row["limit"]}
    assert stated == {what: list(map(value, names(sources))) for what, sources in SOURCES.items()}


def test_every_public_maximum_in_the_code_has_a_row():
    in_code = {
        f"{'.'.join(path.relative_to(ROOT / 'rigray').with_suffix('').parts)}:{name}"
        for path in (ROOT / "rigray").rglob("*.py")
        for name in re.findall(r"^(MAX_\w+) =", path.read_text(encoding="utf-8"), re.MULTILINE)
    }
    assert in_code - NOT_FOR_USERS - set(names(" ".join(SOURCES.values()))) == set()
