"""The part of a `Deployment` that publishes it over HTTP and starts its event sources, and where its token is kept."""

import contextlib
import os
import re
import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from rigray.client.connection import Connection
from rigray.errors import BadInput
from rigray.runtime import endpoints
from rigray.runtime.ingress_places import Wanted

TOKEN_VARIABLE = "RIGRAY_TOKEN"


@dataclass(frozen=True)
class Server:
    """Where a deployment is served, and the token that it demands."""

    url: str
    token: str = field(repr=False)
    token_file: Path | None
    """Where the token is kept, if it was generated."""


class Serving:
    """Starts a deployment's ingress."""

    _connection: Connection

    def serve(self, port: int | None = None, bind: str | None = None, token: str | None = None) -> Server:
        """Start the HTTP server and the event sources, and return once it listens. They end with the deployment.

        It listens on port 3030 of 127.0.0.1 unless told otherwise; port 0 takes a free one.
        The token is by default `RIGRAY_TOKEN`, or else generated and kept under `.rigray/`.
        """
        given = check_address(port, bind, token)
        token, file = (given, None) if given else _kept_token(self._connection.name)
        url = self._connection.request("serve", str, wanted=Wanted(bind, port, token))
        for stale in _url_files(url):
            stale.unlink(missing_ok=True)
        if file:
            _write_private(file.with_suffix(".url"), url)
        return Server(url, token, file)


def check_address(port: int | None, bind: str | None, token: str | None) -> str | None:
    """Refuse what cannot be served on. Return the token that was given or set, if any."""
    if port is not None and (type(port) is not int or not 0 <= port <= 65535):
        raise BadInput(f"a port is a number from 0 to 65535, not {port!r}")
    if bind is not None and not (isinstance(bind, str) and re.fullmatch(r"[\w.:%-]{1,253}", bind, re.ASCII)):
        raise BadInput(f"bind takes an address such as 127.0.0.1 or 0.0.0.0, not {bind!r}")
    return given_token(token)


def given_token(token: str | None) -> str | None:
    """Return the token that was given, or else set in the environment."""
    token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
    if not re.fullmatch(r"[!-~]{0,1000}", token):
        raise BadInput(f"a token ({TOKEN_VARIABLE}) is up to 1000 printable ASCII characters, without spaces")
    return token or None


def token_kept_for(url: str) -> str | None:
    """Return the token that was generated in this folder for the server at this very URL."""
    for file in _url_files(url):
        with contextlib.suppress(OSError):
            return file.with_suffix(".token").read_text().strip()
    return None


def kept_servers() -> dict[str, tuple[str, str]]:
    """Return the URL and token of each deployment that was served from this folder with a generated token."""
    kept = {}
    for file in Path(endpoints.HOME).glob("*.url"):
        with contextlib.suppress(OSError):
            kept[file.stem] = (file.read_text().strip(), file.with_suffix(".token").read_text().strip())
    return kept


def _url_files(url: str) -> list[Path]:
    same = (url, url.replace("//localhost:", "//127.0.0.1:"), url.replace("//127.0.0.1:", "//0.0.0.0:"))
    return [file for file in Path(endpoints.HOME).glob("*.url") if file.read_text().strip() in same]


def _kept_token(name: str) -> tuple[str, Path]:
    try:
        file = endpoints.home() / f"{name}.token"
        if not (token := file.read_text().strip() if file.exists() else ""):
            _write_private(file, token := secrets.token_urlsafe(32))
    except OSError as error:
        raise BadInput(f"cannot keep a token in {error.filename}: {error.strerror}. Set {TOKEN_VARIABLE}.") from None
    return token, file


def _write_private(path: Path, text: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(f"{text}\n")
    os.replace(file.name, path)
