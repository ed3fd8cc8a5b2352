"""The endpoint that a revision's `api` section publishes."""

from aiohttp import web

from rigray.errors import BadInput, suggest
from rigray.runtime.ingress_places import api_node
from rigray.server.answering import Answering
from rigray.server.bodies import read_json
from rigray.server.routes import Call, query_of, wrong_method
from rigray.spec.revision import END, Revision
from rigray.spec.schemas import SchemaCheck

HOLD_S = 1.0
"""How long a request waits for room, where the topology sets no `queue_timeout`."""
QUERY = {
    "session": "Runs of one session take turns, and see the earlier ones as `history`.",
    "routing_key": "Runs with the same key get the same side of a canary.",
}


class Published:
    """What one revision says about requests that start runs. `path` is None if it has no `api` section."""

    def __init__(self, number: int, revision: Revision) -> None:
        api = revision.settings.get("api") or {}
        self.path: str | None = api["path"].rstrip("/") if api else None
        self.method: str = api.get("method", "POST")
        self.schema = api.get("input")
        timeouts = [revision.settings.get("queue_timeout_s"), *(n.limits.queue_timeout_s for n in revision.all_nodes())]
        self.hold_s: float = max((timeout for timeout in timeouts if timeout is not None), default=HOLD_S)
        self._check = SchemaCheck(self.schema) if self.schema else None
        self._number = number
        node = api_node(revision)
        last = [(edge.source, edge.condition) for edge in revision.graph.edges if edge.target == END]
        self._is_whole = node is None or (last == [(node, None)] and revision.graph.output is None)

    def gives_whole_output(self, revision: int) -> bool:
        """Say whether the output of a run of that revision is known to be the reply."""
        return self._is_whole and revision == self._number

    async def answer(self, call: Call) -> web.StreamResponse:
        """Check a request's input, and run it."""
        request = call.request
        if request.method != self.method:
            raise wrong_method(request, self.method)
        keys = query_of(request) if request.query_string else {}
        for name in keys.keys() - QUERY.keys():
            raise BadInput(f'there is no parameter "{name[:80]}".{suggest(name[:80], QUERY)}')
        data = await read_json(request)
        key = request.headers.get("Idempotency-Key")
        submit = call.submission(data, idempotency_key=key, **keys)
        if self._check and (problem := self._check.problem(data, "input")):
            raise BadInput(problem)
        return await Answering(call, published=True).start(submit)
