"""Templates and conditions: sandboxed Jinja over JSON data, compiled once, with the names that they read."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jinja2
import msgspec
from jinja2 import nodes as ast
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from rigray.errors import StepError, suggest
from rigray.spec import allowance
from rigray.spec.values import MAX_VALUE_BYTES, Value, as_text, decode, encode


class BadExpression(ValueError):
    """A template or condition cannot be compiled."""


class _Missing(jinja2.StrictUndefined):
    """A field that is not there. Only `default` and `is defined` can use it."""

    __slots__ = ()


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "+", "%"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, LoopContext | Namespace):
            return super().getattr(obj, attribute)
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if obj is None:
            return None  # any field of a skipped node's output
        try:
            return obj[argument]
        except TypeError, LookupError:
            pass
        if isinstance(obj, dict):
            return _Missing(f'there is no field "{argument}".{suggest(argument, map(str, obj))}')
        return _Missing(f'there is no field "{argument}" in {as_text(obj)[:60]!r}, which is {_kind(obj)}')

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        allowance.spend(10)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        allowance.pay_for_operator(operator, left, right)
        return super().call_binop(context, operator, left, right)


def _kind(data: object) -> str:
    return {str: "text", list: "a list", bool: "a boolean"}.get(type(data), "a number")


def _refuse(undefined: jinja2.Undefined) -> NoReturn:
    undefined._fail_with_undefined_error()


def _plain(data: Any) -> Any:
    """Turn what a filter returned into JSON data, and fail on a missing field anywhere in it."""
    if data is None or type(data) in (str, int, bool):
        return data
    if isinstance(data, jinja2.Undefined):
        _refuse(data)
    if isinstance(data, float):
        if data - data != 0:
            raise ValueError(f"the result is {data}, which JSON cannot hold")
        return data
    if isinstance(data, str):
        return str.__str__(data)
    if isinstance(data, dict):
        return {key: _plain(part) for key, part in data.items()}
    return [_plain(part) for part in data]


def _printed(data: Any) -> str:
    return str(allowance.pay(as_text(_plain(data))))


def _to_json(data: Any, indent: int = 0) -> str:
    return msgspec.json.format(encode(_plain(data)), indent=min(indent, 16)).decode()


@functools.cache
def _environment() -> _Sandbox:
    environment = _Sandbox(
        undefined=_Missing,
        finalize=_printed,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # Prompts hold "{#" as text, so comments get delimiters that no text has.
        comment_start_string="\0{#",
        comment_end_string="#}\0",
        optimized=False,
    )
    environment.globals = {"range": environment.globals["range"], "namespace": Namespace, "null": None}
    environment.filters.update(tojson=_to_json)
    del environment.filters["random"]  # a value is the same after a restart
    allowance.meter(environment)
    return environment


def _names_read(tree: ast.Template) -> frozenset[str]:
    """List the names that a tree reads, with a node's output as `nodes.ID`."""
    assigned = {name.name for name in tree.find_all(ast.Name) if name.ctx != "load"}
    assigned |= {macro.name for macro in tree.find_all(ast.Macro)} | {"loop", *_environment().globals}
    if next(tree.find_all((ast.Include, ast.Import, ast.FromImport, ast.Extends)), None):
        raise BadExpression("a template cannot load other templates; use $include in the topology file")
    for call in tree.find_all(ast.Call):
        if isinstance(call.node, ast.Getattr) and getattr(call.node.node, "name", "") != "loop":
            raise BadExpression(
                f'a dot only looks up keys, so ".{call.node.attr}()" cannot be called. '
                "Use a filter, such as | lower, | trim or | items"
            )
    found: set[str] = set()

    def visit(node: ast.Node, parent: ast.Node | None) -> None:
        if isinstance(node, ast.Getattr | ast.Getitem) and getattr(node.node, "name", "") == "nodes":
            target = _key_of(node)
            if isinstance(parent, ast.Sub) and parent.left is node:
                raise BadExpression(f'"nodes.{target}-…" is read as a subtraction. Write nodes["{target}-…"].output')
            if not isinstance(parent, ast.Getattr | ast.Getitem) or _key_of(parent) != "output":
                raise BadExpression(f'a node has only an output: write "nodes.{target}.output"')
            found.add(f"nodes.{target}")
            return
        if isinstance(node, ast.Name) and node.ctx == "load":
            if node.name == "nodes":
                raise BadExpression('name the node that is read, as in "nodes.ID.output"')
            if node.name not in assigned or node.name in _free_names(tree):
                found.add(node.name)
        for child in node.iter_child_nodes():
            visit(child, node)

    visit(tree, None)
    return frozenset(found)


def _free_names(tree: ast.Template) -> set[str]:
    from jinja2 import meta

    return meta.find_undeclared_variables(tree)


def _key_of(node: ast.Getattr | ast.Getitem) -> object:
    if isinstance(node, ast.Getattr):
        return node.attr
    if not isinstance(node.arg, ast.Const):
        raise BadExpression('name the node that is read, as in "nodes.ID.output"')
    return node.arg.value


class Expression:
    """Text that is compiled once and evaluated against a scope. `reads` lists the names that it needs."""

    def __init__(self, source: str, *, bare: bool = False, text: bool = False) -> None:
        self.source = source
        environment = _environment()
        try:
            tree = environment.parse(f"{{{{ {source} }}}}" if bare else source)
            self.reads = _names_read(tree)
            tree = allowance.Metered().visit(tree)
            whole = None if text else _whole_expression(tree)
            if bare and whole is None:
                raise BadExpression("a condition is one expression")
            if whole is not None:
                tree = ast.Template([ast.Assign(ast.Name("result", "store"), whole, lineno=1)], lineno=1)
            self._template = environment.from_string(tree.set_environment(environment))  # type: ignore[arg-type]
        except jinja2.TemplateSyntaxError as error:
            hint = ". Write a condition without {{ }}" if bare and "{{" in source else ""
            raise BadExpression(f"{error.message}{hint}") from None
        except RecursionError, SyntaxError:
            raise BadExpression("it is nested too deeply") from None
        self._typed = whole is not None

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        allowance.begin()
        try:
            context = self._template.new_context({**_environment().globals, **scope}, shared=True)
            parts, size = [], 0
            for part in self._template.root_render_func(context):
                parts.append(part)
                if (size := size + len(part)) > MAX_VALUE_BYTES:
                    raise OverflowError("its text is larger than a value may be")
            return _plain(context.vars["result"]) if self._typed else "".join(parts)
        except Exception as error:
            shown = self.source.strip() if len(self.source) < 80 else self.source.strip()[:77] + "…"
            raise StepError(f"in {shown!r}: {error}", "expression_error", final=True) from None


def _whole_expression(tree: ast.Template) -> ast.Expr | None:
    if len(tree.body) != 1 or not isinstance(tree.body[0], ast.Output):
        return None
    parts = [part for part in tree.body[0].nodes if not (isinstance(part, ast.TemplateData) and part.data == "\n")]
    return parts[0] if len(parts) == 1 and not isinstance(parts[0], ast.TemplateData) else None


@functools.lru_cache(maxsize=4096)
def condition(source: str) -> Expression:
    return Expression(source, bare=True)


@functools.lru_cache(maxsize=4096)
def _template(source: str, text: bool) -> Expression:
    return Expression(source, text=text)


class Template:
    """JSON data whose strings are templates. With `text`, a whole `{{ }}` gives text like any other."""

    def __init__(self, source: Any, *, text: bool = False) -> None:
        self.reads: set[str] = set()
        self._text = text
        self.render: Callable[[Mapping[str, Any]], Any] = self._compile(source)

    def _compile(self, source: Any) -> Callable[[Mapping[str, Any]], Any]:
        if isinstance(source, dict):
            fields = {key: self._compile(part) for key, part in source.items()}
            return lambda scope: {key: render(scope) for key, render in fields.items()}
        if isinstance(source, list):
            items = [self._compile(part) for part in source]
            return lambda scope: [render(scope) for render in items]
        if isinstance(source, str) and ("{{" in source or "{%" in source):
            expression = _template(source, self._text)
            self.reads |= expression.reads
            return expression
        return lambda scope: source


def open_scope(values: Mapping[str, Value]) -> dict[str, Any]:
    """Decode values, keyed as in `reads`, into the scope that an expression sees."""
    scope: dict[str, Any] = {"nodes": {}}
    for name, value in values.items():
        if name.startswith("nodes."):
            scope["nodes"][name[6:]] = {"output": decode(value)}
        else:
            scope[name] = decode(value)
    return scope
