"""The server: listens, hands each request to its route, and follows the deployment's revisions."""

import asyncio
import contextlib
import difflib
import importlib
import logging
import math
from typing import Any

from aiohttp import web

from rigray.client.connection import Connection, Dial
from rigray.errors import NotFound, Overloaded, RigrayError, Unavailable
from rigray.events.intake import insist
from rigray.events.runner import Runner
from rigray.events.webhooks import WebhookSource
from rigray.runtime.ingress_places import Address, Served, listening_socket
from rigray.runtime.loops import LoopThread
from rigray.server import routes, workbench_door
from rigray.server.access import refuse_other_origins
from rigray.server.bodies import read_body
from rigray.server.published import Published
from rigray.server.replies import INTERNAL_ERROR, Refusal, refuse, reply

ROUTE_MODULES = ("probes", "runs", "operations", "edits", "relay", "observing", "openapi", "workbench")
"""The modules of this package that declare routes."""
MAX_REQUESTS = 10_000
"""How many may be under way at once."""
_LAST_ANSWERS_S = 2.0

log = logging.getLogger("rigray.server")
_protocol_log = logging.getLogger("rigray.server.protocol")
_protocol_log.disabled = True  # it would quote a malformed request, credentials and all; the sender gets a 400

for _name in ROUTE_MODULES:
    importlib.import_module(f"rigray.server.{_name}")


class Server:
    """All its methods are for the event loop of `thread`."""

    served: Served
    published: Published

    def __init__(self, name: str, address: Address, thread: LoopThread, dial: Dial) -> None:
        self.address = address
        self.access = workbench_door.Door(address)
        self.dial = dial
        self.connection = Connection(name, thread, dial, patience_s=math.inf)
        self.events = Runner(self.connection)
        self.is_stopping = False
        self._requests = 0
        self._following = asyncio.Lock()

    async def start(self) -> None:
        """Connect and listen. Raises a `RigrayError`, having left nothing open."""
        with contextlib.ExitStack() as undo:
            socket = undo.enter_context(listening_socket(self.address))
            undo.callback(self.connection.end, Unavailable("the ingress could not start"))
            await self.connection.open_patiently()
            await self._follow(await insist(self.connection, "served", Served, unlike=""))
            self._http = web.Server(
                self._handle,
                handler_cancellation=True,
                auto_decompress=False,
                access_log=None,
                logger=_protocol_log,
            )
            self._listener = await asyncio.get_running_loop().create_server(self._http, sock=socket, backlog=4096)
            undo.pop_all()

    async def _follow(self, served: Served) -> None:
        self.served, self.published = served, Published(served.number, served.revision)
        async with self._following:
            if not self.is_stopping:
                await self.events.follow(served.revision, served.secrets)

    async def run(self) -> None:
        """Serve until the deployment is gone."""
        try:
            while not self.connection.gone:
                try:
                    await self._follow(await insist(self.connection, "served", Served, unlike=self.served.mark))
                except RigrayError as error:
                    if not self.connection.gone:
                        log.error("the events of revision %d cannot be served: %s", self.served.number, error)
        finally:
            await self.stop_intake()
            self._http.pre_shutdown()
            await self._http.shutdown(_LAST_ANSWERS_S)

    async def stop_intake(self) -> None:
        """Free the port and take no more work, but go on answering those who wait."""
        self.is_stopping = True
        self._listener.close()
        async with self._following:
            await self.events.stop()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._requests += 1
        try:
            answer = await self._dispatch(request)
            return answer if isinstance(answer, web.StreamResponse) else reply(answer)
        except RigrayError as error:
            return refuse(error)
        except ConnectionError:
            raise  # the caller has hung up
        except Exception:
            log.exception("%s %r failed", request.method, request.path)
            return reply(Refusal(INTERNAL_ERROR), 500)
        finally:
            self._requests -= 1

    async def _dispatch(self, request: web.BaseRequest) -> Any:
        refuse_other_origins(request)
        if self.is_stopping:
            raise Unavailable(f'"{self.connection.name}" is shutting down')
        path, call = request.path.rstrip("/"), routes.Call(self, request)
        if path == self.published.path:
            self.access.require_local_or_token(request)
            self.require_room()
            return await self.published.answer(call)
        if not path or f"{path}/".startswith(f"{workbench_door.PATH}/"):
            return await self.access.answer(call)
        if self._following.locked() and not path.startswith("/v1/"):  # a webhook may be on its way in or out
            async with self._following:
                pass
        if webhook := self.events.webhook(path):
            return await self._take_event(webhook, request)
        methods, in_path = routes.find(request.rel_url.raw_path.rstrip("/"))
        if path.startswith("/v1/") and not any(route.is_open for route in methods.values()):
            self.access.require_token(request)
        else:
            self.access.require_local_or_token(request)
        if not methods:
            raise self._not_found(path[:200])
        if (route := methods.get("GET" if request.method == "HEAD" else request.method)) is None:
            raise routes.wrong_method(request, *methods)
        if not route.is_open:
            self.access.require_token(request)
        return await route.answer(call, in_path)

    def require_room(self) -> None:
        """Refuse new work while too many callers wait. Reading and control are always let in."""
        if self._requests > MAX_REQUESTS:
            raise Overloaded(f"{MAX_REQUESTS:,} requests are under way. Try again later.")

    async def _take_event(self, webhook: WebhookSource, request: web.BaseRequest) -> web.Response:
        if not webhook.authenticates:
            self.access.require_local_or_token(request)
        if request.method != "POST":
            raise routes.wrong_method(request, "POST")
        self.require_room()
        status, data = await webhook.handle(request.headers, await read_body(request, webhook.spec.max_body))
        return reply(data, status)

    def _not_found(self, path: str) -> NotFound:
        known = [self.published.path, *self.events.webhook_paths, *(route.path for route in routes.ROUTES.values())]
        nearest = difflib.get_close_matches(path, filter(None, known), n=1)
        hint = f'Did you mean "{nearest[0]}"?' if nearest else "/openapi.json lists them."
        return NotFound(f'there is no path "{path}". {hint}')
