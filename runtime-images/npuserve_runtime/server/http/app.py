"""The HTTP routes as an ASGI application, which any server can mount."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import parse_qsl, quote

import orjson

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.protocol import http_codec
from npuserve_runtime.protocol.compression import compress, preferred_encoding
from npuserve_runtime.protocol.errors import CallerGone, TooLarge, Unauthenticated
from npuserve_runtime.protocol.http_codec import JSON_LENGTH_HEADER
from npuserve_runtime.protocol.schema import InferRequest
from npuserve_runtime.sdk.handler import Request, Response
from npuserve_runtime.server.core.asgi import Headers, Receive, Scope, Send
from npuserve_runtime.server.core.errors import as_protocol_error
from npuserve_runtime.server.core.model import ServedModel
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.http.routes import MODEL_PATH, Call, find_route

# The status, the headers and the body.
Reply = tuple[int, list[tuple[bytes, bytes]], bytes]

JSON = (b"content-type", b"application/json")
_BINARY = (b"content-type", b"application/octet-stream")


def inference_reply(model: ServedModel, request: InferRequest, outputs: Arrays) -> Reply:
    body, json_length = http_codec.encode_response(model.schema, request, outputs)
    if json_length is None:
        return 200, [JSON], body
    return 200, [_BINARY, (http_codec.JSON_LENGTH_HEADER, b"%d" % json_length)], body


def error_reply(cause: Exception) -> Reply:
    error, headers = as_protocol_error(cause), [JSON]
    if isinstance(error, Unauthenticated):
        headers.append((b"www-authenticate", b"Bearer"))
    elif isinstance(error, TooLarge):
        # Otherwise the server would go on to read all of the body.
        headers.append((b"connection", b"close"))
    message = str(error).encode(errors="replace").decode()
    return error.http_status, headers, orjson.dumps({"error": message})


Endpoint = Callable[[ServedModel, Scope, Headers, bytes, Receive], Awaitable[Reply]]

_INFER_PATH = re.compile(f"{MODEL_PATH}/infer")
# Smaller replies are compressed in less time than it takes to reach a thread.
_COMPRESS_INLINE_BYTES = 16 << 10


class HttpApp:
    def __init__(self, service: InferenceService) -> None:
        self.service = service
        # Only paths that lead to a model are kept, so there are few.
        self._targets: dict[str, tuple[ServedModel, Endpoint]] = {}
        # The /infer paths among them, as they are on the wire, for the shortcut.
        self.known_inference_paths: dict[bytes, ServedModel] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        service, headers = self.service, dict(scope["headers"])
        model, body, began, status = None, b"", 0.0, CallerGone.http_status
        try:
            try:
                target = None
                if scope["method"] == "POST":
                    service.authorize(headers)
                    path = scope["path"]
                    target = self._targets.get(path) or self._resolve(path)
                if target is None:
                    reply = await self._describe(scope, headers, receive)
                else:
                    model, endpoint = target
                    began = model.requests.begin()
                    body = await self._read_body(headers, receive)
                    reply = await endpoint(model, scope, headers, body, receive)
            except Exception as error:
                reply = error_reply(error)
            status, reply_headers, content = reply
            reply_headers.append((b"content-length", b"%d" % len(content)))
            await send({"type": "http.response.start", "status": status, "headers": reply_headers})
            await send({"type": "http.response.body", "body": content})
        finally:
            # After the reply, so that the caller does not wait for it.
            if model:
                service.bodies.release(len(body))
                model.requests.end(began, status)

    def _resolve(self, path: str) -> tuple[ServedModel, Endpoint] | None:
        target: tuple[ServedModel, Endpoint]
        if match := _INFER_PATH.fullmatch(path):
            target = self.service.find(**match.groupdict(default="")), self._infer
            # Such a path means the same before and after it is unquoted.
            if quote(path) == path:
                self.known_inference_paths[path.encode()] = target[0]
        elif owners := [model for model in self.service.models if path in model.loaded.routes]:
            model = owners[-1]
            target = model, partial(self._raw, partial(_own_route, model, path))
        elif path == "/":
            model = self.service.only_model()
            target = model, partial(self._raw, partial(_process, model))
        else:
            return None
        self._targets[path] = target
        return target

    async def _read_body(self, headers: Headers, receive: Receive) -> bytes:
        bodies = self.service.bodies
        if length := headers.get(b"content-length"):
            bodies.check_size(int(length))
        body = await bodies.read(receive)
        encoding = headers.get(b"content-encoding")
        if not encoding or encoding.lower() == b"identity":
            return body
        try:
            return await bodies.inflate(body, encoding)
        finally:
            bodies.release(len(body))

    async def _infer(
        self, model: ServedModel, scope: Scope, headers: Headers, body: bytes, receive: Receive
    ) -> Reply:
        request = http_codec.decode_request(model.schema, body, headers.get(JSON_LENGTH_HEADER))
        work = model.batcher.submit(request.inputs, request.timeout).outputs
        self.service.departures.watch(work, receive)
        try:
            outputs = await work
        finally:
            self.service.departures.forget(work)
        _, reply_headers, reply = inference_reply(model, request, outputs)
        accepted = headers.get(b"accept-encoding")
        if accepted and (encoding := preferred_encoding(accepted)):
            reply_headers.append((b"content-encoding", encoding))
            if len(reply) <= _COMPRESS_INLINE_BYTES:
                reply = compress(reply, encoding)
            else:
                reply = await asyncio.to_thread(compress, reply, encoding)
        return 200, reply_headers, reply

    async def _raw(
        self,
        route: Callable[[Request], Awaitable[tuple[int, Response]]],
        model: ServedModel,
        scope: Scope,
        headers: Headers,
        body: bytes,
        receive: Receive,
    ) -> Reply:
        request = Request(
            body,
            {name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()},
            dict(parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)),
        )
        work = asyncio.ensure_future(route(request))
        self.service.departures.watch(work, receive)
        try:
            status, response = await work
        finally:
            self.service.departures.forget(work)
        return status, [(b"content-type", response.content_type.encode())], response.body

    async def _describe(self, scope: Scope, headers: Headers, receive: Receive) -> Reply:
        route, model = find_route(scope["method"], scope["path"])
        if route.health:
            return 200 if route.answer(Call(self.service, b"", **model)) else 400, [], b""
        self.service.authorize(headers)
        body = await self._read_body(headers, receive)
        self.service.bodies.release(len(body))
        return 200, [JSON], orjson.dumps(route.answer(Call(self.service, body, **model)))


async def _own_route(model: ServedModel, path: str, request: Request) -> tuple[int, Response]:
    return await model.loaded.routes[path](request, model.infer)


async def _process(model: ServedModel, request: Request) -> tuple[int, Response]:
    return 200, await model.process(request)
