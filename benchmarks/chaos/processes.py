"""Finds the processes that descend from this one."""

import contextlib
import time

import psutil

_EXIT_PATIENCE_S = 30.0


def titled(*starts: str) -> dict[psutil.Process, str]:
    """Return the living descendants whose command begins in one of these ways."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            title = " ".join(process.cmdline()).strip()
            if process.status() != psutil.STATUS_ZOMBIE and title.startswith(starts or ""):
                found[process] = title
    return found


def left_behind(*starts: str) -> list[str]:
    """Give descendants time to exit. Kill those that do not, and name them."""
    give_up = time.monotonic() + _EXIT_PATIENCE_S
    while (left := titled(*starts)) and time.monotonic() < give_up:
        time.sleep(0.2)
    for process in left:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return [f"{process.pid} {title[:60]}" for process, title in left.items()]
