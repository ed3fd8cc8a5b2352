"""The `function` node: a user's function, or an instance of their class."""

import asyncio
import inspect

from rigray.nodes.binding import Binding
from rigray.nodes.setup import NodeSetup
from rigray.spec.callables import read_signature


async def build(setup: NodeSetup) -> Binding:
    target, hints = await asyncio.to_thread(setup.load_code, setup.config["code"]["digest"])
    arguments = setup.config["args"]
    if not inspect.isclass(target):
        return Binding(target, hints, arguments)
    if read_signature(target, hints).is_async:  # on the event loop, where what it makes will be used
        return Binding(target(**arguments), hints)
    return Binding(await asyncio.to_thread(target, **arguments), hints)
