"""An event loop in a thread of its own, so that blocking calls work anywhere, inside another loop too."""

import asyncio
import sys
import threading
from collections.abc import Coroutine
from typing import Any


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


class LoopThread:
    def __init__(self, name: str) -> None:
        self.loop = new_loop()
        self._is_stopping = False
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)
        self.thread.start()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.get_loop().run_forever()

    def run[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine there, and wait for it here."""
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def stop(self) -> None:
        if not self._is_stopping:  # a second order would cut short the loop's own clean-up
            self._is_stopping = True
            self.loop.call_soon_threadsafe(self.loop.stop)
