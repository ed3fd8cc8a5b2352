"""Credentials: telling them from plain settings, filling them in on a worker, and scrubbing them by value."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from rigray.errors import DeployFailed, Failure
from rigray.spec.values import Value, decode, encode

MASK = "[redacted]"

_CREDENTIAL_NAME = re.compile(
    r"(^|[_-])((api|access|secret|private)[_-]?key|token|secret|password|passwd|authorization|cookie)$|^tokens$", re.I
)
_TOKENIZER_NAME = re.compile(r"(^|[_-])(eos|bos|pad|unk|sep|cls|mask|stop|start|end|special|max|min)[_-]?token$", re.I)
_MARKER = re.compile(r"<[^\d]*>|\[[^\d]*\]")
_KEY_LIKE = re.compile(r"(?=.*\d)\S{16,}")
_SCHEME = re.compile(r"^(?:Bearer|Basic) ")
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
_REFERENCE = re.compile(r"(?<!\$)\$\{secret:(\w+)\}")
_REFERENCE_OR_ESCAPE = re.compile(r"\$\{secret:(\w+)\}|\$\$\{(?=\w)")


def is_credential(name: str, value: str) -> bool:
    """Judge by the name of a variable, key or header, or by a password in a URL."""
    if _TOKENIZER_NAME.search(name) or _MARKER.fullmatch(value):
        return False
    if name.upper().endswith(("_KEY", "_PASS", "_AUTH")) and _KEY_LIKE.fullmatch(value):
        return True
    return bool(_CREDENTIAL_NAME.search(name) or _URL_WITH_PASSWORD.search(value))


def is_pasted_credential(name: str, value: str) -> bool:
    """Judge text that may as well be anyone's data, and so has to look like a credential besides being named one."""
    if not _KEY_LIKE.fullmatch(_SCHEME.sub("", value)):
        return False
    if password := _URL_WITH_PASSWORD.search(value):
        return is_distinctive(password[1]) and "{" not in password[1]
    return is_credential(name, value) and (value.startswith("sk-") or bool(_CREDENTIAL_NAME.search(name)))


def is_distinctive(secret: str) -> bool:
    """A short credential or a plain word, such as "none" or "postgres", cannot be masked without harming other text."""
    return len(secret) >= (13 if secret.isalpha() else 8)


def in_environment() -> dict[str, str]:
    """Return this process's variables that hold credentials."""
    return {name: value for name, value in os.environ.items() if is_credential(name, value) and is_distinctive(value)}


def reference(name: str) -> str:
    """Return what a revision stores in place of a credential."""
    return f"${{secret:{name}}}"


def references(data: Any) -> set[str]:
    return set(_REFERENCE.findall(encode(data).decode()))


def reveal(data: Any, secrets: Mapping[str, str]) -> Any:
    """Fill in the credentials that `data` refers to, from `secrets` or else this process's environment."""

    def lookup(match: re.Match[str]) -> str:
        if match[1] is None:
            return "${"
        value = secrets.get(match[1], os.environ.get(match[1]))
        if value is None:
            raise DeployFailed(f"the credential {match[1]} is not set. Set it and deploy again.")
        return value

    if isinstance(data, dict):
        return {key: reveal(part, secrets) for key, part in data.items()}
    if isinstance(data, list):
        return [reveal(part, secrets) for part in data]
    return _REFERENCE_OR_ESCAPE.sub(lookup, data) if isinstance(data, str) else data


class Scrubber:
    """Masks known secret values in text and in encoded values."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        parts = set(secrets)
        for secret in list(parts):
            parts.update(_URL_WITH_PASSWORD.findall(secret))
            parts.add(_SCHEME.sub("", secret))
        self._texts = sorted(filter(is_distinctive, parts), key=len, reverse=True)
        self._encoded = [encode(text)[1:-1] for text in self._texts]

    def __bool__(self) -> bool:
        return bool(self._texts)

    def failure(self, failure: Failure) -> Failure:
        return replace(
            failure, message=self.text(failure.message), traceback=failure.traceback and self.text(failure.traceback)
        )

    def text(self, text: str) -> str:
        for secret in self._texts:
            text = text.replace(secret, MASK)
        return text

    def value(self, value: Value) -> Value:
        for secret in self._encoded:
            if secret in value:
                # Through the decoder, so that a match inside a number or an escape cannot break the JSON.
                return encode(self._data(decode(value)))
        return value

    def _data(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {self.text(key): self._data(part) for key, part in data.items()}
        if isinstance(data, list):
            return [self._data(part) for part in data]
        return self.text(data) if isinstance(data, str) else data
