"""Bounds the time and memory that one evaluation of an expression may take. Work is paid for before it is done."""

import functools
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import jinja2
from jinja2 import nodes as ast
from jinja2.visitor import NodeTransformer

MAX_TURNS = 1_000_000
"""A turn is one round of a loop, 256 characters of text or 16 items of a list."""
_CHARACTER, _ITEM = 1 / 256, 1 / 16
_MAX_NUMBER_BITS = 100_000
_FORMAT_WIDTHS = re.compile(r"%(?:\([^)]*\))?[-#0 +]*([\d*]*)\.?([\d*]*)")
_FREE = ("count", "d", "default", "first", "last", "length")
_work = threading.local()


def begin() -> None:
    _work.turns = 0


def spend(turns: float) -> None:
    _work.turns += turns
    if _work.turns > MAX_TURNS:
        raise OverflowError(f"it takes more than {MAX_TURNS:,} turns of work; do this in a function node")


def pay(data: Any, times: int = 1) -> Any:
    """Pay for going through data, or for so many copies of it."""
    if isinstance(data, str):
        spend(len(data) * times * _CHARACTER)
    elif isinstance(data, list | tuple | dict | range):
        spend(len(data) * times * _ITEM)
    return data


def _pay_deeply(data: Any, times: int = 1) -> Any:
    """The same with all that it holds, since a list can hold one large thing many times."""
    pending = [data]
    while pending:
        part = pay(pending.pop(), times)
        if isinstance(part, list | tuple | dict):
            spend(2)
            pending += part.values() if isinstance(part, dict) else part
    return data


def _each(items: Iterable[Any] | None) -> Iterator[Any]:
    for item in () if items is None else items:
        spend(1)
        yield item


def pay_for_operator(operator: str, left: Any, right: Any) -> None:
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
        if bits > _MAX_NUMBER_BITS:
            raise OverflowError("the number is too large")
        spend(max(bits, 0) * _CHARACTER)
    elif operator == "%" and isinstance(left, str):
        _pay_for_format(left, right)
    else:
        for data, other in ((left, right), (right, left)):
            _pay_deeply(data, max(other, 0) if operator == "*" and isinstance(other, int) else 1)


def _pay_for_format(pattern: str, values: Any) -> None:
    fields = _FORMAT_WIDTHS.findall(pattern)
    for width in (width for widths in fields for width in widths if width):
        spend(MAX_TURNS + 1 if width == "*" else int(width) * _CHARACTER)
    _pay_deeply(values, len(fields))


_REPEATS: dict[str, Callable[[Any], float]] = {
    "batch": lambda data: _ITEM / _CHARACTER,
    "center": lambda data: 1,
    "indent": lambda data: str(data).count("\n") + 1,
    "join": len,
    "round": lambda data: 1000,
    "slice": lambda data: 1 / _CHARACTER,
}
"""For the filters whose result grows with their arguments, how often it may hold them."""


def _paid(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def paid(*args: Any, **kwargs: Any) -> Any:
        data = list(_each(args[first])) if isinstance(args[first], Iterator) else args[first]
        options = [*args[first + 1 :], *kwargs.values()]
        pay(data)
        spend(_ITEM)
        if name == "format":
            _pay_for_format(str(data), options)
        elif name == "replace":
            texts = [str(option) for option in options]
            for old, new in zip(texts, reversed(texts[:2]), strict=False):  # in whichever order they were named
                pay(new, str(data).count(old))
        elif name in _REPEATS:
            size = sum(abs(option) if isinstance(option, int) else len(str(option)) for option in options)
            spend(size * _REPEATS[name](data) * _CHARACTER)
        elif name == "sum" and any(isinstance(option, list | tuple) for option in options):
            _pay_deeply(data, len(data))
        return pay(function(*args[:first], data, *args[first + 1 :], **kwargs))

    return paid


def meter(environment: jinja2.Environment) -> None:
    """Have an environment's filters pay, and take out those whose cost is hard to tell."""
    filters = environment.filters
    for name in ("pprint", "urlize", "wordwrap"):
        del filters[name]
    filters.update({name: _paid(name, function) for name, function in filters.items() if name not in _FREE})
    filters.update(_each=_each, _pay=pay, _pay_deeply=_pay_deeply)


class Metered(NodeTransformer):
    """Rewrites a template so that loops, joined text, searches and new lists pay."""

    def generic_visit(self, node: ast.Node, *args: Any, **kwargs: Any) -> ast.Node:
        node = super().generic_visit(node)
        if isinstance(node, ast.For):
            node.iter = _through("_each", cast(ast.Expr, node.iter))
        elif isinstance(node, ast.Concat):
            node.nodes = [_through("_pay_deeply", part) for part in node.nodes]
        elif isinstance(node, ast.Operand):
            node.expr = _through("_pay", node.expr)
        elif isinstance(node, ast.List | ast.Dict) or (isinstance(node, ast.Tuple) and node.ctx == "load"):
            return _through("_pay_deeply", node)
        return node


def _through(name: str, expression: ast.Expr) -> ast.Expr:
    is_free = isinstance(expression, ast.Const) and name != "_each"
    return expression if is_free else ast.Filter(expression, name, [], [], None, None, lineno=expression.lineno)
