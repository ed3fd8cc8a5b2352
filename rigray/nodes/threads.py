"""Calls blocking functions in threads, which start as they are needed. Pools bound how many that is.

A `ThreadPoolExecutor` would cost three times all the rest of a step, and would not let the program exit while a step
that has been abandoned is still blocked.
"""

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from typing import Any


class _Call:
    __slots__ = ("ended", "error", "is_over", "result", "work")

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.result: Any = None
        self.error: BaseException | None = None
        self.is_over = False

    def end(self) -> None:
        self.is_over = True
        if not self.ended.done():
            self.ended.set_result(None)


_calls: queue.SimpleQueue[_Call] = queue.SimpleQueue()
_idle: list[None] = []
"""One item for each thread that is free."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _serve() -> None:
    while True:
        _make(_calls.get())


def _make(call: _Call) -> None:
    try:
        call.result = call.work()
    except BaseException as error:
        call.error = error
    _idle.append(None)
    try:  # noqa: SIM105
        call.ended.get_loop().call_soon_threadsafe(call.end)
    except RuntimeError:  # the deployment has gone, and its loop with it
        pass


async def in_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a blocking function. A thread cannot be stopped, so if cancelled this still waits for it."""
    context = contextvars.copy_context()
    call = _Call(lambda: context.run(function, *args, **kwargs))
    try:
        _idle.pop()
    except IndexError:
        threading.Thread(target=_serve, name="rigray-step", daemon=True).start()
    _calls.put(call)
    cancelled = False
    while not call.is_over:
        try:
            await call.ended
        except asyncio.CancelledError:
            cancelled, call.ended = True, asyncio.get_running_loop().create_future()
    if cancelled and (task := asyncio.current_task()):
        task.cancel()  # takes effect at the next await, after the result has been dealt with
    if call.error is not None:
        raise call.error
    return call.result
