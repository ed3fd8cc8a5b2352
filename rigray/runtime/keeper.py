"""The keeper: a process that holds an embedded Ray for a folder's detached deployments, and ends with the last.

This module is how other processes reach it. They never join its Ray, so they are free to have one of their own.
"""

import asyncio
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import filelock
import msgspec

from rigray.errors import DeployFailed, NotFound, refusal
from rigray.runtime import endpoints, stream
from rigray.runtime.links import Link
from rigray.runtime.loops import LoopThread
from rigray.runtime.service import Launch
from rigray.spec.messages import Reply, Request

FILE = "ray.keeper"
LOG = "ray.keeper.log"
START_PATIENCE_S = 120.0


def start_scheduler(launch: Launch) -> bool:
    """Have the folder's keeper, started if need be, run a deployment. Return False if it already does."""
    folder = endpoints.home()
    with filelock.FileLock(folder / f"{FILE}.lock", mode=0o600):
        try:
            return bool(_ask(folder, "start", launch=msgspec.to_builtins(launch)))
        except OSError, NotFound:
            _spawn(folder)
        try:
            return bool(_ask(folder, "start", launch=msgspec.to_builtins(launch)))
        except OSError, NotFound:
            raise _failed(folder) from None


def wait_for_scheduler(name: str) -> bool:
    """Wait until a deployment's scheduler, which may be restarting, listens. Return False if there is none."""
    try:
        return bool(_ask(Path(endpoints.HOME).resolve(), "wait", name=name))
    except OSError, NotFound:
        return False


def _ask(folder: Path, method: str, **arguments: object) -> object:
    if (endpoint := endpoints.read(folder / FILE)) is None:
        raise NotFound("this folder has no keeper")
    thread = LoopThread("rigray-keeper")
    try:
        reply = thread.run(_exchange(endpoint, Request(1, method, arguments)))
    finally:
        thread.stop()
    if reply.failure:
        raise refusal(reply.failure)
    return msgspec.json.decode(reply.result or b"null")


async def _exchange(endpoint: stream.Endpoint, request: Request) -> Reply:
    replies: asyncio.Queue[Reply | None] = asyncio.Queue()
    links: list[Link] = []

    def connected(link: Link) -> None:
        links.append(link)
        link.on_messages = lambda messages: replies.put_nowait(messages[0])
        link.on_close = lambda: replies.put_nowait(None)
        link.send([request])

    await stream.connect(endpoint, connected)
    try:
        if (reply := await replies.get()) is None:
            raise ConnectionResetError("the keeper hung up")
        return reply
    finally:
        for link in links:
            link.abort()


def _spawn(folder: Path) -> None:
    (folder / FILE).unlink(missing_ok=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_JOB")}
    if (source := Path(__file__).parents[2]).name not in ("site-packages", "dist-packages"):  # run from a checkout
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), str(source)]))
    with open(folder / LOG, "ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rigray.runtime.keeper_process"],
            cwd=folder.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, name="rigray-reaper", daemon=True).start()
    give_up = time.monotonic() + START_PATIENCE_S
    while not (folder / FILE).exists():
        if process.returncode is not None or time.monotonic() > give_up:
            process.terminate()
            raise _failed(folder)
        time.sleep(0.02)


def _failed(folder: Path) -> DeployFailed:
    last = (folder / LOG).read_text(errors="replace").strip().rpartition("\n")[2]
    return DeployFailed(f"the process that keeps Ray running has failed; see {folder / LOG}. {last}".strip())
