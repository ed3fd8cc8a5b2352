"""Reads YAML and JSON into plain data, with `$include`, and remembers where each key was written."""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rigray.errors import InvalidTopology
from rigray.topology.problems import MAX_PROBLEMS, Place, snake

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 1_000_000
"""In one topology, with its aliases and includes written out."""

_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,999})", re.ASCII)
_FLOAT = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d+)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_NAME = re.compile(
    r"(nodes/+graph/)*(id|version|nodes/+(id|model|filter/version/*)|edges/+(from|to|calls)/*"
    r"|models/[^/]+/model|tools/[^/]+/version)"
)
"""The places where `1.10` or `true` is a name, and so is text."""
_AN_INCLUDE = 100
"""The values that opening a file counts for."""
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_SURROGATE_PAIR = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w", re.I)
_HINTS = {
    r"^ *\t": "Indent with spaces, not tabs.",
    r"^```": "Remove the ``` lines around it.",
    r"^ *(//|/\*)": "A comment begins with #.",
    "(^ *|[:-])\xa0": "There is a no-break space here or on the line before. Type a plain one.",
    r"\{\{|\$\{|: .*: ": "Put quotes around text that has {{, ${ or a colon in it.",
}
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class PlacedDict(dict[str, Any]):
    def __init__(self) -> None:
        self.places: dict[str, Place] = {}


class PlacedList(list[Any]):
    def __init__(self) -> None:
        self.places: dict[int, Place] = {}

    def add(self, item: Any, place: Place) -> None:
        self.places[len(self)] = place
        self.append(item)


class Reader:
    """Reads one topology's files. Mistakes that leave the rest readable are gathered in `problems`."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self._open: list[Path] = []
        self._values = self._bytes = 0

    def read(self, path: Path, origin: Place | None = None, at: tuple[str, ...] = ()) -> Any:
        """Read a file whose content stands `at` a path of keys, in which a list's item has an empty one."""
        where = f"{origin}: " if origin else ""
        path = Path(os.path.realpath(os.path.expanduser(path)))
        if path in self._open:
            raise InvalidTopology(f"{where}{path.name} includes itself")
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            self._bytes += len(content)
            if self._bytes > MAX_FILE_BYTES:
                what = f"with {path}, the topology" if origin else path
                raise InvalidTopology(f"{where}{what} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
            text = content.decode(json.detect_encoding(content))
        except OSError as error:
            raise InvalidTopology(f"{where}cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InvalidTopology(f"{Place(path, line)}: this is not UTF-8 text. Save the file as UTF-8.") from None
        self._open.append(path)
        try:
            return self.parse(_json_as_yaml(text) if path.suffix.lower() == ".json" else text, path, at)
        finally:
            self._open.pop()

    def parse(self, text: str, path: Path, at: tuple[str, ...] = ()) -> Any:
        try:
            events = iter(yaml.parse(text, _Loader))
            documents = [
                _Document(self, events, path).value(next(events), at)
                for event in events
                if isinstance(event, yaml.DocumentStartEvent)
            ]
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            line = mark.line if mark else 0
            raise InvalidTopology(f"{Place(path, line + 1)}: {error.problem}.{_hint(text, line)}") from None
        except yaml.YAMLError as error:
            raise InvalidTopology(f"{path}: {str(error).splitlines()[0]}") from None
        documents = [document for document in documents if document is not None]
        if len(documents) > 1:
            raise InvalidTopology(f"{path}: a file holds one document, and this has {len(documents)}. Remove the ---")
        return documents[0] if documents else None

    @property
    def files_open(self) -> int:
        return len(self._open)

    def count(self, values: int, place: Place) -> int:
        self._values += values
        if self._values > MAX_VALUES:
            raise InvalidTopology(f"{place}: with its aliases and includes, this holds more than {MAX_VALUES:,} values")
        return self._values


class _Document:
    def __init__(self, reader: Reader, events: Iterator[Any], path: Path) -> None:
        self._reader = reader
        self._events = events
        self._path = path
        self._anchors: dict[str, tuple[Any, int]] = {}

    def _place(self, event: Any) -> Place:
        return Place(self._path, event.start_mark.line + 1)

    def _check_depth(self, depth: int, place: Place) -> None:
        if depth > MAX_DEPTH:
            raise InvalidTopology(f"{place}: this is nested more than {MAX_DEPTH} deep")

    def value(self, event: Any, at: tuple[str, ...]) -> Any:
        place = self._place(event)
        self._check_depth(len(at) + self._reader.files_open - 1, place)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InvalidTopology(
                    f"{place}: *{event.anchor} names no anchor. Put quotes around text that begins with *"
                )
            value, size = self._anchors[event.anchor]
            self._reader.count(size, place)
            self._check_depth(len(at) + _height(value), place)
            return value
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise InvalidTopology(
                f"{place}: tags such as {event.tag} are not read. Put quotes around text that begins with !"
            )
        before = self._reader.count(1, place)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _plain_scalar(event.value)
            if isinstance(value, int | float) and _NAME.fullmatch("/".join(at)):
                value = event.value
            self._reader.count(len(event.value) // 64, place)
        else:
            value = self._mapping(at) if isinstance(event, yaml.MappingStartEvent) else self._sequence(at)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._reader.count(0, place) - before + 1)
        return value

    def _sequence(self, at: tuple[str, ...]) -> PlacedList:
        items = PlacedList()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            item = self.value(event, (*at, ""))
            if isinstance(item, PlacedList) and isinstance(event, yaml.MappingStartEvent):  # an included list
                for index, part in enumerate(item):
                    items.add(part, item.places[index])
            else:
                items.add(item, self._place(event))
        return items

    def _mapping(self, at: tuple[str, ...]) -> Any:
        mapping, merged, whole = PlacedDict(), [], []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            place = self._place(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise InvalidTopology(
                    f'{place}: a key must be text. Put quotes around a template, as in "{{{{ input }}}}"'
                )
            value = self.value(next(self._events), (*at, event.value))
            if event.value == "<<" and not event.style:
                merged += value if isinstance(value, list) else [value]
            elif event.value != "$include":
                self._put(mapping, event.value, value, place)
            else:
                for name in value if isinstance(value, list) else [value]:
                    self._reader.count(_AN_INCLUDE, place)
                    included = self._reader.read(self._path.parent / str(name), place, at)
                    if not isinstance(included, PlacedDict):
                        whole.append((included, place))
                    for key in included if isinstance(included, PlacedDict) else ():
                        self._put(mapping, key, included[key], included.places[key])
        if whole and (mapping or len(whole) > 1):
            raise InvalidTopology(f"{whole[0][1]}: the included file holds no keys, so it cannot stand beside others")
        for source in merged:
            if not isinstance(source, PlacedDict):
                raise InvalidTopology(f"{self._place(event)}: << merges keys and values, not {source!r:.40}")
            for key in [key for key in source if key not in mapping]:
                self._put(mapping, key, source[key], source.places[key])
        return whole[0][0] if whole else mapping

    def _put(self, mapping: PlacedDict, key: str, value: Any, place: Place) -> None:
        if key not in mapping:
            mapping[key], mapping.places[key] = value, place
        elif len(self._reader.problems) <= MAX_PROBLEMS:
            self._reader.problems.append(f'{place}: the key "{key}" is repeated; it is also at {mapping.places[key]}')


def _height(data: Any) -> int:
    parts = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return max(map(_height, parts), default=-1) + 1


def _plain_scalar(text: str) -> Any:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) and math.isfinite(float(text)) else text


def _json_as_yaml(text: str) -> str:
    """YAML reads all JSON but for tabs, escaped surrogate pairs, and what it takes for controls or line breaks."""
    text = _SURROGATE_PAIR.sub(lambda match: match[0] if len(match[0]) == 2 else json.loads(f'"{match[0]}"'), text)
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text).replace("\t", " ")


def _hint(text: str, line: int) -> str:
    near = "\n".join(text.split("\n", line + 1)[max(line - 1, 0) : line + 1])  # a mistake can show a line late
    return next((f" {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, near, re.M)), "")


def flatten(data: Any, path: tuple[Any, ...], places: dict[tuple[Any, ...], Place]) -> Any:
    """Copy what was read into plain dicts and lists, and file each part's place under its path."""
    if isinstance(data, PlacedDict):
        places.update({(*path, snake(key)): place for key, place in data.places.items()})
        return {key: flatten(part, (*path, snake(key)), places) for key, part in data.items()}
    if isinstance(data, PlacedList):
        places.update({(*path, index): place for index, place in data.places.items()})
        return [flatten(part, (*path, index), places) for index, part in enumerate(data)]
    return data


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else '"' if not isinstance(_plain_scalar(data), str) else None
        style = '"' if _NOT_YAML.search(data) else style  # PyYAML would write U+0085 as it is, and read a line break
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def write_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
