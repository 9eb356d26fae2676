"""The gRPC service as an ASGI application, for an HTTP/2 server that sends trailers."""

import asyncio
from collections.abc import Awaitable
from typing import Protocol

from npuserve_runtime.contract import request_ids
from npuserve_runtime.protocol import grpc_codec
from npuserve_runtime.protocol.errors import DeadlineExceeded, Unsupported, quote
from npuserve_runtime.protocol.grpc_framing import (
    OK_TRAILERS,
    frame,
    parse_timeout,
    status_trailers,
    unframe,
)
from npuserve_runtime.server.core.asgi import Event, Receive, Scope, send_body
from npuserve_runtime.server.core.connections import ADMITTED
from npuserve_runtime.server.core.exchange import Exchange
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.grpc.methods import INFER, METHODS, STREAMS, inflate, submit
from npuserve_runtime.server.grpc.stream import Stream

_HEADERS = (b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"gzip,deflate")


class Http2Send(Protocol):
    """ASGI's `send`, and what gRPC needs besides."""

    def __call__(self, event: Event, /) -> Awaitable[None]: ...

    def trailers_only(self, headers: list[tuple[bytes, bytes]]) -> None:
        """The whole response in one frame. A client retries no call that has had headers."""

    def unsent_bytes(self) -> int:
        """What it has taken and the caller has no room for. It never waits for room."""


def reply_headers(exchange: Exchange) -> list[tuple[bytes, bytes]]:
    return [*_HEADERS, (request_ids.HEADER, exchange.id.encode())]


class GrpcApp:
    def __init__(self, service: InferenceService) -> None:
        self.service = service
        self._streams: set[Stream] = set()

    def stop_streams(self) -> None:
        """A stream has no end of its own, and would keep the server from stopping."""
        for stream in self._streams:
            stream.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Http2Send) -> None:
        headers, path = dict(scope["headers"]), scope["path"]
        exchange = Exchange(self.service, "GRPC", path, headers)
        if not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            exchange.status = 415
            exchange.finish()
            own_id = [(request_ids.HEADER, exchange.id.encode())]
            await send({"type": "http.response.start", "status": 415, "headers": own_id})
            await send({"type": "http.response.body", "body": b"This port speaks gRPC.\n"})
            return
        start = {"type": "http.response.start", "status": 200, "trailers": True}
        start["headers"] = reply_headers(exchange)
        is_probe = path in METHODS and METHODS[path].health
        has_started, body, trailers = False, b"", OK_TRAILERS
        try:
            try:
                if not is_probe:
                    self.service.api_key.require(headers)
                    self.service.connections.admit(exchange)
                    scope[ADMITTED] = True
                async with asyncio.timeout(parse_timeout(headers.get(b"grpc-timeout"))):
                    if path in STREAMS:
                        # Some clients wait for it before they write.
                        await send(start)
                        has_started = True
                        await self._stream(exchange, path, receive, send)
                    else:
                        body = frame(await _unary(exchange, path, receive))
                exchange.status = 200
            except Exception as error:
                cause = DeadlineExceeded() if isinstance(error, TimeoutError) else error
                trailers = status_trailers(exchange.fail(cause))
                if not has_started:
                    send.trailers_only(reply_headers(exchange) + trailers)
                    return
            if not has_started:
                await send(start)
            await send_body(send, body)
            await send({"type": "http.response.trailers", "headers": trailers})
        finally:
            self.service.connections.requests.discard(exchange)
            # A stream's requests are counted one by one, and its length is no slowness.
            if exchange.status != 200 or not (is_probe or has_started):
                exchange.finish()

    async def _stream(
        self, exchange: Exchange, path: str, receive: Receive, send: Http2Send
    ) -> None:
        stream = Stream(exchange, path, receive, send, send.unsent_bytes)
        self._streams.add(stream)
        try:
            await stream.run()
        finally:
            self._streams.discard(stream)


async def _unary(exchange: Exchange, path: str, receive: Receive) -> bytes:
    method = METHODS.get(path)
    if method is None and path != INFER:
        raise Unsupported(f"the method {quote(path)} is not supported")
    small = method is not None
    compressed, message = unframe(await exchange.read(receive, small=small, grpc=True))
    if compressed:
        message = await inflate(exchange, message, small)
    if method:
        return method.call(exchange.service, message)
    work = await submit(exchange, message)
    # A large request would otherwise wait in the queue as two copies.
    del message
    return await exchange.encode(grpc_codec, await exchange.wait_for(work, receive))
