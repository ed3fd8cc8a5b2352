"""Loads a bundle: imports the stored copies of a user's modules, whatever the files on disk say now."""

import importlib.abc
import importlib.util
import linecache
import pickle
import pkgutil
import sys
import threading
import time
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from rigray.errors import DeployFailed
from rigray.spec.revision import Bundle

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_STARTED = time.time()
_lock = threading.RLock()

originals: dict[str, tuple[Any, dict[str, Any]]] = {}
"""By digest, the objects that this process made bundles from. The `local` host runs these themselves."""


class BundleImporter(importlib.abc.MetaPathFinder, importlib.abc.InspectLoader):
    """Serves modules from a bundle. It stays installed, for imports inside functions."""

    bundle = Bundle(target="")

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.bundle.modules:
            return None
        file = PurePath(self.bundle.paths[name])
        folders = [str(file.parent)] if file.name == "__init__.py" else None
        return importlib.util.spec_from_file_location(name, file, loader=self, submodule_search_locations=folders)

    def is_package(self, fullname: str) -> bool:
        return self.bundle.paths[fullname].endswith("__init__.py")

    def get_source(self, fullname: str) -> str | None:
        return self.bundle.modules.get(fullname)

    def get_data(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def get_resource_reader(self, name: str) -> Any:
        """A package's data files are not copied. They are read from its folder."""
        return SourceFileLoader(name, self.bundle.paths[name]).get_resource_reader(name)

    def exec_module(self, module: ModuleType) -> None:
        source, path = self.bundle.modules[module.__name__], self.bundle.paths[module.__name__]
        module.__rigray_source__ = source  # type: ignore[attr-defined]
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))


_importer = BundleImporter()


def load_bundle(
    digest: str, bundle: Bundle, *, shared_process: bool, reuse: bool = True
) -> tuple[Any, dict[str, Any] | None]:
    """Return the bundle's callable, and its annotations if they were resolved when it was captured.

    In a `shared_process`, modules that the program itself has imported are left as they were.
    """
    if shared_process and reuse and digest in originals:
        return originals[digest]
    if bundle.pickle is not None and bundle.python != PYTHON:
        raise DeployFailed(
            f"{bundle.target} was pickled under Python {bundle.python}, and this is {PYTHON}. "
            "Use that version, or move the code into a module."
        )
    for path, numbered in () if shared_process else bundle.lines.items():
        linecache.cache[path] = (0, None, [numbered.get(n + 1, "\n") for n in range(max(numbered))], path)
    if not shared_process:  # for `import_module` and child processes, which no bundle can serve
        sys.path += [folder for folder in _import_roots(bundle) if folder not in sys.path]
    with _lock:
        present = [name for name in bundle.modules if name in sys.modules]
        stale = not all(_is_current(sys.modules[name], bundle.modules[name], bundle.paths[name]) for name in present)
        displaced = {name: sys.modules.pop(name) for name in present if stale}
        earlier = _importer.bundle
        _importer.bundle = Bundle(
            target="", modules=earlier.modules | bundle.modules, paths=earlier.paths | bundle.paths
        )
        sys.meta_path[:] = [_importer, *(finder for finder in sys.meta_path if finder is not _importer)]
        try:
            if bundle.pickle is not None:
                target, hints = pickle.loads(bundle.pickle)
                return target, hints
            return pkgutil.resolve_name(bundle.target), None
        finally:
            if shared_process:
                sys.meta_path.append(sys.meta_path.pop(sys.meta_path.index(_importer)))
                sys.modules.update({name: old for name, old in displaced.items() if not is_copy(old)})


def _import_roots(bundle: Bundle) -> list[str]:
    files = [PurePath(path) for name, path in bundle.paths.items() if "." not in name]
    return sorted({str(file.parents[file.name == "__init__.py"]) for file in files})


def is_copy(module: ModuleType) -> bool:
    return hasattr(module, "__rigray_source__")


def _is_current(module: ModuleType, source: str, path: str) -> bool:
    """Say whether a module that is already imported was made from this source."""
    if is_copy(module):
        return bool(module.__rigray_source__ == source and module.__file__ == path)
    file = Path(getattr(module, "__file__", None) or "")
    return str(file) == path and file.exists() and file.stat().st_mtime < _STARTED and read_source(path) == source


def read_source(path: str) -> str:
    return importlib.util.decode_source(Path(path).read_bytes())
