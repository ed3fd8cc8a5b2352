"""All that users touch has a docstring: the public names, their members, and whatever those return or hold."""

import importlib
import inspect
import pkgutil
import re
import sys
from annotationlib import Format, get_annotations
from types import FunctionType

import rigray
import rigray.testing
from tests.docs.pages import read, spans

REACHED_BY_NO_ANNOTATION = [
    "rigray.nodes.memory_calls.MemoryHandle",
    "rigray.nodes.setup.NodeSetup",
]


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("rigray")


def named_in(annotations, module):
    """Find our classes among annotations, which are text."""
    names = vars(sys.modules[module])
    found = (names.get(word) for word in re.findall(r"\w+", " ".join(map(str, annotations))))
    return [each for each in found if inspect.isclass(each) and is_ours(each)]


def written(thing):
    return get_annotations(thing, format=Format.STRING)


def undocumented(things):
    seen = set()
    while things:
        if (thing := things.pop()) in seen:
            continue
        seen.add(thing)
        name = f"{thing.__module__}.{thing.__qualname__}"
        if not thing.__doc__ or thing.__doc__.startswith(f"{thing.__name__}("):  # which a dataclass makes up
            yield name
        if not inspect.isclass(thing):
            things += named_in([written(thing).get("return")], thing.__module__)
            continue
        for base in filter(is_ours, thing.__mro__):
            fields = written(base)
            things += named_in([fields[field] for field in fields if not field.startswith("_")], base.__module__)
            for key, member in list(vars(base).items()):
                function = getattr(member, "fget", None) or getattr(member, "__func__", member)
                if not key.startswith("_") and inspect.isfunction(function):
                    things += named_in([written(function).get("return")], base.__module__)
                    if not inspect.getdoc(getattr(base, key)):
                        yield f"{base.__module__}.{base.__name__}.{key}"


def test_every_public_name_has_a_docstring():
    exported = [getattr(module, name) for module in (rigray, rigray.testing) for name in module.__all__]
    for_plugins = re.findall(r"\brigray(?:\.\w+)+\.[A-Z]\w+", " ".join(spans(read("extending"))))
    assert for_plugins
    roots = [*exported, *map(pkgutil.resolve_name, for_plugins + REACHED_BY_NO_ANNOTATION)]
    assert set(undocumented(roots)) == set()


def test_help_can_read_every_signature():
    """Python evaluates annotations when asked, so they may name only what is there at run time."""
    names = [found.name for found in pkgutil.walk_packages(rigray.__path__, "rigray.") if "__main__" not in found.name]
    things = [thing for name in names for thing in vars(importlib.import_module(name)).values()]
    things += [
        member for thing in things if inspect.isclass(thing) and is_ours(thing) for member in vars(thing).values()
    ]
    functions = [thing.fget if type(thing) is property else thing for thing in things]
    signatures = [inspect.signature(each) for each in functions if type(each) is FunctionType and is_ours(each)]
    assert len(signatures) > 1000
