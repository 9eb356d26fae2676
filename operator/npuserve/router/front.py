"""The front: answers or directs the requests of OpenAI's API that HAProxy cannot judge alone.

HAProxy sees 32 KiB of a body, and `model` may come after megabytes of messages. So it hands such a
request over on one Unix socket, and gets it back on another with its route and its preferred pods.
The queue, the retries and the limits stay HAProxy's, and the answer passes through here as bytes.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from pathlib import Path

from npuserve.router import config
from npuserve.router.conversations import Conversations, parse_call
from npuserve.router.front_request import CHUNK_BYTES, Budget, FrontRequest
from npuserve.router.proxy import Proxy
from npuserve_runtime.contract import openai

# A body that waits in the kernel counts toward the pod's memory, but not toward the budget.
_SEND_BUFFER_BYTES = 16 << 10
_NO_ROOM = "The router holds too many large requests. Try again."
_NO_MODEL = f"The request has no `model`. GET {openai.MODELS} lists the models."


class _RefusalError(Exception):
    """Its arguments are the status and the body."""


class Front:
    def __init__(self, proxy: Proxy, folder: Path) -> None:
        self._proxy, self._folder = proxy, folder
        self._budget, self._conversations = Budget(), Conversations()
        # asyncio itself keeps only weak references to them.
        self._tasks: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        path = self._folder / config.FRONT_SOCKET
        server = await asyncio.start_unix_server(self._accept, path, backlog=config.MAX_REQUESTS)
        with contextlib.closing(server):
            yield

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            head = await reader.readuntil(b"\r\n\r\n")
            request = FrontRequest(head, reader, writer, self._budget)
            try:
                await self._handle(request)
            finally:
                request.release()

    async def _handle(self, request: FrontRequest) -> None:
        path = request.headers[f"{config.HEADER_PREFIX}path"]
        if request.method == "GET":
            name = path.removeprefix(openai.MODELS).removeprefix("/")
            page = openai.model_card(name) if name else openai.model_list(self._proxy.by_model)
            await request.answer(200, page)
            return
        is_whole = await request.read_body()
        try:
            headers = self._direct(request, path, is_whole)
        except _RefusalError as refusal:
            status, body = refusal.args
        else:
            await self._relay(request, headers)
            return
        # Out here, since the traceback holds the request's body.
        await request.answer(status, body)

    def _direct(self, request: FrontRequest, path: str, is_whole: bool) -> dict[str, str]:
        """On a model's own port, its pods judge a body that cannot be read here."""
        own_route = request.headers[f"{config.HEADER_PREFIX}route"]
        if not (is_whole or request.is_too_large):
            raise _RefusalError(503, openai.error_body(503, _NO_ROOM))
        try:
            if request.is_too_large:
                raise _RefusalError(413, openai.too_large(openai.MAX_REQUEST_BYTES))
            call = parse_call(request.body)
        except (_RefusalError, ValueError) as error:
            if own_route:
                return {"route": own_route}
            if isinstance(error, _RefusalError):
                raise
            message = f"The body must be a JSON object, not compressed: {error}"
            raise _RefusalError(400, openai.error_body(400, message)) from None
        if own_route:
            served = self._proxy.routes.get(int(own_route))
        elif not call.model:
            raise _RefusalError(400, openai.error_body(400, _NO_MODEL))
        elif not (served := self._proxy.by_model.get(call.model)):
            raise _RefusalError(404, openai.unknown_model(call.model))
        headers = {"route": str(served.number) if served else own_route}
        wants_key = served and served.route.keeps_conversations and path in openai.GENERATING
        if served and wants_key and (key := self._conversations.key(call, served.number)):
            headers |= served.preference(key)
        return headers

    async def _relay(self, request: FrontRequest, headers: dict[str, str]) -> None:
        """On a bare socket, for a transport would drop an early answer when a write fails."""
        loop = asyncio.get_running_loop()

        async def send() -> None:
            async for data in request.passed_on(**headers):
                with contextlib.suppress(OSError):
                    await loop.sock_sendall(inner, data)
            await asyncio.Future()

        async def receive() -> None:
            while data := await loop.sock_recv(inner, CHUNK_BYTES):
                request.writer.write(data)
                await request.writer.drain()

        with socket.socket(socket.AF_UNIX) as inner:
            inner.setblocking(False)
            inner.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            await loop.sock_connect(inner, str(self._folder / config.INNER_SOCKET))
            jobs = (send(), receive(), request.wait_until_left())
            tasks = [asyncio.create_task(job) for job in jobs]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
