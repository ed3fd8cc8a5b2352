"""Cuts text into passages: at Markdown's headings, then at the largest break that lets a piece fit."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rigray.models.tokens import split_text

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(.*)")
_UNDERLINE = re.compile(r" {0,3}(?:(=+)|-+)")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_FRONT_MATTER = re.compile(r"\A---\n(?=[\w-]+:)(?:.*\n){1,100}?---\n")
_MAX_HEADING_BYTES = 200


class Chunk(NamedTuple):
    """A passage, with the headings that it stands under."""

    heading: str
    text: str

    @property
    def searched(self) -> str:
        """What is indexed and embedded."""
        return f"{self.heading}\n{self.text}" if self.heading else self.text


def split(text: str, tokens: int, *, markdown: bool = False) -> list[Chunk]:
    """Cut a text into passages of at most so many tokens. Line ends, trailing spaces and colours do not count."""
    text = "".join(f"{line.rstrip()}\n" for line in _COLOUR.sub("", text).lstrip("\ufeff").splitlines()).lstrip("\n")
    sections = _sections(text) if markdown else [("", text)]
    return [
        Chunk(heading, passage)
        for heading, body in sections
        for piece in split_text(re.sub(r"\n{3,}", "\n\n", body).strip("\n"), tokens)
        if (passage := piece.strip("\n").rstrip())
    ]


def _sections(text: str) -> Iterator[tuple[str, str]]:
    """Yield each section's headings, joined by ` > `, and its body. A heading with nothing under it is its own body."""
    front = _FRONT_MATTER.match(text)
    body = front[0].split("\n")[1:-2] + [""] if front else []  # noqa: RUF005
    titles: dict[int, str] = {}
    fence = ""

    def section(next_level: int) -> tuple[str, str]:
        path = " > ".join(titles.values()).encode()[-_MAX_HEADING_BYTES:].decode(errors="ignore")
        last = titles[max(titles)] if titles else ""
        is_lost = not path.endswith(last) or (not any(body) and next_level <= max(titles, default=0))
        return path, "\n".join([last, *body] if is_lost else body)

    for line in text[front.end() if front else 0 :].split("\n"):
        level, title = 0, ""
        if fence:
            fence = "" if line.lstrip().startswith(fence) and not line.strip().strip(fence[0]) else fence
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif heading := _HEADING.match(line):
            level, title = len(heading[1]), re.sub(r" #+$", "", heading[2]).rstrip()
        elif (underline := _UNDERLINE.fullmatch(line)) and body and body[-1][:1].isalnum() and not any(body[-2:-1]):
            level, title = 1 if underline[1] else 2, body.pop()
        if level:
            yield section(level)
            titles, body = {**{above: name for above, name in titles.items() if above < level}, level: title}, []
        else:
            body.append(line)
    yield section(0)
