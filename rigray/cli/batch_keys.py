"""Keeps a batch's key on disk until all its lines have succeeded, so that repeating the command resumes it."""

import argparse
import contextlib
import hashlib
import os
import secrets
import sys

from rigray.errors import BadInput
from rigray.journal.database import shown
from rigray.runtime import endpoints
from rigray.spec.revision import Revision
from rigray.spec.values import digest


class BatchKey:
    """The key that was given, or that of the unfinished batch from the same file, or a new one."""

    def __init__(self, arguments: argparse.Namespace, revision: Revision) -> None:
        graph = revision.graph
        self._work = digest([sorted(revision.versions), graph.edges, graph.output])  # a pool may change
        batch = digest([arguments.store and shown(arguments.store), os.fsencode(os.path.abspath(arguments.inputs))])
        self._file = endpoints.endpoint_file(revision.name).with_suffix(f".{batch}.batch")
        self._content = _content_of(arguments.inputs)
        self.text: str = arguments.key or (not arguments.fresh and self._unfinished(arguments)) or secrets.token_hex(4)

    def _unfinished(self, arguments: argparse.Namespace) -> str | None:
        try:
            work, content, key = os.fsdecode(self._file.read_bytes()).split(" ", 2)
        except OSError, ValueError:
            return None
        # A file that has changed may have been mended, or be the next day's under the same name.
        if work != self._work or content != self._content:
            raise BadInput(
                f"the last batch from {arguments.inputs} is unfinished, and "
                f"{'this input may be another' if work == self._work else 'the topology has changed since'}. "
                f"Give --key {key} to keep its outputs and run the rest, or --fresh to run every line again."
            )
        print(
            f"rigray: the last batch from {arguments.inputs} is unfinished, and resumes: lines that have succeeded "
            "give their stored outputs. --fresh runs every line again.",
            file=sys.stderr,
        )
        return key

    def keep(self) -> None:
        """Write the key down, before any run has it. In a folder that cannot be written to, only --key resumes."""
        with contextlib.suppress(OSError):
            with open(draft := endpoints.home() / f"{self._file.name}.new", "wb") as file:
                file.write(os.fsencode(f"{self._work} {self._content} {self.text}"))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._file)

    def forget(self) -> None:
        """Have the next batch from this file be a new one."""
        with contextlib.suppress(OSError):
            self._file.unlink()


def _content_of(path: str) -> str:
    if not os.path.isfile(path):  # a pipe, which can be read only once, and so is never known to be the same
        return secrets.token_hex(8)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
