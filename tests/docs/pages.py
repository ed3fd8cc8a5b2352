"""Reads the manual: its pages, and their code blocks, tables and figures."""

import re
from dataclasses import dataclass

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
UNITS = {"KiB": 2**10, "MiB": 2**20, "MB": 10**6, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
UNITS |= {"years": 365.25 * 86400}


@dataclass
class Block:
    language: str
    text: str
    line: int


def read(page):
    """Take a path, or the name of a page under docs/."""
    return (ROOT / "docs" / f"{page}.md" if isinstance(page, str) else page).read_text(encoding="utf-8")


def blocks(page):
    text = read(page)
    return [Block(found[1], found[2], text.count("\n", 0, found.start(2)) + 1) for found in FENCE.finditer(text)]


def section(page, heading):
    """Return the text under a heading, as far as the next one."""
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", FENCE.sub("", read(page)), re.S | re.M)[1]


def rows(text):
    """Yield each row of each table, by its column's names."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _, *body = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()
        )
        yield from (dict(zip(header, cells, strict=True)) for cells in body)


def spans(text):
    """List what is written as code within a line."""
    return re.findall(r"`([^`]+)`", FENCE.sub("", text))


def figures(text):
    """List the numbers in a text, with sizes in bytes and times in seconds."""
    found = re.findall(rf"(?<![\w.])(\d+(?:,\d{{3}})*(?:\.\d+)?) ?({'|'.join(UNITS)})?\b", text)
    return [float(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit in found]
