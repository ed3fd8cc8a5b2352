"""`${NAME}` and `${NAME:-default}`: plain settings are filled in, and credentials are kept as references."""

import os
import re
from collections.abc import Collection
from typing import Any

from rigray.spec.schemas import expand_schema
from rigray.spec.secrets import is_credential, reference
from rigray.spec.values import digest, find_unstorable
from rigray.topology.documents import as_data
from rigray.topology.edits import CANDIDATE
from rigray.topology.problems import KeyPath, Problems, snake

_VARIABLE = re.compile(r"(?<!\$)\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_LABELLED = (("routes",), ("examples",), ("fallback",))
_SCHEMA_PLACES = (("api", "input"), ("exports", "input"), ("exports", "output"))


class Variables:
    """Turns what an author wrote into the JSON data that a revision stores.

    Unless `strict`, an unset variable is left as it is written, so that a file can be checked anywhere.
    """

    def __init__(self, *, strict: bool) -> None:
        self.strict = strict
        self.secrets: dict[str, str] = {}

    def fill(
        self, keys: dict[str, Any], path: KeyPath, problems: Problems, verbatim: Collection[str] = ()
    ) -> dict[str, Any]:
        """Fill in all but the `verbatim` keys, which hold templates."""
        return {key: self._fill(part, (*path, key), problems, key not in verbatim) for key, part in keys.items()}

    def _fill(self, data: Any, path: KeyPath, problems: Problems, expand: bool) -> Any:
        key = snake(next(part for part in reversed(path) if isinstance(part, str)))
        if key in ("code", "graph") and isinstance(data, dict) and ("digest" in data or "nodes" in data):
            return data
        if path[:2] == ("events", "rules") and path[3:] in (("condition",), ("input",)):
            expand = False
        if isinstance(data, dict):
            return {str(name): self._fill(part, (*path, str(name)), problems, expand) for name, part in data.items()}
        if isinstance(data, list | tuple):
            return [self._fill(part, (*path, index), problems, expand) for index, part in enumerate(data)]
        if isinstance(data, str):
            return self._text(data, key, path, problems) if expand else data
        if _in_schema(path) and not isinstance(data, int | float | None):
            try:
                return expand_schema(data)
            except ValueError:
                return data  # its spec says what is wrong
        data = as_data(data)
        if not isinstance(data, int | float | None | str) or find_unstorable(data, key):
            problems.add(path, f"{'.'.join(map(str, path))} must be JSON data, not {data!r:.60}")
            return None
        return data

    def _text(self, text: str, key: str, path: KeyPath, problems: Problems) -> str:
        key = "" if _is_label(path) else key
        in_credential_field = is_credential(key, "") and not _in_schema(path)

        def substitute(match: re.Match[str]) -> str:
            name, value = match[1], os.environ.get(match[1]) or match[2]
            if value is None:
                if self.strict:
                    problems.add(path, f"the variable {name} is not set. Set it, or write ${{{name}:-default}}")
                return match[0]
            if in_credential_field or (is_credential(name, value) and path[0] != "budget"):
                self.secrets[name] = value
                return reference(name)
            return value.replace("${", "$${")

        filled = _VARIABLE.sub(substitute, text)
        if filled and "${" not in filled and "{{" not in filled and is_credential(key, filled) and not _in_schema(path):
            name = f"{re.sub(r'[^A-Za-z0-9]', '_', key).upper()}_{digest([path, filled], 6)}"  # typed into the file
            self.secrets[name] = filled
            return reference(name)
        return filled


def _is_label(path: KeyPath) -> bool:
    """Say whether a key such as `password` or `tokens` names a route, a sample or an amount here, and no credential."""
    own = path[4:] if path[2:4] == (CANDIDATE, "node") else path[2:]
    return path[0] == "budget" or (path[0] in ("nodes", "tools") and own[:1] in _LABELLED)


def _in_schema(path: KeyPath) -> bool:
    return path[:2] in _SCHEMA_PLACES or any(str(snake(part)).endswith("schema") for part in path[2:])
