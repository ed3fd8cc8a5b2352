"""Makes a bundle of a callable that cannot be imported, such as one from a notebook or `__main__`."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import io
import operator
import pkgutil
import sys
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from rigray.errors import BadInput
from rigray.spec import bundles, secrets
from rigray.spec.callables import read_signature
from rigray.spec.revision import Bundle
from rigray.spec.values import digest
from rigray.topology.sources import Sources

MAX_PICKLE_BYTES = 64 * 2**20
_MARKERS = {
    id(marker): f"dataclasses:{name}"
    for name, marker in vars(dataclasses).items()
    if type(marker).__module__ == "dataclasses"
}
"""The fields of a dataclass hold markers such as MISSING, of which a copy means something else."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that a pickle needs, and keeps rigray's own objects out of it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.accidents: set[str] = set()
        """Text in the pickle that differs from one process to the next."""

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in _MARKERS:
            return pkgutil.resolve_name, (_MARKERS[id(obj)],)
        if isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
        elif inspect.isclass(obj) or inspect.isfunction(obj):
            self.modules.add(obj.__module__ or "")
            if obj.__name__ in sys.modules["rigray"].__all__ and (obj.__module__ or "").startswith("rigray."):
                return pkgutil.resolve_name, (f"rigray:{obj.__name__}",)  # its public name is the one that lasts
        elif type(obj).__module__.startswith("rigray.") and not isinstance(obj, BaseException):
            raise TypeError(f"cannot pickle rigray's own {type(obj).__name__}; use the ctx parameter instead")
        reduced = super().reducer_override(obj)
        if inspect.isclass(obj) and reduced is not NotImplemented:
            tracking_ids = [part for part in reduced[1] if isinstance(part, str) and len(part) == 32 and part.isalnum()]
            self.accidents.update([str(id(obj)), *tracking_ids])
            if getattr(obj, "__pydantic_complete__", False):  # else it takes along every variable around its definition
                reduced[2][0]["__pydantic_parent_namespace__"] = None
        return reduced


class _NamingPickler(_Pickler):
    """Writes what a version's name is made from, which must not depend on the order of a set in this process."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.credentials: list[str] = []
        """The variables, attributes and keys under which it has met one."""

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) in (set, frozenset):
            return [type(obj).__name__, *sorted(obj, key=repr)]
        if type(obj) is dict:  # which a function's globals and an object's attributes are, too
            self._look_through(obj.items())
        return None

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if type(obj) is FunctionType and reduced is not NotImplemented:
            code, defaults = obj.__code__, obj.__defaults__ or ()
            self._look_through(zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False))
            for name, cell in zip(code.co_freevars, obj.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # it is not yet set
                    self._look_through([(name, cell.cell_contents)])
        return reduced

    def _look_through(self, named: Iterable[tuple[object, object]]) -> None:
        self.credentials += [
            name
            for name, value in named
            if type(value) is str and type(name) is str and secrets.is_pasted_credential(name, value)
        ]


class _PlacingPickler(_Pickler):
    """Also keeps each function's file and source, for tracebacks. They are no part of a version's identity."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.lines: dict[str, dict[int, str]] = {}
        self._copies: dict[int, CodeType] = {}

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, CodeType) or id(obj) in self._copies:
            return super().reducer_override(obj)
        with contextlib.suppress(OSError):  # it has no source
            lines, first = inspect.getsourcelines(obj)
            self.lines.setdefault(obj.co_filename, {}).update(enumerate(lines, first))
        copy = obj.replace()
        self._copies[id(copy)] = copy
        return operator.methodcaller("replace", co_filename=obj.co_filename), (copy,)


def from_pickle(target: Any) -> tuple[str, Bundle]:
    name = getattr(target, "__qualname__", type(target).__qualname__)
    file, unplaced = io.BytesIO(), io.BytesIO()
    pickler, plain = _PlacingPickler(file), _NamingPickler(unplaced)
    try:
        for each in (pickler, plain):
            each.dump((target, read_signature(target).hints))
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"{name} cannot be sent to an actor{_culprit(target)}: {error}. "
            "Make such things in the __init__ of a class, or in a module of their own"
        ) from None
    pickled = file.getvalue()
    if len(pickled) > MAX_PICKLE_BYTES:
        raise BadInput(f"{name} has captured {len(pickled) // 2**20} MiB of data. Load it in the __init__ of a class")
    for variable, value in secrets.in_environment().items():
        if value.encode(errors="replace") in pickled or value in str(pickler.lines):
            raise BadInput(
                f"{name} has captured the value of {variable}, which would be stored with it. "
                "Read the variable inside the function, or in the __init__ of a class"
            )
    for variable in plain.credentials:
        raise BadInput(
            f'{name} has captured a credential, "{variable}", which would be stored with it. '
            "Put it in an environment variable before deploying, and read that inside the function"
        )
    sources = Sources([])
    sources.add(pickler.modules)
    steady = unplaced.getvalue()
    for accident in plain.accidents:
        steady = steady.replace(accident.encode(), b"")
    label = f"{getattr(target, '__module__', '__main__')}:{name}"
    bundle = Bundle(
        target=label,
        modules=sources.modules,
        paths=sources.paths,
        pickle=pickled,
        python=bundles.PYTHON,
        lines=pickler.lines,
    )
    return digest([digest(steady), sources.modules, bundles.PYTHON]), bundle


def _culprit(target: Any) -> str:
    """Name the captured variable that cannot be pickled."""
    if inspect.isfunction(target):
        found = inspect.getclosurevars(target)
        captured = {**found.globals, **found.nonlocals}
    else:
        captured = getattr(target, "__dict__", {})
    for name, value in captured.items():
        try:
            _Pickler(io.BytesIO()).dump(value)
        except Exception:
            return "" if name.startswith("__") else f', because it has captured "{name}"'
    return ""
