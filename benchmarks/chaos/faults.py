"""The faults. Each lasts for the given time, undoes itself, and says whether it found something to strike."""

import contextlib
import functools
import random
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from benchmarks.chaos.outside import Outside
from benchmarks.chaos.processes import titled

ACTORS = {"node": "ray::NodeActor", "scheduler": "ray::SchedulerActor", "ingress": "ray::IngressActor"}
Fault = Callable[[float], bool]


def _each(processes: list[psutil.Process], action: Callable[[psutil.Process], object]) -> bool:
    struck = False
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            action(process)
            struck = True
    return struck


def _freeze(processes: list[psutil.Process], seconds: float) -> bool:
    try:
        struck = _each(processes, psutil.Process.suspend)
        time.sleep(seconds)
    finally:
        _each(processes, psutil.Process.resume)
    return struck


def _refuse_writes(processes: list[psutil.Process], seconds: float) -> bool:
    """As on a full disk, but without filling one: each write to a file fails."""

    def limit(process: psutil.Process, size: str) -> None:
        if not process.is_running():  # its id may be another's by now
            raise psutil.NoSuchProcess(process.pid)
        owner = {"user": process.uids().real, "group": process.gids().real}  # PostgreSQL may have a user of its own
        command = ["prlimit", f"--pid={process.pid}", f"--fsize={size}:"]
        if (done := subprocess.run(command, capture_output=True, text=True, **owner)).returncode:
            raise OSError(done.stderr) if process.is_running() else psutil.NoSuchProcess(process.pid)

    struck = _each(processes, lambda process: limit(process, "0"))
    time.sleep(seconds)
    _each(processes, lambda process: limit(process, "unlimited"))
    return struck


class Faults:
    def __init__(self, outside: Outside, store: str, postgres: Any, seed: int) -> None:
        self.struck: Counter[str] = Counter()
        self._outside, self._store, self._postgres = outside, store, postgres
        self._plan, self._victims = random.Random(f"faults {seed}"), random.Random(f"victims {seed}")
        self._store_is_free = threading.Lock()
        self._kinds: dict[str, Fault] = {}
        for role in ACTORS:
            self._kinds[f"{role} killed"] = functools.partial(self._kill, role)
            self._kinds[f"{role} frozen"] = lambda seconds, role=role: _freeze(self._some(role), seconds)
        for trouble in ("model fails", "model is slow", "tool fails", "tool is slow"):
            self._kinds[trouble] = functools.partial(self._trouble, trouble)
        if postgres:
            self._kinds |= {"database crashed": self._crash_postgres, "database frozen": self._freeze_postgres}
        else:
            self._kinds["database locked"] = self._lock_sqlite
        self._kinds["disk full"] = self._fill_postgres if postgres else self._fill_sqlite

    def run(self, stopping: threading.Event, every_s: float, longest_s: float) -> None:
        """Strike until told to stop, and return once all faults are undone."""
        with ThreadPoolExecutor(32) as pool:
            strikes = []
            for kind in self._deal():
                if stopping.wait(self._plan.uniform(0, 2 * every_s)):
                    break
                strikes.append(pool.submit(self._strike, kind, self._plan.uniform(0.1, 1) * longest_s))
        self.struck.update(filter(None, (strike.result() for strike in strikes)))

    def _deal(self) -> Iterator[str]:
        deck = [*self._kinds, "node killed", "node frozen", "scheduler killed"]
        while True:
            yield from self._plan.sample(deck, len(deck))

    def _strike(self, kind: str, seconds: float) -> str | None:
        with self._store_is_free if kind.startswith(("database", "disk")) else contextlib.nullcontext():
            print(f"{time.strftime('%X')} {kind} ({seconds:.1f} s)", flush=True)
            return kind if self._kinds[kind](seconds) else None

    def _some(self, role: str) -> list[psutil.Process]:
        found = list(titled(ACTORS[role]))
        return self._victims.sample(found, min(len(found), self._victims.randint(1, 3)))

    def _kill(self, role: str, seconds: float) -> bool:
        return _each(self._some(role), psutil.Process.kill)

    def _trouble(self, kind: str, seconds: float) -> bool:
        self._outside.troubles[kind] += 1
        time.sleep(seconds)
        self._outside.troubles[kind] -= 1
        return True

    def _lock_sqlite(self, seconds: float) -> bool:
        """SQLite has no server to restart. Another program holds its lock, at times for longer than rigray waits."""
        with contextlib.closing(sqlite3.connect(self._store, isolation_level=None, timeout=30)) as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:  # a frozen scheduler has it
                return False
            time.sleep(1.5 * seconds)
        return True

    def _fill_sqlite(self, seconds: float) -> bool:
        return _refuse_writes(self._some("scheduler"), seconds)

    def _postgres_processes(self) -> list[psutil.Process]:
        server = psutil.Process(int((self._postgres._folder / "data" / "postmaster.pid").read_text().split()[0]))
        return [server, *server.children()]

    def _crash_postgres(self, seconds: float) -> bool:
        self._postgres.stop()
        time.sleep(seconds / 2)
        self._postgres.start()
        return True

    def _freeze_postgres(self, seconds: float) -> bool:
        return _freeze(self._postgres_processes(), seconds)

    def _fill_postgres(self, seconds: float) -> bool:
        struck = _refuse_writes(self._postgres_processes(), seconds)
        self._postgres.restart()  # a server that cannot write its log shuts itself down
        return struck
