"""Keeps a batch's key on disk while it runs, so that repeating a command that was killed resumes it."""

from __future__ import annotations

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rigray.runtime import endpoints
from rigray.spec.values import digest

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment


@contextlib.contextmanager
def batch_key(given: str | None, app: Deployment, inputs: str) -> Iterator[str]:
    """Yield the key that was given, or that of the same batch on the same revision if it was killed, or a new one."""
    if given:
        yield given
        return
    key, file = secrets.token_hex(4), None
    batch = digest([app.status().store, app.revision, os.fsencode(os.path.abspath(inputs))])
    with contextlib.suppress(OSError):  # in a folder that cannot be written to, only --key resumes
        path = endpoints.home() / f"{app.name}.{batch}.batch"
        if kept := path.exists() and path.read_text():
            key = kept
            print(f"rigray: this batch was killed, and resumes with --key {key}", file=sys.stderr)
        path.write_text(key)
        file = path
    try:
        yield key
    finally:
        if file:
            file.unlink(missing_ok=True)
