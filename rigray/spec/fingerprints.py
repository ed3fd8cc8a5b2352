"""Names what a node, a tool, a model or a memory does, leaving out where it runs and how it is tried.

A version's id changes with a timeout, an address, or any line of its module. A fingerprint stays the same then, so
that a run which was recorded on one machine can stand in on another.
"""

import ast
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from rigray.spec.cases import MEMORY
from rigray.spec.messages import MODEL, TOOL
from rigray.spec.revision import Bundle, Version
from rigray.spec.values import digest

SECTION_OF_KIND = {MODEL: "models", TOOL: "tools", MEMORY: "memory"}
_SHOWN_TO_MODELS = ("description", "examples", "input_schema", "requires", "max_result_chars")
_INCIDENTAL = {
    *("timeout", "retries", "retry_delay", "backoff", "rate_limit", "token_rate_limit", "circuit_breaker", "deadline"),
    *("base_url", "api_key", "proxy", "price", "entry", "path", "cwd", "via", "stream", "batch_size", "call", "code"),
    *("groups", "sensitive", "approval", "approval_deadline", "effect", "review"),
}
_ORIGIN = re.compile(r"^\w+://[^/]*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Fingerprints:
    """Works from the source in bundles, and never runs it."""

    def __init__(self, bundle: Callable[[str], Bundle | None]) -> None:
        self._bundle = functools.cache(bundle)
        self._known: dict[tuple[str, ...], str] = {}

    def of_node(self, version: Version) -> str:
        if (version.id,) not in self._known:
            tools = version.uses.get("tools", {}).items()
            contracts = {name: [tool.get(key) for key in (*_SHOWN_TO_MODELS, "approval")] for name, tool in tools}
            parts = [version.type, self._essence(version.config), contracts, version.uses.get("spokes")]
            self._known[version.id,] = digest(parts, 12)
        return self._known[version.id,]

    def of_callee(self, version: Version, kind: str, target: str) -> str:
        """Name the model, tool or memory that a node calls. Other calls have no fingerprint."""
        settings = version.uses.get(SECTION_OF_KIND.get(kind, ""), {}).get(target)
        if settings is None:
            return ""
        if (key := (version.id, kind, target)) not in self._known:
            left_out = _SHOWN_TO_MODELS if kind == TOOL else ("headers", "url", "fallback")
            self._known[key] = digest({k: v for k, v in self._essence(settings).items() if k not in left_out}, 12)
        return self._known[key]

    def _essence(self, settings: dict[str, Any]) -> dict[str, Any]:
        kept = {key: part for key, part in settings.items() if key not in _INCIDENTAL and part is not None}
        if isinstance(kept.get("url"), str):
            kept["url"] = _ORIGIN.sub("", kept["url"])
        if "call" in settings and settings.get("code"):
            kept["code"] = self._code(settings["code"]["digest"])
        return kept

    def _code(self, bundle_digest: str) -> str:
        bundle = self._bundle(bundle_digest)
        if bundle is None or bundle.pickle is not None:
            return bundle_digest
        module, _, name = bundle.target.partition(":")
        if module not in bundle.modules:
            return bundle_digest
        used = _statements_used(bundle.modules[module], name.partition(".")[0])
        packages = {local.partition(".")[0] for local in bundle.modules} | {""}
        imports_local = any(package in packages for statement in used for package in _imported(statement))
        others = {local: text for local, text in bundle.modules.items() if imports_local and local != module}
        return digest([name, [ast.unparse(statement) for statement in used], others])


def _statements_used(source: str, name: str) -> list[ast.stmt]:
    """Return the top-level statements of a module that can bear on one of its names."""
    statements = [part for statement in ast.parse(source).body for part in _one_name_each(statement)]
    touched = [set(_touched(statement)) for statement in statements]
    wanted, used = {name, "*"}, set[int]()
    while more := {index for index, names in enumerate(touched) if names & wanted} - used:
        used |= more
        wanted.update(node.id for index in more for node in ast.walk(statements[index]) if isinstance(node, ast.Name))
    return [statements[index] for index in sorted(used)]


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    return [statement]


def _touched(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement binds, or may change as the module is imported."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
        for decorator in node.decorator_list:  # such as @handlers.register, but not a library's own
            if not ast.unparse(decorator).startswith(("rigray.", "functools.", "dataclass", "node", "tool")):
                yield from _touched(decorator)
    elif isinstance(node, ast.alias):
        yield (node.asname or node.name).partition(".")[0]
    elif isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            yield from _touched(target)
    elif not (isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from _touched(child)


def _imported(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "" if node.level else (node.module or "").partition(".")[0]
