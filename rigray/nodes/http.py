"""The `http` node."""

from typing import Any

from rigray.errors import StepError
from rigray.nodes.context import Context, UnclearOutcome
from rigray.nodes.setup import NodeSetup
from rigray.spec.schemas import SchemaCheck
from rigray.tools import faults
from rigray.tools.faults import Fault
from rigray.tools.requests import Endpoint


class HttpNode:
    """Makes one request for each attempt. The node's own `timeout`, `retries` and `effect` govern it."""

    def __init__(self, setup: NodeSetup) -> None:
        version, schema = setup.version, setup.config["response_schema"]
        self._endpoint = Endpoint(
            setup.config, setup, effect=version.effect, timeout_s=version.timeout_s, schema=schema
        )
        self._check = SchemaCheck(schema) if schema else None
        self._once = version.effect == "once"

    async def __call__(self, value: Any, ctx: Context) -> Any:
        try:
            request = self._endpoint.request(lambda template: ctx.render(template, value), ctx.idempotency_key)
            body = await self._endpoint.send(request)
            if self._check and (problem := self._check.problem(body, "reply")):
                raise Fault(f"the reply to {request} breaks response_schema: {problem}", faults.BAD_RESULT, "unclear")
        except Fault as fault:
            message = faults.shortened(str(fault))
            if self._once and fault.outcome == "unclear":
                raise UnclearOutcome(message) from None
            code, final = fault.code.replace("tool_", "http_"), fault.outcome == "failed"
            raise StepError(message, code, final=final, retry_after_s=fault.retry_after_s) from None
        return body
