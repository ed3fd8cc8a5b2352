"""Pickles code by value, where cloudpickle alone would lose something or keep too much."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import io
import operator
import pkgutil
import sys
import typing
from annotationlib import Format, get_annotations
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from rigray.spec import secrets

_MARKERS = {
    id(marker): f"dataclasses:{name}"
    for name, marker in vars(dataclasses).items()
    if type(marker).__module__ == "dataclasses"
}
"""The fields of a dataclass hold markers such as MISSING, of which a copy means something else."""


_CACHED = type(functools.cache(print))


@dataclasses.dataclass
class _Cache:
    """Unpickles as `functools.lru_cache(maxsize, typed)`."""

    maxsize: int | None
    typed: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.lru_cache, (self.maxsize, self.typed)


@contextlib.contextmanager
def _readable_annotations(obj: Any) -> Iterator[None]:
    """A function's annotations go as text, if they name what only type checkers import."""
    with contextlib.ExitStack() as undo:
        if type(obj) is FunctionType:
            try:
                get_annotations(obj)
            except Exception:
                undo.callback(setattr, obj, "__annotate__", obj.__annotate__)
                obj.__annotations__ = get_annotations(obj, format=Format.STRING)
        yield


def _keep_annotations(kind: type, attributes: dict[str, Any]) -> None:
    """Give a class's copy its annotations as types. The actor has no `__main__` in which to look their names up."""
    attributes.pop("__annotations_cache__", None)
    if not (written := get_annotations(kind, format=Format.STRING)):
        return
    try:
        hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    except Exception:  # it may never be asked for them
        hints = written
    attributes["__annotations__"] = {name: hints[name] for name in written}
    if "__dataclass_fields__" in attributes:
        fields = attributes["__dataclass_fields__"] = {
            name: copy.copy(field) for name, field in attributes["__dataclass_fields__"].items()
        }
        for name in fields.keys() & hints.keys():
            fields[name].type = hints[name]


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
        elif type(obj).__module__.startswith("rigray.") and not isinstance(obj, BaseException | _Cache):
            raise TypeError(f"cannot pickle rigray's own {type(obj).__name__}; use the ctx parameter instead")
        elif type(obj) is _CACHED and (obj.__module__ == "__main__" or "<locals>" in obj.__qualname__):
            return operator.call, (_Cache(**obj.cache_parameters()), obj.__wrapped__)
        with _readable_annotations(obj):
            reduced = super().reducer_override(obj)
        if inspect.isclass(obj) and reduced is not NotImplemented and len(reduced) > 2:  # it goes by value
            _keep_annotations(obj, reduced[2][0])
            tracking_ids = [part for part in reduced[1] if isinstance(part, str) and len(part) == 32 and part.isalnum()]
            self.accidents.update([str(id(obj)), *tracking_ids])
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
