"""The HTTP routes as an ASGI application, which any server can mount."""

import asyncio
import re
from functools import partial
from urllib.parse import parse_qsl, quote

import orjson

from npuserve_runtime.batching.request import RequestContext
from npuserve_runtime.engines.base import RawRoute
from npuserve_runtime.protocol import http_codec
from npuserve_runtime.protocol.compression import compress, preferred_encoding
from npuserve_runtime.protocol.errors import NotFound, ProtocolError, TooLarge, Unauthenticated
from npuserve_runtime.protocol.http_codec import JSON_LENGTH_HEADER
from npuserve_runtime.sdk.handler import Request, Response
from npuserve_runtime.server.core.asgi import Headers, Receive, Scope, Send
from npuserve_runtime.server.core.inference import Inference, ServedModel, as_protocol_error
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.http.routes import MODEL_PATH, Call, find_route

# The status, the headers and the body.
Reply = tuple[int, list[tuple[bytes, bytes]], bytes]
# A model, and its raw route unless the path is that of the inference protocol.
_Endpoint = tuple[ServedModel, RawRoute | None]

_INFER_PATH = re.compile(f"{MODEL_PATH}/infer")
_JSON = (b"content-type", b"application/json")
_BINARY = (b"content-type", b"application/octet-stream")
# Smaller replies are compressed in less time than it takes to reach a thread.
_COMPRESS_INLINE_BYTES = 16 << 10


class HttpApp:
    def __init__(self, service: InferenceService) -> None:
        self.service = service
        # Only paths that lead to a model are kept, so there are few.
        self._endpoints: dict[str, _Endpoint] = {}
        # The /infer paths among them, as they are on the wire, for the fast path.
        self.known_inference_paths: dict[bytes, ServedModel] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        headers, inference = dict(scope["headers"]), None
        try:
            try:
                endpoint = scope["method"] == "POST" and (
                    self._endpoints.get(scope["path"]) or self._resolve(scope["path"], headers)
                )
                if endpoint:
                    model, route = endpoint
                    inference = self.service.admit(model, headers)
                    body = await self._read_body(headers, receive)
                    inference.held_bytes = len(body)
                    if route:
                        reply = await _run_raw(inference, route, scope, headers, body, receive)
                    else:
                        length = headers.get(JSON_LENGTH_HEADER)
                        reply = tensor_reply(await inference.run(http_codec, receive, body, length))
                        if accepted := headers.get(b"accept-encoding"):
                            reply = await _compressed(reply, accepted)
                else:
                    reply = await self._describe(scope, headers, receive)
            except Exception as error:
                reply = error_reply((inference.fail if inference else as_protocol_error)(error))
            status, reply_headers, content = reply
            reply_headers.append((b"content-length", b"%d" % len(content)))
            await send({"type": "http.response.start", "status": status, "headers": reply_headers})
            await send({"type": "http.response.body", "body": content})
        finally:
            # After the reply, so that the caller does not wait for it.
            if inference:
                inference.finish()

    def _resolve(self, path: str, headers: Headers) -> _Endpoint | None:
        # Before anything is said of which models there are.
        self.service.authorize(headers)
        endpoint: _Endpoint
        if match := _INFER_PATH.fullmatch(path):
            endpoint = self.service.find(**match.groupdict(default="")), None
            # Such a path means the same before and after it is unquoted.
            if quote(path) == path:
                self.known_inference_paths[path.encode()] = endpoint[0]
        elif path == "/":
            model = self.service.only_model()
            endpoint = model, model.engine.routes.get(path, partial(_no_handler, model.info.name))
        elif owners := [model for model in self.service.models if path in model.engine.routes]:
            endpoint = owners[-1], owners[-1].engine.routes[path]
        else:
            return None
        self._endpoints[path] = endpoint
        return endpoint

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

    async def _describe(self, scope: Scope, headers: Headers, receive: Receive) -> Reply:
        route, model = find_route(scope["method"], scope["path"])
        if route.health:
            return 200 if route.answer(Call(self.service, b"", **model)) else 400, [], b""
        self.service.authorize(headers)
        body = await self._read_body(headers, receive)
        self.service.bodies.release(len(body))
        return 200, [_JSON], orjson.dumps(route.answer(Call(self.service, body, **model)))


def tensor_reply(encoded: tuple[bytes, int | None]) -> Reply:
    body, json_length = encoded
    if json_length is None:
        return 200, [_JSON], body
    return 200, [_BINARY, (JSON_LENGTH_HEADER, b"%d" % json_length)], body


def error_reply(error: ProtocolError) -> Reply:
    headers = [_JSON]
    if isinstance(error, Unauthenticated):
        headers.append((b"www-authenticate", b"Bearer"))
    elif isinstance(error, TooLarge):
        # Otherwise the server would go on to read all of the body.
        headers.append((b"connection", b"close"))
    message = str(error).encode(errors="replace").decode()
    return error.http_status, headers, orjson.dumps({"error": message})


async def _compressed(reply: Reply, accept_encoding: bytes) -> Reply:
    status, headers, body = reply
    if encoding := preferred_encoding(accept_encoding):
        headers.append((b"content-encoding", encoding))
        if len(body) <= _COMPRESS_INLINE_BYTES:
            body = compress(body, encoding)
        else:
            body = await asyncio.to_thread(compress, body, encoding)
    return status, headers, body


async def _run_raw(
    inference: Inference,
    route: RawRoute,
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
    status, response = await inference.run_raw(route, receive, request)
    return status, [(b"content-type", response.content_type.encode())], response.body


async def _no_handler(name: str, request: Request, context: RequestContext) -> tuple[int, Response]:
    raise NotFound(
        f"model '{name}' has no handler with preprocess; send tensors to /v2/models/{name}/infer"
    )
