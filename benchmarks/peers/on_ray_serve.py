"""The chain on Ray Serve, throughput-optimised: a deployment for each node, which the caller reaches by handle."""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from benchmarks import work
from benchmarks.peers import bare_ray
from benchmarks.workloads import CHAIN, Runner


class AddOne:
    """Each node calls the next, which takes one hop less than a driver that calls them all."""

    def __init__(self, following: Any) -> None:
        from ray.serve._private import replica

        self._following = following
        bind = replica.add_port_to_grpc_server  # to every interface, and there is no setting
        replica.add_port_to_grpc_server = lambda server, address: bind(server, "127.0.0.1:0")

    async def __call__(self, value: int) -> int:
        value = await work.add_one(value)
        return value if self._following is None else await self._following.remote(value)


@contextlib.asynccontextmanager
async def start(graph: str, folder: Path) -> AsyncIterator[Runner]:
    os.environ.update(RAY_SERVE_THROUGHPUT_OPTIMIZED="1", RAY_SERVE_ENABLE_DIRECT_INGRESS="0")  # nothing comes by HTTP
    bare_ray.start()
    from ray import serve

    node = serve.deployment(
        AddOne,
        max_ongoing_requests=256,
        ray_actor_options={"num_cpus": 0},
        logging_config={"enable_access_log": False},
    )
    app = None
    for number in range(CHAIN):
        app = node.options(name=f"n{number}").bind(app)
    serve.start(proxy_location="Disabled")
    handle = serve.run(app, route_prefix=None)
    yield handle.remote
