"""Pickles the types, annotations and caches of a script, which cloudpickle would lose or refer to by name.

A pickle is stored, so what is returned here names nothing of rigray's.
"""

import contextlib
import copy
import functools
import operator
import sys
import typing
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import pydantic
import pydantic_core

NAMED = (typing.TypeAliasType, typing.NewType, typing.ParamSpec, typing.TypeVarTuple, type(functools.cache(print)))
"""The kinds that pickle refers to by module and name."""


class Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def is_importable(named: Any) -> bool:
    """Say whether an actor would find one of the `NAMED` kinds under its name."""
    path = getattr(named, "__qualname__", None) or getattr(named, "__name__", "")
    found = functools.reduce(
        lambda at, name: getattr(at, name, None), path.split("."), sys.modules.get(named.__module__)
    )
    return named.__module__ != "__main__" and found is named


def by_value(obj: Any) -> Any:
    """Reduce what needs it, or return NotImplemented."""
    match obj:
        case ForwardRef():  # which holds every global of its module
            return ForwardRef, (obj.__forward_arg__,)
        case pydantic_core.SchemaValidator() | pydantic_core.SchemaSerializer():
            return _unshared(obj.__reduce__())  # or a recursive model's is built from a half-unpickled schema
        case _ if type(obj) not in NAMED or is_importable(obj):
            return NotImplemented
        case typing.TypeAliasType():
            return _alias(obj)
        case typing.NewType():
            return typing.NewType, (obj.__name__, obj.__supertype__)
        case typing.ParamSpec() | typing.TypeVarTuple():
            return type(obj), (obj.__name__,)
    settings = obj.cache_parameters()
    return operator.call, (Call(functools.lru_cache, settings["maxsize"], settings["typed"]), obj.__wrapped__)


def _unshared(data: Any) -> Any:
    if type(data) is dict:
        return {key: _unshared(part) for key, part in data.items()}
    return type(data)(map(_unshared, data)) if type(data) in (list, tuple) else data


def _alias(alias: typing.TypeAliasType) -> tuple[Any, ...]:
    name = alias.__name__
    try:
        value = alias.__value__
    except NameError:  # it names what only type checkers import
        value = Any
    if alias.__type_params__ or not name.isidentifier():
        return functools.partial(typing.TypeAliasType, type_params=alias.__type_params__), (name, value)
    # Only the statement makes an alias whose value comes later, and so may hold the alias itself.
    scope = {"__name__": "__main__"}
    fill_in = Call(operator.setitem, scope, "__value__", value)
    return eval, (f"exec('type {name} = __value__') or {name}", scope), fill_in, None, None, operator.is_


def complete(kind: Any) -> None:
    """Have pydantic resolve the names of later classes now, as it would at first use, while they can be found."""
    if getattr(kind, "__pydantic_complete__", True):
        return
    if issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild(raise_errors=False)
    else:
        pydantic.dataclasses.rebuild_dataclass(kind, raise_errors=False)


@contextlib.contextmanager
def readable_annotations(obj: Any) -> Iterator[None]:
    """A function's annotations go as text, if they name what only type checkers import."""
    with contextlib.ExitStack() as undo:
        if type(obj) is FunctionType:
            try:
                get_annotations(obj)
            except Exception:
                undo.callback(setattr, obj, "__annotate__", obj.__annotate__)
                obj.__annotations__ = get_annotations(obj, format=Format.STRING)
        yield


def keep_annotations(kind: type, attributes: dict[str, Any]) -> None:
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
