"""The gRPC service as an ASGI application, for an HTTP/2 server that sends trailers."""

from collections.abc import Callable
from functools import partial

from tritonclient.grpc import service_pb2

from npuserve_runtime.protocol.errors import Unsupported, quote
from npuserve_runtime.protocol.grpc_framing import frame, status_trailers, unframe
from npuserve_runtime.server.core.asgi import Event, Headers, Receive, Scope, Send
from npuserve_runtime.server.core.inference import as_protocol_error
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.grpc.methods import METHODS, SERVICE, infer, inflate, parse
from npuserve_runtime.server.grpc.stream import InferenceStream

_INFER = f"/{SERVICE}/ModelInfer"
_STREAM = f"/{SERVICE}/ModelStreamInfer"
_START: Event = {
    "type": "http.response.start",
    "status": 200,
    "headers": [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"gzip,deflate")],
    "trailers": True,
}
_OK = [(b"grpc-status", b"0")]


class GrpcApp:
    def __init__(self, service: InferenceService, unsent_bytes: Callable[[Send], int]) -> None:
        """`unsent_bytes` tells what a `send` has taken and the caller has no room for yet."""
        self._service = service
        self._unsent_bytes = unsent_bytes
        self._streams: set[InferenceStream] = set()

    def stop_streams(self) -> None:
        """A stream has no end of its own, and would keep the server from stopping."""
        for stream in self._streams:
            stream.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = dict(scope["headers"]), scope["path"]
        if not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            await send({"type": "http.response.start", "status": 415, "headers": []})
            await send({"type": "http.response.body", "body": b"This port speaks gRPC.\n"})
            return
        # Sent first on a stream, because some clients wait for it before they write.
        if path == _STREAM:
            await send(_START)
        body, trailers = b"", _OK
        try:
            if path == _STREAM:
                await self._stream(headers, receive, send)
            else:
                body = frame(await self._unary(path, headers, receive))
        except Exception as error:
            trailers = status_trailers(as_protocol_error(error))
        if path != _STREAM:
            await send(_START)
        await send({"type": "http.response.body", "body": body})
        await send({"type": "http.response.trailers", "headers": trailers})

    async def _unary(self, path: str, headers: Headers, receive: Receive) -> bytes:
        service, method = self._service, METHODS.get(path)
        if not (method and method.health):
            service.authorize(headers)
        if method is None and path != _INFER:
            raise Unsupported(f"the method {quote(path)} is not supported")
        body = await service.bodies.read(receive, grpc=True)
        held = len(body)
        try:
            compressed, message = unframe(body)
            if compressed:
                message = await inflate(service, message, headers)
                held += len(message)
            if method:
                return method.call(service, message)
            request = parse(service_pb2.ModelInferRequest, message)
            # A large request would otherwise wait in the queue as several copies.
            del body, message
            return await infer(service, headers, request, receive)
        finally:
            service.bodies.release(held)

    async def _stream(self, headers: Headers, receive: Receive, send: Send) -> None:
        self._service.authorize(headers)
        unsent_bytes = partial(self._unsent_bytes, send)
        stream = InferenceStream(self._service, headers, receive, send, unsent_bytes)
        self._streams.add(stream)
        try:
            await stream.run()
        finally:
            self._streams.discard(stream)
