"""Collects a topology's mistakes, each with the file and line where it was written."""

import functools
import os
import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from rigray.errors import InvalidTopology, suggest

MAX_PROBLEMS = 200
KeyPath = tuple[Any, ...]


@dataclass(frozen=True)
class Place:
    """Where something was written."""

    file: Path
    line: int

    def __str__(self) -> str:
        shown = os.path.relpath(self.file) if self.file.is_relative_to(Path.cwd()) else self.file
        return f"{shown}:{self.line}"


@functools.lru_cache(maxsize=4096, typed=True)
def snake(key: Any) -> Any:
    """Give a camelCase key its snake_case spelling."""
    return re.sub(r"(?<=[a-z])[A-Z]", lambda match: f"_{match[0].lower()}", key) if isinstance(key, str) else key


class Problems:
    """The mistakes found so far. Checking stops when there are more than anyone would read."""

    def __init__(self, places: Mapping[KeyPath, Place], found: list[str] | None = None, prefix: str = "") -> None:
        self.found = [] if found is None else found
        self._places = places
        self._prefix = prefix

    def place(self, path: KeyPath) -> Place | None:
        path = (*path[:2], *map(snake, path[2:])) if path and path[0] in ("nodes", "edges") else tuple(map(snake, path))
        return next((self._places[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self._places), None)

    def add(self, path: KeyPath, message: str) -> None:
        place = self.place(path)
        text = f"{place}: {message}" if place else self._prefix + message
        if text not in self.found:
            self.found.append(text)
        if len(self.found) > MAX_PROBLEMS:
            self.raise_if_any()

    def raise_if_any(self) -> None:
        if self.found:
            more = ["and there are more"] if len(self.found) > MAX_PROBLEMS else []
            raise InvalidTopology(sorted(self.found, key=_by_line)[:MAX_PROBLEMS] + more)

    def validate[T: pydantic.BaseModel](self, model: type[T], data: Any, path: KeyPath, subject: str) -> T | None:
        """Build a spec. If it has mistakes, report them, and build what remains so that checking can go on."""
        try:
            return model.model_validate(data)
        except pydantic.ValidationError as error:
            errors = error.errors()
        for problem in errors:
            if not _is_unset_variable(problem["input"]):
                self.add((*path, *problem["loc"]), f"{subject}{_explain(model, problem)}")
        broken = {snake(problem["loc"][0]) for problem in errors if problem["loc"]}
        try:
            return model.model_validate({key: part for key, part in data.items() if snake(key) not in broken})
        except pydantic.ValidationError, AttributeError:
            return None


def _is_unset_variable(given: object) -> bool:
    return isinstance(given, str) and bool(re.search(r"\$\{\w+\}", given))


def _by_line(text: str) -> tuple[str, int]:
    match = re.match(r"(.*?):(\d+): ", text)
    return (match[1], int(match[2])) if match else ("", 0)


def _explain(model: type[pydantic.BaseModel], problem: Any) -> str:
    loc = [part for part in problem["loc"] if not (isinstance(part, str) and part.endswith("]"))]
    where = ".".join(map(str, loc))
    if problem["type"] == "extra_forbidden":
        return f' has an unknown key "{where}".{suggest(snake(loc[-1]), _keys_at(model, loc[:-1]))}'
    if problem["type"] == "missing":
        return f' needs the key "{where}".'
    if problem["type"] == "value_error":
        message = problem["msg"].removeprefix("Value error, ")
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"expected keys and values, not {problem['input']!r:.60}"
    else:
        message = f"{problem['msg'].replace('Input should be', 'expected')}, not {problem['input']!r:.60}"
    if problem["type"] == "string_type" and isinstance(problem["input"], dict):
        message += ". Put quotes around text that begins with {"
    return f", {where}: {message}" if where else f": {message}"


def _keys_at(model: type[pydantic.BaseModel], loc: list[Any]) -> list[str]:
    for part in loc:
        if field := model.model_fields.get(snake(part)):
            model = _model_in(field.annotation) or model
    aliases = {name: field.validation_alias for name, field in model.model_fields.items()}
    return [
        str(alias.choices[0]) if isinstance(alias, pydantic.AliasChoices) else name for name, alias in aliases.items()
    ]


def _model_in(annotation: Any) -> type[pydantic.BaseModel] | None:
    if typing.get_origin(annotation) is None and isinstance(annotation, type):
        return annotation if issubclass(annotation, pydantic.BaseModel) else None
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
