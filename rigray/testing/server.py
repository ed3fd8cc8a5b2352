"""An OpenAI-compatible server on loopback that answers from a script."""

import asyncio
import inspect
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from aiohttp import web

from rigray.runtime.loops import LoopThread
from rigray.spec.values import MAX_VALUE_BYTES, as_text, decode
from rigray.testing import wire
from rigray.testing.script import Endless, Fault, Raw, Request, Say

_EVENT_STREAM = {"Content-Type": "text/event-stream"}
_NO_MORE = Fault(400, "the scripted server has no more answers")


class ScriptedServer:
    """Serves chat and embeddings from a thread of this process, inside a `with` block.

    Each chat request takes the next of the `answers`, and `default` when they have run out. An answer is text, JSON
    data, a `Call` or a list of them, a `Say`, `Fault`, `Raw` or `Endless`, or a function from the `Request` to one.
    `embed` gives a text's vector, or a `Fault` or `Raw` for its whole request.
    """

    def __init__(
        self, *answers: Any, default: Any = _NO_MORE, embed: Callable[[str], Any] = wire.embed_by_wording
    ) -> None:
        self.default = default
        self.embed = embed
        self.requests: list[Request] = []
        """The chat requests so far."""
        self.embedding_requests: list[Request] = []
        self.url = ""
        """The `base_url`, once it has started."""
        self._answers = deque(answers)
        self._errors: list[Exception] = []

    def add(self, *answers: Any) -> None:
        """Add to the end of the script."""
        self._answers.extend(answers)

    def model(self, name: str = "scripted", **settings: Any) -> dict[str, Any]:
        """Return an entry for a topology's `models` that points here."""
        return {"model": name, "base_url": self.url, **settings}

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make this the default model."""
        return {"RIGRAY_MODEL": "scripted", "OPENAI_BASE_URL": self.url}

    def __enter__(self) -> Self:
        self._thread = LoopThread("rigray-scripted-server")
        self._thread.run(self._start())
        return self

    def __exit__(self, *exception: object) -> None:
        """Stop, and raise the first error of a scripted function, such as a failed assertion."""
        self._thread.run(self._runner.cleanup())
        self._thread.stop()
        if self._errors:
            raise self._errors[0]

    async def _start(self) -> None:
        app = web.Application(client_max_size=4 * MAX_VALUE_BYTES)
        app.router.add_post("/v1/{kind:chat/completions|embeddings}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _serve(self, http: web.Request) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = Request(http.path_qs, headers, decode(await http.read()))
        try:
            try:
                answer = self._embed(request) if http.match_info["kind"] == "embeddings" else await self._chat(request)
            except Exception as error:
                self._errors.append(error)
                answer = wire.to_raw(Fault(400, f"the script raised {error!r}"), request, 0)
            return await (_drip(http, answer, request) if isinstance(answer, Endless) else _send(http, answer))
        except ConnectionError:  # the client has hung up
            return web.Response()
        finally:
            request.ended.set()

    async def _chat(self, request: Request) -> Raw | Endless:
        self.requests.append(request)
        number = len(self.requests)
        answer = self._answers.popleft() if self._answers else self.default
        answer = answer(request) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        while isinstance(answer, Say) and answer.gate and not answer.gate.is_set():
            await asyncio.sleep(0.005)
        return answer if isinstance(answer, Endless) else wire.to_raw(answer, request, number)

    def _embed(self, request: Request) -> Raw:
        self.embedding_requests.append(request)
        texts = request.body["input"]
        vectors = [self.embed(text) for text in ([texts] if isinstance(texts, str) else texts)]
        instead = next((vector for vector in vectors if isinstance(vector, Fault | Raw)), None)
        return wire.to_raw(instead, request, 0) if instead else wire.embeddings(vectors, request)


async def _send(http: web.Request, raw: Raw) -> web.StreamResponse:
    response: web.StreamResponse
    if raw.chunks is None:
        headers = {"Content-Type": "application/json", **raw.headers}
        response = web.Response(body=as_text(raw.body).encode(), status=raw.status, headers=headers)
    else:
        response = web.StreamResponse(status=raw.status, headers={**_EVENT_STREAM, **raw.headers})
        await response.prepare(http)
        for chunk in [*raw.chunks, *["[DONE]"] * (raw.done and not raw.drop)]:
            await response.write(_event(chunk))
    if raw.drop and http.transport:
        http.transport.close()
    return response


async def _drip(http: web.Request, endless: Endless, request: Request) -> web.StreamResponse:
    streamed = request.body.get("stream")
    response = web.StreamResponse(headers=_EVENT_STREAM if streamed else {"Content-Type": "application/json"})
    await response.prepare(http)
    while True:
        await response.write(_event(wire.chunk({"content": endless.text})) if streamed else b" ")
        await asyncio.sleep(endless.every_s)


def _event(data: Any) -> bytes:
    return f"data: {as_text(data)}\n\n".encode()
