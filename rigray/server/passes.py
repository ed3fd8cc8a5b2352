"""Signed passes that expire, so that the token itself is never in a link, a log or a browser's storage.

A `link` pass is printed by `rigray serve`, and is exchanged once for a `browser` pass, which stands for the token.
"""

import hmac
import re
import secrets
import time

LIFE_S = {"link": 15 * 60, "browser": 12 * 3600}
_PASS = re.compile(r"(([0-9]{1,12})\.[0-9a-f]{12})\.([0-9a-f]{32})")


def _signature(token: str, kind: str, body: str) -> str:
    return hmac.new(token.encode(), f"{kind} {body}".encode(), "sha256").hexdigest()[:32]


def issue(token: str, kind: str) -> str:
    """Make a pass of the server that has this token."""
    body = f"{int(time.time()) + LIFE_S[kind]}.{secrets.token_hex(6)}"
    return f"{body}.{_signature(token, kind, body)}"


def is_valid(token: str, kind: str, given: str) -> bool:
    """Say whether a pass is this server's, of this kind, and has not expired."""
    match = _PASS.fullmatch(given)
    if match is None or not hmac.compare_digest(match[3], _signature(token, kind, match[1])):
        return False
    return time.time() < int(match[2])


def workbench_link(url: str, token: str) -> str:
    """Return a link that signs one browser in. The pass is in its fragment, which browsers send to no server."""
    reachable = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    return f"{reachable}/workbench/#pass={issue(token, 'link')}"
