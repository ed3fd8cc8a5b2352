"""Reads a user's callable: its parameters, its annotations, and the options that `@rigray.node` gave it."""

from __future__ import annotations

import functools
import inspect
import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from rigray.errors import BadInput

OPTIONS_ATTRIBUTE = "__rigray_options__"
_Target = TypeVar("_Target", bound=Callable[..., Any])


@overload
def node(target: _Target, /) -> _Target: ...
@overload
def node(**options: Any) -> Callable[[_Target], _Target]: ...
def node(target: Any = None, /, **options: Any) -> Any:
    """Give a function or class the options that it has as a node, such as `pool` or `retries`.

    The function stays an ordinary one. What `add_node` or a topology file sets comes first.
    """

    def mark(target: _Target) -> _Target:
        setattr(target, OPTIONS_ATTRIBUTE, options)
        return target

    return mark if target is None else mark(target)


@dataclass(frozen=True)
class Signature:
    parameters: list[inspect.Parameter]
    """Those that take data, in order."""
    context: str | None
    """The name of the one that takes the `Context`."""
    hints: dict[str, Any]
    is_async: bool
    takes_any_keyword: bool

    @property
    def takes_one_value(self) -> bool:
        """Whether its input always goes whole to its only parameter."""
        return len(self.parameters) == 1 and (
            not self.takes_any_keyword or self.parameters[0].kind is inspect.Parameter.POSITIONAL_ONLY
        )


def read_signature(target: Any, hints: dict[str, Any] | None = None) -> Signature:
    """Describe how a function, an instance, or the instances of a class are called."""
    function = _function_of(target)
    try:
        declared = list(inspect.signature(target.__call__ if inspect.isclass(target) else target).parameters.values())
    except ValueError:  # a built-in that does not say
        declared = [inspect.Parameter("value", inspect.Parameter.POSITIONAL_ONLY)]
    if inspect.isclass(target):
        declared = declared[1:]
    if isinstance(target, functools.partial):
        declared = [parameter for parameter in declared if parameter.name not in target.keywords]
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BadInput("a generator cannot be a node: return a list, or send text with ctx.stream")
    context = next((parameter.name for parameter in declared if _is_context(parameter, function)), None)
    parameters = [p for p in declared if p.name != context and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    if not parameters and any(p.kind is p.VAR_POSITIONAL for p in declared):
        parameters = [inspect.Parameter("value", inspect.Parameter.POSITIONAL_ONLY)]
    if hints is None:
        hints = _resolve_hints(function, {"return", *(parameter.name for parameter in parameters)})
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))
    return Signature(parameters, context, hints, is_async, any(p.kind is p.VAR_KEYWORD for p in declared))


def _function_of(target: Any) -> Any:
    while isinstance(target, functools.partial):
        target = target.func
    if inspect.isroutine(target):
        return target
    kind = target if inspect.isclass(target) else type(target)
    if not any("__call__" in vars(base) for base in kind.__mro__):
        raise BadInput(f"{kind.__name__} cannot be called: a node is a function, or a class with __call__")
    return kind.__call__


def _is_context(parameter: inspect.Parameter, function: Any) -> bool:
    hint = parameter.annotation
    if isinstance(hint, str):
        try:
            hint = _resolve_hints(function, {parameter.name}).get(parameter.name, Any)
        except BadInput:  # imported for type checkers only, or left out of a pickle
            return re.search(r"\bContext\b", hint) is not None
    if hint in (parameter.empty, Any):
        return parameter.name == "ctx"
    kinds = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else [hint]
    return any(getattr(kind, "__module__", "") == "rigray.nodes.context" for kind in kinds)


def _resolve_hints(function: Any, names: set[str]) -> dict[str, Any]:
    function = inspect.unwrap(function)
    written = {name: hint for name, hint in getattr(function, "__annotations__", {}).items() if name in names}
    try:
        holder = types.SimpleNamespace(__annotations__=written)
        return typing.get_type_hints(holder, getattr(function, "__globals__", {}), include_extras=True)
    except (NameError, AttributeError) as error:
        raise BadInput(f"an annotation cannot be read: {error}. Import the type where the module runs") from None
