"""Captures a user's callable as a bundle: its source if it can be imported, else a pickle of it."""

from __future__ import annotations

import importlib
import inspect
import io
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import pydantic

from rigray.errors import BadInput, suggest
from rigray.spec import bundles, secrets
from rigray.spec.callables import OPTIONS_ATTRIBUTE, Signature, read_signature
from rigray.spec.revision import Bundle
from rigray.spec.values import digest
from rigray.topology.sources import Sources

MAX_PICKLE_BYTES = 64 * 2**20


def importable_name(target: Any) -> str | None:
    """Return `module:name`, if importing that gives this very object."""
    module, name = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
    if not module or not name or module == "__main__" or getattr(sys.modules.get(module), "__spec__", None) is None:
        return None
    try:
        return f"{module}:{name}" if pkgutil.resolve_name(f"{module}:{name}") is target else None
    except (ValueError, AttributeError):
        return None


def capture(given: Any, folders: Sequence[Path], *, inspect_it: bool = True) -> tuple[str, dict[str, Any], Bundle]:
    """Return a callable's name, the keys of its `Code`, and its bundle. Raises `BadInput`.

    Without `inspect_it`, a module that cannot be imported here is left for its actor's own environment.
    """
    name = given if isinstance(given, str) else importable_name(given)
    if name is None and not callable(given):
        raise BadInput(f"{given!r:.60} is not a function, a class or module:name")
    key, bundle = _from_source(name, folders if given is name else []) if name else _from_pickle(given)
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


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that a pickle needs, and keeps rigray's own objects out of it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.accidents: set[str] = set()
        """Text in the pickle that differs from one process to the next."""

    def reducer_override(self, obj: Any) -> Any:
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
        return reduced


def _from_pickle(target: Any) -> tuple[str, Bundle]:
    name = getattr(target, "__qualname__", type(target).__qualname__)
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump((target, read_signature(target).hints))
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
        if value.encode(errors="replace") in pickled:
            raise BadInput(
                f"{name} has captured the value of {variable}, which would be stored with it. "
                "Read the variable inside the function, or in the __init__ of a class"
            )
    sources = Sources([])
    sources.add(pickler.modules)
    steady = pickled
    for accident in pickler.accidents:
        steady = steady.replace(accident.encode(), b"")
    label = f"{getattr(target, '__module__', '__main__')}:{name}"
    bundle = Bundle(target=label, modules=sources.modules, paths=sources.paths, pickle=pickled, python=bundles.PYTHON)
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


def _describe(target: Any, signature: Signature) -> dict[str, Any]:
    parameters = signature.parameters
    schemas = {p.name: _json_schema(signature.hints.get(p.name, Any), p.name, "validation") for p in parameters}
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    accepts = None
    if len(parameters) == 1 and not signature.takes_any_keyword:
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
        schema: dict[str, Any] = pydantic.TypeAdapter(hint).json_schema(mode=mode)
    except pydantic.PydanticUserError as error:
        why = str(error).splitlines()[0] if error.code == "typed-dict-version" else "it has no JSON form"
        raise BadInput(f"{name} is annotated {hint!r}, which cannot pass between nodes: {why}") from None
    return schema
