"""Finds and reads the text and Markdown files that are added to a memory."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from rigray.errors import BadInput

MARKDOWN = (".md", ".markdown", ".mdx")
SUFFIXES = (*MARKDOWN, ".txt", ".text", ".rst")
MAX_FILE_BYTES = 32 * 2**20


def source_of(path: str | os.PathLike[str]) -> str:
    """Name a file by its path from the working directory or, outside that, by its whole path."""
    whole = Path(os.path.abspath(Path(path).expanduser()))
    return (whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole).as_posix()


def find_files(paths: Iterable[str | os.PathLike[str]]) -> tuple[list[Path], list[Path]]:
    """Return the files that are named or, in folders, have a text suffix; and the folders' other files."""
    found: list[Path] = []
    others: list[Path] = []
    for path in (Path(source_of(given)) for given in paths):
        if not os.path.isdir(path):
            found.append(path)
            continue
        inside = sorted(_walk(path))
        texts = [file for file in inside if file.suffix.lower() in SUFFIXES]
        if not texts:
            raise BadInput(f"{path} holds no text or Markdown files ({', '.join(SUFFIXES)})")
        found += texts
        others += [file for file in inside if file.suffix.lower() not in SUFFIXES]
    return list(dict.fromkeys(found)), others


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith((".", "~$")))


def read_text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a plain file")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is larger than the {MAX_FILE_BYTES // 2**20} MiB that a document may take. Split it.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8 text or Markdown.") from None
    if "\0" in text or text.startswith(("%PDF-", "{\\rtf")):
        raise BadInput(f"{path} is not plain text. Save it as UTF-8 text or Markdown.")
    return text
