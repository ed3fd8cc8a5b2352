"""`rigray doctor`: checks what a deployment needs, and says how to mend what is missing."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import rigray
from rigray.cli.options import Commands, add_command, print_json, prints_to_stderr
from rigray.errors import BadInput, InvalidTopology, RigrayError

if TYPE_CHECKING:
    from rigray.cli.findings import Finding
    from rigray.spec.revision import Package


def register(commands: Commands) -> None:
    parser = add_command(commands, "doctor", doctor)
    parser.add_argument("file", nargs="?", help="a topology, whose variables and endpoints are checked too")
    parser.add_argument("--store", help="a SQLite file or a postgresql:// URL; by default under .rigray/")
    parser.add_argument("--address", help='a Ray cluster to check: HOST:PORT, or "auto" on one of its machines')


def doctor(arguments: argparse.Namespace) -> int:
    """Check Python, Ray, the store, and a topology's variables and endpoints.

    It changes nothing, and contacts only what the options and the topology name.
    """
    if arguments.file and not os.path.isfile(arguments.file):
        raise BadInput(f"there is no file {arguments.file}")
    with prints_to_stderr():
        findings = list(_findings(arguments))
    is_well = all(finding.result != "failed" for finding in findings)
    if arguments.json:
        print_json({"ok": is_well, "checks": findings})
    else:
        width = max(len(finding.subject) for finding in findings)
        for finding in findings:
            print(f"{finding.result:6}  {finding.subject:{width}}  {finding.message}")
    return 0 if is_well else 1


def _findings(arguments: argparse.Namespace) -> Iterator[Finding]:
    import asyncio

    from rigray.cli.findings import Finding, look_at_endpoints
    from rigray.topology.freeze import freeze
    from rigray.topology.resolve import resolve

    yield Finding("Python", "ok", f"{platform.python_version()} at {sys.executable}, with rigray {rigray.__version__}")
    graph = package = None
    try:
        if arguments.file:
            graph = rigray.load(arguments.file)
            yield Finding("topology", "ok", f'"{graph.id}" is valid')
            package = freeze(graph)
            yield Finding("variables", "ok", "all that it needs are set")
    except InvalidTopology as error:
        yield from (Finding("topology" if graph is None else "variables", "failed", text) for text in error.problems)
    yield from _ray(arguments, package)
    try:
        yield Finding("store", "ok", _store(arguments.store, None if graph is None else graph.id))
    except RigrayError as error:
        yield Finding("store", "failed", str(error))
    if graph is not None:
        resolved, resolution = resolve(graph, strict=False)
        yield from asyncio.run(look_at_endpoints(resolved, resolution.variables.secrets))


def _ray(arguments: argparse.Namespace, package: Package | None) -> Iterator[Finding]:
    from rigray.cli.findings import Finding
    from rigray.journal.database import is_url

    try:
        from rigray.runtime import ray_checks, ray_host

        yield Finding("Ray", "ok", ray_checks.describe(arguments.address))
    except ImportError as error:
        yield Finding("Ray", "failed", f"{error}. Install rigray again, with the Ray version that it asks for.")
        return
    except RigrayError as error:
        yield Finding("Ray", "failed", str(error))
        return
    for problem in ray_checks.machine_problems(rigray.__version__, needs_postgres=is_url(arguments.store or "")):
        yield Finding("Ray", "failed", problem)
    for version in package.revision.versions.values() if package else ():
        try:
            ray_host.check_fit(version)
        except RigrayError as error:
            yield Finding("resources", "failed", str(error))


def _store(store: str | None, name: str | None) -> str:
    """Describe a store, or raise the error that deploying to it would."""
    from rigray.journal.database import is_url, open_database
    from rigray.journal.schema import check_format
    from rigray.runtime.endpoints import HOME

    if not is_url(store or ""):
        path = Path(store or Path(HOME, f"{name}.db" if name else "")).expanduser().resolve()
        folder = next(folder for folder in (path, *path.parents) if folder.exists())
        if folder != path and not folder.is_dir():
            raise BadInput(f"{path} cannot be made, since {folder} is a file. Give another --store.")
        if not os.access(folder, os.W_OK):
            raise BadInput(f"{folder} cannot be written to. Change its permissions, or give another --store.")
        if folder != path or not (store or name):
            return f"{path} can be written to"
        store = str(path)
    with contextlib.closing(open_database(store or "", name or "doctor", create=True)) as database:
        stored = check_format(database)
        database.check_usable()
        if name and stored not in (None, name):
            raise BadInput(f'{database.name} belongs to "{stored}". Give "{name}" a store of its own.')
        return f'{database.name} holds "{stored}"' if stored else f"{database.name} can be written to"
