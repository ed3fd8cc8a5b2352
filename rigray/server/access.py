"""Decides who may make a request: by its token, and by where a browser says that it comes from."""

import functools
import hashlib
import hmac
import re

from aiohttp import HttpVersion10, web

from rigray.runtime.ingress_places import Address, is_loopback
from rigray.server.replies import Refused

_CALL_FOR_THE_TOKEN = (
    "Authorization", "Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP",
)  # fmt: skip
"""A token that is sent has to be right, and a proxy's callers are not this machine's programs."""
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")


@functools.lru_cache(maxsize=64)
def _names_this_machine(host: str) -> bool:
    match = _HOST.fullmatch(host)
    return match is not None and is_loopback(match[1] or match[2])


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="backslashreplace"), expected.encode())


def refuse_other_origins(request: web.BaseRequest) -> None:
    """Refuse whatever a page on another origin has a browser send, except following a link."""
    headers = request.headers
    origin = headers.get("Origin")
    is_foreign = origin is not None and origin.partition("://")[2].lower() != headers.get("Host", "").lower()
    if not is_foreign and headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        is_foreign = request.method != "GET" or headers.get("Sec-Fetch-Dest") != "document"
    if is_foreign:
        raise Refused(403, "forbidden_origin", "a page on another origin may not use this server")


class Access:
    """The rules of one address."""

    def __init__(self, address: Address) -> None:
        self._token = address.token
        self.is_local = is_loopback(address.bind)
        """Whether only this machine can connect."""

    def require_token(self, request: web.BaseRequest) -> None:
        """Refuse a request without the server's token."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Refused(401, "unauthorized", 'this needs the server\'s token, as "Authorization: Bearer TOKEN"')
        if not _same(token.strip(), self._token):
            raise Refused(401, "unauthorized", "the token is not this server's")

    def require_local_or_token(self, request: web.BaseRequest) -> None:
        """Let this machine's programs in without a token.

        A page can have its own name resolve to this machine, and so become the same origin; its `Host` gives it away.
        """
        is_old = request.version == HttpVersion10  # all that gives away a bare `proxy_pass` of many an nginx
        if not self.is_local or is_old or any(map(request.headers.__contains__, _CALL_FOR_THE_TOKEN)):
            self.require_token(request)
        elif not _names_this_machine(host := request.headers.get("Host", "localhost")):
            message = f'the host "{host[:80]}" is not a name of this machine. Use localhost, or send the token.'
            raise Refused(403, "forbidden_host", message)

    def signature(self, run_id: str) -> str:
        """Return what lets the caller who started a run read its result, and no other."""
        return hashlib.blake2b(f"{self._token} {run_id}".encode(errors="replace"), digest_size=16).hexdigest()

    def require_signature_or_token(self, request: web.BaseRequest, run_id: str, signature: str) -> None:
        """Refuse a request for a run's result from someone who was not given its address."""
        if not _same(signature, self.signature(run_id)):
            self.require_token(request)
