"""Finds a module's source, and that of the local modules which it imports, without running any of it."""

import ast
import functools
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from rigray.spec.bundles import BundleImporter, is_copy, read_source


class Sources:
    """Local modules, by name. Installed packages are part of the environment, and are not copied."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.modules: dict[str, str] = {}
        self.paths: dict[str, str] = {}
        self._folders = [str(folder) for folder in folders]
        self._seen: set[str] = set()

    def add(self, names: Iterable[str]) -> None:
        pending = list(names)
        while pending:
            name = pending.pop()
            if name in self._seen or name.partition(".")[0] in ("", "rigray", "__main__"):
                continue
            self._seen.add(name)
            pending.append(name.rpartition(".")[0])
            spec = self.find(name)
            if spec is None:
                continue
            folders = list(spec.submodule_search_locations or ())
            if spec.origin is None and folders and not is_installed(folders[0]):  # a package without __init__.py
                self.modules[name], self.paths[name] = "", str(Path(folders[0], "__init__.py"))
            elif spec.origin and spec.origin.endswith(".py") and not is_installed(spec.origin):
                self.modules[name], self.paths[name] = read_source(spec.origin), spec.origin
                package = name if folders else name.rpartition(".")[0]
                pending += _imports(self.modules[name], spec.origin, package)

    def find(self, name: str) -> ModuleSpec | None:
        parent, _, last = name.rpartition(".")
        if parent:
            package = self.find(parent)
            if package is None or not package.submodule_search_locations:
                return None
            return PathFinder.find_spec(last, list(package.submodule_search_locations))
        beside = PathFinder.find_spec(name, self._folders)
        if beside and beside.origin:
            return beside
        if (module := sys.modules.get(name)) and not is_copy(module):
            return getattr(module, "__spec__", None)
        finders = [finder for finder in sys.meta_path if not isinstance(finder, BundleImporter)]
        return next(filter(None, (finder.find_spec(name, None) for finder in finders)), beside)


@functools.lru_cache(maxsize=1024)
def _imports(source: str, path: str, package: str) -> tuple[str, ...]:
    return tuple(_imported_names(ast.parse(source, path), package))


def _imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= (package.count(".") + 1 if package else 0):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


@functools.cache
def _installed_roots() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return (paths["stdlib"], paths["purelib"], paths["platlib"], *site.getsitepackages(), site.getusersitepackages())


def is_installed(path: str) -> bool:
    if any(Path(path).is_relative_to(root) for root in _installed_roots()):
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
