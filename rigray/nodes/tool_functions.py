"""The adapter for a tool that is a Python function, or a class with `__call__`."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import re
import threading
from collections.abc import Callable
from typing import Any

from rigray.errors import StepError
from rigray.nodes.binding import Binding
from rigray.spec.callables import read_signature
from rigray.spec.values import decode, encode
from rigray.tools import faults
from rigray.tools.adapter import Adapter, ToolCall
from rigray.tools.faults import Fault


class FunctionAdapter(Adapter):
    """Binds arguments to parameters by name, as their annotated types."""

    gives_plain_data = True

    async def load(self) -> None:
        """Import the code, and build a class's one instance."""
        target, hints = await asyncio.to_thread(self.setup.load_code, self.settings["code"]["digest"])
        signature, fixed = read_signature(target, hints), self.settings["args"]
        if inspect.isclass(target):
            target = target(**fixed) if signature.is_async else await asyncio.to_thread(target, **fixed)
        elif fixed:
            raise ValueError("args are for the constructor of a class")
        self._binding = Binding(target, hints)
        self._context = signature.context
        self._positional = [p.name for p in signature.parameters if p.kind is p.POSITIONAL_ONLY]

    async def call(self, arguments: dict[str, Any], call: ToolCall) -> Any:
        """Call it, in a thread of its own unless it is `async`."""
        binding = self._binding
        try:
            keywords = binding.by_name(encode(arguments))
        except StepError as error:
            raise Fault(self._problem(error), faults.BAD_ARGUMENTS) from None
        if self._context:
            keywords[self._context] = call
        leading = [keywords.pop(name) for name in self._positional if name in keywords]
        function = functools.partial(binding.target, *leading, **keywords)
        result = function() if binding.is_async else await _in_own_thread(function, call)
        result = await result if inspect.isawaitable(result) else result
        try:
            return decode(binding.dump(result))
        except StepError as error:
            message = f"its reply breaks its contract: {self._problem(error)}"
            raise Fault(message, faults.BAD_RESULT, "unclear") from None

    def _problem(self, error: StepError) -> str:
        """A quoted value may have been cut short, and then could not be masked."""
        return re.sub(r", got .*", "", str(error), flags=re.S) if self.settings["sensitive"] else str(error)


async def _in_own_thread(function: Callable[[], Any], call: ToolCall) -> Any:
    """Unlike a step's thread, this one is left behind at a timeout, and does not keep the process from exiting."""
    ended: concurrent.futures.Future[tuple[Any, BaseException | None]] = concurrent.futures.Future()
    ended.set_running_or_notify_cancel()

    def run() -> None:
        try:
            ended.set_result((function(), None))
        except BaseException as error:
            ended.set_result((None, error))

    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], name="rigray-tool", daemon=True)
    call.threads.append(thread)
    thread.start()
    result, error = await asyncio.wrap_future(ended)
    call.threads.remove(thread)
    if error:
        raise error
    return result
