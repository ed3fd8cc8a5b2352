"""Reads a user's callable: its parameters, its annotations, and the options that `@rigray.node` gave it."""

import functools
import inspect
import re
import types
import typing
from annotationlib import Format, call_evaluate_function, get_annotations
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

from rigray.errors import BadInput

OPTIONS_ATTRIBUTE = "__rigray_options__"
_CONTEXT = "rigray.Context"
"""The hint of the parameter that takes it, for a pickled copy whose annotations cannot be read."""


@overload
def node[T: Callable[..., Any]](target: T, /) -> T: ...
@overload
def node[T: Callable[..., Any]](**options: Any) -> Callable[[T], T]: ...
def node(target: Any = None, /, **options: Any) -> Any:
    """Give a function or class the options that it has as a node, such as `pool` or `retries`.

    The function stays an ordinary one. What `add_node` or a topology file sets comes first.
    """

    def mark(target: Any) -> Any:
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
    starts_with_data: bool
    """Whether the first of `parameters` can be given by position."""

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
        called = target.__call__ if inspect.isclass(target) else target
        declared = list(inspect.signature(called, annotation_format=Format.FORWARDREF).parameters.values())
    except ValueError:  # a built-in that does not say
        declared = [inspect.Parameter("value", inspect.Parameter.POSITIONAL_ONLY)]
    if inspect.isclass(target):
        declared = declared[1:]
    if isinstance(target, functools.partial):
        declared = [parameter for parameter in declared if parameter.name not in target.keywords]
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BadInput("a generator cannot be a node: return a list, or send text with ctx.stream")
    context = next(
        (p.name for p in declared if (hints or {}).get(p.name) == _CONTEXT or _is_context(p, function)), None
    )
    parameters = [p for p in declared if p.name != context and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    if not parameters and any(p.kind is p.VAR_POSITIONAL for p in declared):
        parameters = [inspect.Parameter("value", inspect.Parameter.POSITIONAL_ONLY)]
    if hints is None:
        hints = _resolve_hints(function, {"return", *(parameter.name for parameter in parameters)})
        hints |= {context: _CONTEXT} if context else {}
    # A plain wrapper of an async function may block, so it gets a thread, unless what it wraps awaits a context.
    is_async = inspect.iscoroutinefunction(function) or (
        context is not None and inspect.iscoroutinefunction(inspect.unwrap(function))
    )
    starts_with_data = bool(parameters) and _goes_by_position(parameters[0], declared, function)
    takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in declared)
    return Signature(parameters, context, hints, is_async, takes_any_keyword, starts_with_data)


def _goes_by_position(first: inspect.Parameter, declared: list[inspect.Parameter], function: Any) -> bool:
    if first.kind is not first.POSITIONAL_OR_KEYWORD or first is not declared[0]:
        return first.kind is first.POSITIONAL_ONLY
    code = getattr(function, "__code__", None)  # a decorator's own, which may take keywords only
    return code is None or bool(code.co_argcount or code.co_flags & inspect.CO_VARARGS)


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
    try:
        hint = _resolve_hints(function, {parameter.name}).get(parameter.name, hint)
    except BadInput:  # imported for type checkers only, or left out of a pickle
        return re.search(r"\bContext\b", str(hint)) is not None
    if hint in (parameter.empty, Any):
        return parameter.name == "ctx"
    return _names_context(hint)


def _names_context(hint: Any) -> bool:
    if isinstance(hint, typing.TypeAliasType):
        return _names_context(call_evaluate_function(hint.evaluate_value, Format.FORWARDREF))
    if typing.get_origin(hint) in (typing.Union, typing.Annotated):
        return any(map(_names_context, typing.get_args(hint)))
    return getattr(hint, "__module__", "") == "rigray.nodes.context"


def _resolve_hints(function: Any, names: set[str]) -> dict[str, Any]:
    function = inspect.unwrap(function)
    annotations = get_annotations(function, format=Format.FORWARDREF)
    written = {name: hint for name, hint in annotations.items() if name in names}
    try:
        holder = types.SimpleNamespace(__annotations__=written)
        generic = {each.__name__: each for each in getattr(function, "__type_params__", ())}
        return typing.get_type_hints(holder, getattr(function, "__globals__", {}), generic, include_extras=True)
    except (NameError, AttributeError) as error:
        raise BadInput(f"an annotation cannot be read: {error}. Import the type where the module runs") from None
