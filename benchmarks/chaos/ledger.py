"""A file outside rigray, in which each execution of a step notes itself and the results that it was given.

Each execution makes a stamp of its own, and passes it on in its result. A result is handed on only after its commit,
so a step that executes after its stamp was seen, or of which two stamps are seen, was repeated after a commit.
"""

import functools
import os
from collections import Counter
from dataclasses import dataclass, field


@functools.cache
def _opened(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def note(path: str, number: int, step: str, *seen: str) -> str:
    """Note that a step of the run with this number executes now, and return its stamp."""
    stamp = f"{step}:{os.urandom(4).hex()}"
    os.write(_opened(path), f"{number} {stamp} {' '.join(seen)}\n".encode())
    return stamp


@dataclass
class Reading:
    executions: Counter[tuple[int, str]] = field(default_factory=Counter)
    repeated_after_commit: set[tuple[int, str]] = field(default_factory=set)


def read(path: str) -> Reading:
    reading, committed = Reading(), {}
    with open(path) as lines:
        for line in lines:
            number, own, *seen = line.split()
            step = (int(number), own.partition(":")[0])
            reading.executions[step] += 1
            if step in committed:
                reading.repeated_after_commit.add(step)
            for stamp in seen:
                source = (int(number), stamp.partition(":")[0])
                if committed.setdefault(source, stamp) != stamp:
                    reading.repeated_after_commit.add(source)
    return reading
