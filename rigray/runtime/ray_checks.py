"""What `rigray doctor` asks of Ray: that it starts or can be joined, and that each machine could run an actor."""

from collections.abc import Iterator

import ray
from ray.exceptions import RayError

from rigray.runtime import machines, ray_launch
from rigray.spec.extras import install_command

_PATIENCE_S = 60.0


def describe(address: str | None) -> str:
    """Start or join Ray, as `deploy` would, and say what it has. Raises `RigrayError`."""
    ray_launch.ensure_ray(address)
    total = ray.cluster_resources()
    has = f"{total.get('CPU', 0):g} CPUs and {total.get('GPU', 0):g} GPUs"
    if ray_launch.outlasts_us(None):
        return f"{ray.__version__}, a cluster of {len(machines.listed())} machines with {has}"
    return f"{ray.__version__} starts on this machine, with {has}"


def machine_problems(version_here: str, *, needs_postgres: bool) -> Iterator[str]:
    """Yield what is wrong with the machines of the cluster that has been joined, if it is one."""

    def installed() -> tuple[str | None, bool]:  # nested, so that it is sent whole to a machine without rigray
        import importlib.util

        version = importlib.import_module("rigray").__version__ if importlib.util.find_spec("rigray") else None
        return version, importlib.util.find_spec("psycopg") is not None

    if not ray_launch.outlasts_us(None):
        return
    alive, silent = machines.survey()
    for machine in silent:
        yield f"the raylet at {':'.join(map(str, machine.address))} does not answer. Restart it, or open its port."
    task = ray.remote(installed)
    answers = [task.options(num_cpus=0, **machines.on(machine.id, only=True)).remote() for machine in alive]
    for machine, answer in zip(alive, answers, strict=True):
        where = f"the machine {machine.address[0]}"
        try:
            version, has_driver = ray.get(answer, timeout=_PATIENCE_S)
        except RayError as error:
            yield f"{where} cannot run a task: {error}"
            continue
        if version != version_here:
            has = f"rigray {version}" if version else "no rigray"
            yield f"{where} has {has}. Install rigray {version_here} there."
        elif needs_postgres and not has_driver:
            yield f"{where} has no PostgreSQL driver. There, run: {install_command('postgres')}"
