"""The picklers of code that cannot be imported. Each notes something about what passes through it."""

import contextlib
import dataclasses
import inspect
import io
import operator
import pkgutil
import sys
import typing
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from rigray.spec import secrets
from rigray.topology import reducers

_MARKERS = {
    id(marker): f"dataclasses:{name}"
    for name, marker in vars(dataclasses).items()
    if type(marker).__module__ == "dataclasses"
}
"""The fields of a dataclass hold markers such as MISSING, of which a copy means something else."""


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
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
        elif type(obj) in reducers.NAMED and reducers.is_importable(obj):
            self.modules.add(obj.__module__)
        elif type(obj).__module__.startswith("rigray.") and not isinstance(obj, BaseException | reducers.Call):
            raise TypeError(f"cannot pickle rigray's own {type(obj).__name__}; use the ctx parameter instead")
        if isinstance(obj, type | typing.TypeAliasType):
            self.accidents.add(str(id(obj)))  # by which pydantic's schemas refer to it
        if (reduced := reducers.by_value(obj)) is not NotImplemented:
            return reduced
        if inspect.isclass(obj) and obj.__module__ == "__main__":
            reducers.complete(obj)
        with reducers.readable_annotations(obj):
            reduced = super().reducer_override(obj)
        if inspect.isclass(obj) and reduced is not NotImplemented and len(reduced) > 2:  # it goes by value
            reducers.keep_annotations(obj, reduced[2][0])
            tracking_ids = [part for part in reduced[1] if isinstance(part, str) and len(part) == 32 and part.isalnum()]
            self.accidents.update(tracking_ids)
            if getattr(obj, "__pydantic_complete__", False):  # else it takes along every variable around its definition
                reduced[2][0]["__pydantic_parent_namespace__"] = None
        return reduced


class NamingPickler(Pickler):
    """Writes what a version's name is made from, which must not depend on the order of a set in this process."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.credentials: list[str] = []
        """The variables, attributes and keys under which it has met one."""

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) in (set, frozenset):
            return [type(obj).__name__, *sorted(obj, key=repr)]
        if type(obj) is typing.TypeVar:  # to which cloudpickle gives a random id
            return ["TypeVar", obj.__name__, obj.__bound__, *obj.__constraints__]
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


class PlacingPickler(Pickler):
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
        twin = obj.replace()
        self._copies[id(twin)] = twin
        return operator.methodcaller("replace", co_filename=obj.co_filename), (twin,)
