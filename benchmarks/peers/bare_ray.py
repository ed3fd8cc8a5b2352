"""Starts a Ray that listens on loopback and contacts nobody. As a script, it then calls four empty actors."""

import logging
import os
import secrets
from typing import Any


def _nothing(*arguments: Any, **keywords: Any) -> None:
    pass


def start() -> None:
    """Call this before Ray is imported. All that it changes is to leave work out, so Ray is no slower for it."""
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # makes the node's address 127.0.0.1
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_AUTH_TOKEN=secrets.token_hex(32),  # else Ray writes one to the home folder
    )
    import ray
    from ray._private.accelerators import tpu
    from ray._private.node import Node

    # These two ask the cloud metadata addresses who hosts us, and have no public switch.
    for owner, name in [(Node, "start_api_server"), (tpu, "_get_tpu_metadata")]:
        getattr(owner, name)  # if Ray has moved it, fail rather than leak
        setattr(owner, name, _nothing)
    ray.init("local", include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)


def main() -> None:
    start()
    import ray

    @ray.remote(num_cpus=0)
    class Empty:
        def one(self) -> int:
            return 1

    actors = [Empty.remote() for _ in range(4)]
    print(sum(ray.get([actor.one.remote() for actor in actors])))


if __name__ == "__main__":
    main()
