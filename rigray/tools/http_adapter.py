"""The adapter for a tool that is an HTTP endpoint."""

from typing import Any

from rigray.errors import StepError
from rigray.spec.expressions import Template
from rigray.tools import faults
from rigray.tools.adapter import Adapter, ToolCall
from rigray.tools.faults import Fault
from rigray.tools.requests import Endpoint


class HttpAdapter(Adapter):
    """Gives templates the arguments by name, and sends those that no template reads as the query or the body."""

    gives_plain_data = True

    async def load(self) -> None:
        """Compile the request."""
        settings = self.settings
        self._reads = Template([settings[key] for key in ("url", "headers", "params", "body")]).reads
        self._absent = dict.fromkeys((settings["input_schema"] or {}).get("properties", ()))
        self._endpoint = Endpoint(
            settings,
            self.setup,
            effect=settings["effect"],
            timeout_s=settings["timeout"],
            schema=settings["output_schema"],
        )

    async def call(self, arguments: dict[str, Any], call: ToolCall) -> Any:
        """Send one request."""
        scope = self._absent | arguments
        rest = {name: part for name, part in arguments.items() if name not in self._reads}
        try:
            request = self._endpoint.request(lambda template: template.render(scope), call.idempotency_key, rest)
        except StepError as error:
            raise Fault(str(error), faults.BAD_ARGUMENTS) from None
        return await self._endpoint.send(request)
