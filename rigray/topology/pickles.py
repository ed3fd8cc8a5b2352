"""Makes a bundle of a callable that cannot be imported, such as one from a notebook or `__main__`."""

import inspect
import io
from typing import Any

from rigray.errors import BadInput
from rigray.spec import bundles, secrets
from rigray.spec.callables import read_signature
from rigray.spec.revision import Bundle
from rigray.spec.values import digest
from rigray.topology.picklers import NamingPickler, Pickler, PlacingPickler
from rigray.topology.sources import Sources

MAX_PICKLE_BYTES = 64 * 2**20


def from_pickle(target: Any) -> tuple[str, Bundle]:
    name = getattr(target, "__qualname__", type(target).__qualname__)
    file, unplaced = io.BytesIO(), io.BytesIO()
    pickler, plain = PlacingPickler(file), NamingPickler(unplaced)
    try:
        for each in (pickler, plain):
            each.dump((target, read_signature(target).hints))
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
        if value.encode(errors="replace") in pickled or value in str(pickler.lines):
            raise BadInput(
                f"{name} has captured the value of {variable}, which would be stored with it. "
                "Read the variable inside the function, or in the __init__ of a class"
            )
    for variable in plain.credentials:
        raise BadInput(
            f'{name} has captured a credential, "{variable}", which would be stored with it. '
            "Put it in an environment variable before deploying, and read that inside the function"
        )
    sources = Sources([])
    sources.add(pickler.modules)
    steady = unplaced.getvalue()
    for accident in plain.accidents:
        steady = steady.replace(accident.encode(), b"")
    label = f"{getattr(target, '__module__', '__main__')}:{name}"
    bundle = Bundle(
        target=label,
        modules=sources.modules,
        paths=sources.paths,
        pickle=pickled,
        python=bundles.PYTHON,
        lines=pickler.lines,
    )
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
            Pickler(io.BytesIO()).dump(value)
        except Exception:
            return "" if name.startswith("__") else f', because it has captured "{name}"'
    return ""
