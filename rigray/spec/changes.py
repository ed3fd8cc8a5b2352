"""Compares revisions: which parts differ, as data and as a diff for people."""

import difflib
from collections.abc import Iterator
from typing import Any

from rigray.spec.revision import Revision
from rigray.spec.values import encode


def parts(revision: Revision) -> dict[str, Any]:
    """Split a revision into the parts that one edit can change by itself, each under a name for people."""
    document = revision.document
    found = {key: part for key, part in document.items() if key not in ("nodes", "edges")}
    found |= {f'node "{keys["id"]}"': {k: part for k, part in keys.items() if k != "id"} for keys in document["nodes"]}
    for keys in document["edges"]:
        for target in keys.get("calls", ()):
            found[f'call "{keys["from"]}" → "{target}"'] = {}
        if "to" in keys:
            found[f'edge "{keys["from"]}" → "{keys["to"]}"'] = {
                k: part for k, part in keys.items() if k not in ("from", "to")
            }
    return found


def changed_parts(old: Revision, new: Revision) -> list[str]:
    before, after = parts(old), parts(new)
    return [name for name in before | after if before.get(name) != after.get(name)]


def diff(old: Revision | None, new: Revision) -> str:
    """List the settings that went and came, one a line."""
    lines = difflib.unified_diff(list(_lines(old)) if old else [], list(_lines(new)), n=0, lineterm="")
    return "\n".join(f"{line[0]} {line[1:]}" for line in lines if not line.startswith(("---", "+++", "@@")))


def _lines(revision: Revision) -> Iterator[str]:
    for name, part in sorted(parts(revision).items()):
        yield from _leaves(name, "", part)


def _leaves(name: str, path: str, data: Any) -> Iterator[str]:
    if path.endswith(".code") and isinstance(data, dict) and "digest" in data:
        yield f"{name} {path[1:]}: {data['digest']}"
    elif isinstance(data, dict) and data:
        for key, part in sorted(data.items()):
            yield from _leaves(name, f"{path}.{key}", part)
    elif not path.endswith(".salt"):
        yield f"{name} {path[1:]}".rstrip() + (f": {encode(data).decode()}" if path or data != {} else "")
