"""Serves the workbench's files, which hold no data and so need no token, and signs browsers in."""

import functools
from importlib import resources

from aiohttp import web

from rigray.errors import NotFound
from rigray.server import passes
from rigray.server.access import Access
from rigray.server.replies import HEADERS, Refused, reply
from rigray.server.routes import Call, wrong_method

PATH = "/workbench"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types drawing"
)
_HEADERS = {**HEADERS, "Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}


@functools.cache
def _files() -> dict[str, bytes]:
    folder = resources.files("rigray.server") / "static"
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name.rpartition(".")[2] in _TYPES}


def _bearer(request: web.BaseRequest) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


class Door(Access):
    """The rules of one address, under which a browser's pass stands for the token."""

    def require_token(self, request: web.BaseRequest) -> None:
        """Refuse a request that has neither the token nor a browser's pass."""
        if not passes.is_valid(self._token, "browser", _bearer(request)):
            super().require_token(request)

    def credential(self, request: web.BaseRequest) -> str:
        """Name what a request was let in with: the token, or one sign-in of a browser."""
        given = _bearer(request)
        return f"browser-{given.split('.')[1][:6]}" if passes.is_valid(self._token, "browser", given) else "token"

    async def answer(self, call: Call) -> web.Response:
        """Answer a request for `/`, or for anything under the workbench's path."""
        request = call.request
        folder, _, name = request.path.partition(f"{PATH}/")
        if name == "sign-in":
            return await self._sign_in(call)
        if request.method not in ("GET", "HEAD"):
            raise wrong_method(request, "GET")
        if folder:
            return web.Response(status=302, headers={**_HEADERS, "Location": f"{PATH}/"})
        if (name := name or "index.html") not in _files():
            raise NotFound(f"the workbench has no such file. It is at {PATH}/")
        kind = _TYPES[name.rpartition(".")[2]]
        return web.Response(body=_files()[name], content_type=kind, charset="utf-8", headers=_HEADERS)

    async def _sign_in(self, call: Call) -> web.Response:
        request = call.request
        if request.method != "POST":
            raise wrong_method(request, "POST")
        if not passes.is_valid(self._token, "link", link := _bearer(request)):
            super().require_token(request)  # so a browser's pass cannot prolong itself
        else:
            expires, name, _ = link.split(".")
            if not await call.ask("use_link", bool, name=name, expires=float(expires)):
                raise Refused(401, "unauthorized", "this link has been used")
        return reply({"pass": passes.issue(self._token, "browser")})
