"""URL templates, in which whatever an expression gives stays text: it cannot add a path, a parameter or a host."""

import re
from collections.abc import Callable
from urllib.parse import quote, urlsplit

from rigray.spec.expressions import Template

_EXPRESSION = re.compile(r"(\{\{.*?\}\})", re.S)
_SLOT = "\0"
_ORIGIN = re.compile(r"[^/]*//[^/?#]*")


class UrlTemplate:
    """A compiled URL. One that begins with an expression takes its beginning from that, as it is."""

    def __init__(self, source: str) -> None:
        parts = _EXPRESSION.split(source.strip())
        self._literals = parts[::2]
        self._expressions = [Template(part, text=True) for part in parts[1::2]]
        self._shape = shape = _SLOT.join(self._literals)
        if "{%" in shape:
            raise ValueError("a URL takes {{ }} but not {% %}. Put optional parts under params")
        if single := re.search(r"(?<!\$)\{(\w+)\}", shape):
            raise ValueError(f"write {{{{ {single[1]} }}}} for a value in a URL, with two braces")
        if not re.match(r"https?://[^/?#]|\0|\$\{", shape, re.I):
            raise ValueError("a URL begins with http:// or https://")

    @property
    def has_open_host(self) -> bool:
        """Whether a value can choose the domain or the port, and so who receives the request."""
        origin = _ORIGIN.match(self._shape)
        return self._shape.startswith(_SLOT) or bool(
            origin and _SLOT in origin[0] and not re.search(r"\0[^\0]*\.[^\0.]+\.[^\0.]+$", origin[0])
        )

    def render(self, render: Callable[[Template], str]) -> str:
        """Return the URL, or raise ValueError if a value cannot stand where it is."""
        url = self._literals[0]
        for expression, following in zip(self._expressions, self._literals[1:], strict=True):
            text = render(expression)
            if url:
                text = _escaped(text, url, following)
            elif not re.match(r"https?://[^/?#]", text, re.I):
                raise ValueError(f"{text!r:.80} is not an http:// or https:// URL")
            url += text + following
        if not urlsplit(url).hostname:
            raise ValueError("the URL has no host")
        return url


def _escaped(text: str, before: str, after: str) -> str:
    if _ORIGIN.fullmatch(before):
        if not re.fullmatch(r"[A-Za-z0-9-]+", text):
            raise ValueError(f"{text!r:.80} cannot be part of a host's name: it takes letters, digits and -")
    elif "?" not in before:
        segment = before.rpartition("/")[2] + text + re.split(r"[/?#]", after)[0]
        if segment in ("", ".", ".."):
            raise ValueError(f"{text!r} cannot be a segment of the URL's path, since that would be another path")
    return quote(text, safe="")
