"""What `rigray doctor` finds out about the models, tools, memories and brokers that a topology names.

A model's server is asked for its list of models. Anything else is only connected to, so that nothing has an effect.
"""

import asyncio
import importlib.util
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

import aiohttp

from rigray.spec.extras import install_command
from rigray.spec.secrets import reveal
from rigray.topology.resolve import Resolved

_PATIENCE_S = 5.0
_PORTS = {"http": 80, "https": 443, "redis": 6379, "rediss": 6379, "amqp": 5672, "amqps": 5671, "kafka": 9092}
_PORTS |= {"postgresql": 5432, "postgres": 5432}
_EXTRAS = {"redis": ("redis", "redis"), "amqp": ("aio_pika", "rabbitmq"), "kafka": ("aiokafka", "kafka")}
_EXTRAS |= {"postgres": ("psycopg", "postgres"), "mcp": ("mcp", "mcp")}
"""By the beginning of a scheme or a type, the module that it needs and the extra that brings it."""


@dataclass(frozen=True)
class Finding:
    """One check. Where it has `failed`, or could only make a `note`, the message says what to do."""

    subject: str
    result: Literal["ok", "note", "failed"]
    message: str


async def look_at_endpoints(resolved: Resolved, secrets: Mapping[str, str]) -> list[Finding]:
    """Check all that a topology reaches out to, side by side."""
    entries: list[tuple[str, dict[str, Any]]] = []
    for subject, settings in _entries(resolved):
        if (entry := (subject, reveal(settings, secrets))) not in entries:
            entries.append(entry)
    found = await asyncio.gather(*(_look_at(subject, settings) for subject, settings in entries))
    return [finding for finding in found if finding]


def _entries(resolved: Resolved) -> Iterator[tuple[str, dict[str, Any]]]:
    for section, noun in (("tools", "tool"), ("memory", "memory")):
        for name, spec in resolved.sections[section].items():
            yield f'{noun} "{name}"', spec.model_dump(mode="json")
    settings = resolved.settings.model_dump(mode="json", include={"events", "exports"})
    for kind in ("sources", "sinks"):
        for entry in (settings["events"] or {}).get(kind, ()):
            yield f'{kind[:-1]} "{entry.get("name") or entry.get("topic") or entry["type"]}"', entry
    yield "exports", (settings["exports"] or {}).get("via") or {}
    for node in resolved.nodes.values():
        for version in node.versions(with_scorer=True):
            yield from ((f'model "{name}"', model) for name, model in version.uses.get("models", {}).items())
            keys = version.spec.model_dump(mode="json", include={"url", "via"})
            yield f'node "{node.spec.id}"', keys.get("via") or keys
            if version.child:
                yield from _entries(version.child)


async def _look_at(subject: str, settings: dict[str, Any]) -> Finding | None:
    url = settings.get("url") or ""
    for start, (module, extra) in _EXTRAS.items():
        if (url.startswith(start) or settings.get("type") == start) and not importlib.util.find_spec(module):
            return Finding(subject, "failed", f"it needs a package. Run: {install_command(extra)}")
    if "base_url" in settings:
        return await _ask_model(subject, settings)
    if command := settings.get("command"):
        path = settings.get("env", {}).get("PATH")
        if shutil.which(os.path.join(settings.get("cwd") or "", command) if os.sep in command else command, path=path):
            return Finding(subject, "ok", f"the program {command} is there")
        return Finding(subject, "failed", f"there is no program {command}. Install it, or give its full path.")
    return await _connect(subject, url) if url else None


async def _connect(subject: str, url: str) -> Finding:
    scheme, _, rest = url.partition("://")
    places = rest.split("/")[0].split("?")[0].rpartition("@")[2]
    if scheme not in _PORTS or not places or "{" in places:
        return Finding(subject, "note", "not contacted: its host is not known until it runs")
    for place in places.split(","):
        try:
            parts = urlsplit(f"//{place}")
            connecting = asyncio.open_connection(parts.hostname, parts.port or _PORTS[scheme])
            (await asyncio.wait_for(connecting, _PATIENCE_S))[1].close()
        except ValueError:  # what was taken for the host may be part of a password, so it is not shown
            return Finding(subject, "failed", "its url has no valid host and port. Percent-encode a password in it.")
        except OSError as error:
            return _out_of_reach(subject, place, error)
    return Finding(subject, "ok", f"{places} takes connections")


def _out_of_reach(subject: str, place: str, error: Exception) -> Finding:
    cause = getattr(error, "os_error", error)
    reason = getattr(cause, "strerror", None) or type(cause).__name__
    return Finding(subject, "failed", f"no answer from {place} ({reason}). Start its server, or correct the address.")


async def _ask_model(subject: str, model: dict[str, Any]) -> Finding:
    if not model["base_url"]:
        return Finding(subject, "note", "not contacted, since it names no endpoint. To check it, set OPENAI_BASE_URL.")
    if "${" in str([model[key] for key in ("base_url", "api_key", "headers", "proxy")]):
        return Finding(subject, "note", "not contacted until its variables are set")
    url, key = urlsplit(model["base_url"]), (model["api_key"] or "").strip()
    place = url.netloc.rpartition("@")[2]
    headers = {"authorization": f"Bearer {key}"} if key else {}
    headers |= {name.lower(): value.strip() for name, value in model["headers"].items()}
    listing = url._replace(path=f"{url.path.rstrip('/')}/models").geturl()
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(2 * _PATIENCE_S)) as session,
            session.get(listing, headers=headers, proxy=model["proxy"], allow_redirects=False) as reply,
        ):
            if reply.status in (401, 403):
                remedy = "Check its api_key, or OPENAI_API_KEY." if key else "Give it an api_key."
                return Finding(subject, "failed", f"{place} refuses the key ({reply.status}). {remedy}")
            if reply.status >= 500:
                return Finding(subject, "failed", f"{place} answers {reply.status}. See whether it is still starting.")
            names = await _listed(reply)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return _out_of_reach(subject, place, error)
    if model["model"] in names:
        return Finding(subject, "ok", f'{place} serves "{model["model"]}"')
    if names:
        others = ", ".join(map(ascii, names[:10]))
        return Finding(subject, "note", f'{place} does not list "{model["model"]}". Check the name; it has {others}.')
    return Finding(subject, "note", f"{place} answers, but lists no models. Most addresses end in /v1; check that.")


async def _listed(reply: aiohttp.ClientResponse) -> list[str]:
    try:
        return [str(entry["id"]) for entry in (await reply.json(content_type=None))["data"]]
    except ValueError, KeyError, TypeError:
        return []
