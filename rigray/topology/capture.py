"""Captures a user's callable as a bundle: its source if it can be imported, else a pickle of it."""

import functools
import importlib
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydantic

from rigray.errors import BadInput, suggest
from rigray.spec import bundles
from rigray.spec.callables import OPTIONS_ATTRIBUTE, Signature, read_signature
from rigray.spec.revision import Bundle
from rigray.spec.values import digest
from rigray.topology.pickles import from_pickle
from rigray.topology.sources import Sources


def importable_name(target: Any) -> str | None:
    """Return `module:name`, if importing that gives this very object."""
    module, name = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
    if not module or not name or module == "__main__" or getattr(sys.modules.get(module), "__spec__", None) is None:
        return None
    try:
        return f"{module}:{name}" if pkgutil.resolve_name(f"{module}:{name}") is target else None
    except ValueError, AttributeError:
        return None


def capture(given: Any, folders: Sequence[Path], *, inspect_it: bool = True) -> tuple[str, dict[str, Any], Bundle]:
    """Return a callable's name, the keys of its `Code`, and its bundle. Raises `BadInput`.

    Without `inspect_it`, a module that cannot be imported here is left for its actor's own environment.
    """
    if isinstance(given, functools.partial) and inspect.isclass(given.func):
        raise BadInput(f"give the class {given.func.__name__} itself, with its constructor's arguments in args={{…}}")
    name = given if isinstance(given, str) else importable_name(given)
    if name is None and not callable(given):
        raise BadInput(f"{given!r:.60} is not a function, a class or module:name")
    key, bundle = _from_source(name, folders if given is name else []) if name else from_pickle(given)
    target = given
    if given is name:
        try:
            target = _import(key, bundle)
        except BadInput:
            if inspect_it:
                raise
            return name, {"digest": key, "takes_context": True}, bundle
    signature = read_signature(target)
    bundles.originals[key] = (target, signature.hints)
    return bundle.target, {"digest": key, **_describe(target, signature)}, bundle


def _from_source(name: str, folders: Sequence[Path]) -> tuple[str, Bundle]:
    module, colon, attribute = name.partition(":")
    if (
        not colon
        or not all(part.isidentifier() for part in f"{module}.{attribute}".split("."))
        or module.endswith(".py")
    ):
        raise BadInput(f'"{name}" is not of the form module:name, as in "nodes:summarise" for nodes.py')
    importlib.invalidate_caches()
    sources = Sources(folders)
    spec = sources.find(module)
    if spec is None:
        beside = [file.stem for folder in folders for file in folder.glob("*.py")]
        raise BadInput(f'there is no module "{module}" beside the file or on the Python path.{suggest(module, beside)}')
    try:
        sources.add([module])
    except SyntaxError as error:
        raise BadInput(f"{error.filename}:{error.lineno}: {error.msg}") from None
    except UnicodeDecodeError:
        raise BadInput(f'module "{module}", or one that it imports, is not UTF-8 text') from None
    # An installed module is not copied, but an upgrade of it is still a new version.
    installed = (
        digest(Path(spec.origin).read_bytes()) if not sources.modules and spec.origin and spec.has_location else ""
    )
    return digest([name, sources.modules, installed]), Bundle(target=name, modules=sources.modules, paths=sources.paths)


def _import(key: str, bundle: Bundle) -> Any:
    try:
        return bundles.load_bundle(key, bundle, shared_process=True, reuse=False)[0]
    except (Exception, SystemExit) as error:
        module, _, attribute = bundle.target.partition(":")
        if isinstance(error, AttributeError) and error.name == attribute:
            names = [name for name, member in vars(error.obj).items() if callable(member)]
            raise BadInput(f'module "{module}" has no "{attribute}".{suggest(attribute, names)}') from None
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in bundle.paths.values()
        ]
        where = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
        raise BadInput(f'importing "{module}" raised {type(error).__name__}: {error}{where}') from None


def _describe(target: Any, signature: Signature) -> dict[str, Any]:
    parameters = signature.parameters
    schemas = {p.name: _json_schema(signature.hints.get(p.name, Any), p.name, "validation") for p in parameters}
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    accepts = None
    if signature.takes_one_value:
        accepts = schemas[parameters[0].name]
    elif parameters:
        shared = {name: part for schema in schemas.values() for name, part in schema.pop("$defs", {}).items()}
        accepts = {
            "type": "object",
            "properties": schemas,
            "required": required,
            **({"$defs": shared} if shared else {}),
        }
        if len(required) < 2:  # a value that does not name the first parameter goes to it whole
            accepts["x-or-first"] = True
    elif signature.takes_any_keyword:
        accepts = {"type": "object", "additionalProperties": True, "x-or-first": True}
    return {
        "takes_context": signature.context is not None,
        "parameters": list(schemas),
        "optional": [name for name in schemas if name not in required],
        "accepts": accepts,
        "returns": _json_schema(signature.hints.get("return", Any), "the return value", "serialization"),
        "options": dict(getattr(target, OPTIONS_ATTRIBUTE, {})),
        "doc": inspect.cleandoc(target.__doc__ or "") if inspect.isroutine(target) or inspect.isclass(target) else "",
    }


def _json_schema(hint: Any, name: str, mode: Any) -> dict[str, Any]:
    try:
        schema: dict[str, Any] = pydantic.TypeAdapter(hint).json_schema(mode=mode, by_alias=False)
    except pydantic.PydanticUserError as error:
        why = str(error).splitlines()[0] if error.code == "typed-dict-version" else "it has no JSON form"
        raise BadInput(f"{name} is annotated {hint!r}, which cannot pass between nodes: {why}") from None
    return schema
