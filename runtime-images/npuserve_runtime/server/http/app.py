"""The HTTP routes as an ASGI application, which any server can mount."""

import re
from urllib.parse import parse_qsl, quote

from npuserve_runtime.contract import request_ids
from npuserve_runtime.contract.cors import Cors
from npuserve_runtime.engines.base import Endpoint
from npuserve_runtime.protocol import http_codec, v1_codec
from npuserve_runtime.protocol.errors import NotFound
from npuserve_runtime.protocol.http_codec import JSON_LENGTH_HEADER
from npuserve_runtime.sdk.handler import Request
from npuserve_runtime.server.core.asgi import Receive, Scope, Send, send_body
from npuserve_runtime.server.core.connections import ADMITTED
from npuserve_runtime.server.core.exchange import LARGEST_INLINE_BYTES, Codec, Exchange
from npuserve_runtime.server.core.service import InferenceService, ServedModel
from npuserve_runtime.server.http.replies import (
    Encoded,
    Reply,
    error_reply,
    json_reply,
    route_reply,
    tensor_reply,
)
from npuserve_runtime.server.http.routes import (
    INFER_PATH,
    PREDICT_PATH,
    Call,
    find_own_route,
    find_route,
    no_route,
)

_NO_CONTENT = (204, 304)


class HttpApp:
    def __init__(self, service: InferenceService) -> None:
        self.service = service
        self._cors = Cors(service.settings.cors_origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        method, headers = scope["method"], dict(scope["headers"])
        exchange = Exchange(self.service, method, scope["path"], headers)
        # A probe says all in its answer, and has nothing to count or log.
        probe_reply = None
        try:
            try:
                probe_reply = self._probe(method, scope["path"], exchange)
                reply = probe_reply or await self._answer(exchange, scope, receive)
                exchange.status = reply[0]
            except Exception as error:
                reply = error_reply(exchange.fail(error), self._is_openai(scope["path"]))
            status, reply_headers, content = reply
            reply_headers += self._cors.reply_headers(method, headers, reply_headers)
            reply_headers.append((request_ids.HEADER, exchange.id.encode()))
            if status not in _NO_CONTENT:
                reply_headers.append((b"content-length", b"%d" % len(content)))
            await send({"type": "http.response.start", "status": status, "headers": reply_headers})
            await send_body(send, content)
        finally:
            if not probe_reply:
                exchange.finish()

    def _probe(self, method: str, path: str, exchange: Exchange) -> Reply | None:
        """The answer to a request that needs no API key."""
        if self._cors.is_preflight(method, exchange.headers):
            return 204, [], b""
        found = method in ("GET", "HEAD") and find_route(method, path)
        if not found or not found[0].failure_status:
            return None
        # A load balancer has no key, and so could never get a handler's own answer.
        service = self.service
        if find_own_route(service, method, path) and service.api_key.admits(exchange.headers):
            return None
        route, names = found
        document = route.answer(Call(service, b"", **names))
        is_well = document.get("ready", document.get("live"))
        return json_reply(200 if is_well else route.failure_status, document)

    async def _answer(self, exchange: Exchange, scope: Scope, receive: Receive) -> Reply:
        service, method, path = self.service, scope["method"], scope["path"]
        # Before anything is said of which models and routes there are.
        service.api_key.require(exchange.headers)
        service.connections.admit(exchange)
        scope[ADMITTED] = True
        if method == "POST" and (match := INFER_PATH.fullmatch(path)):
            model = self._find_model(match)
            # Such a path means the same before and after it is unquoted.
            if quote(path) == path:
                service.known_inference_paths[path.encode()] = path, model
            return await _infer(exchange, model, http_codec, receive)
        if (method, path) == ("POST", "/"):
            service.only_model()  # Raises where the path could mean several.
        if own := find_own_route(service, method, path):
            return await _call(exchange, *own, scope, receive)
        if method == "POST" and (match := PREDICT_PATH.fullmatch(path)):
            return await _infer(exchange, self._find_model(match), v1_codec, receive)
        if (method, path) == ("POST", "/"):
            exchange.admit(model := service.only_model())
            raise NotFound(
                f"model '{model.info.name}' has no handler with preprocess; "
                f"send tensors to /v2/models/{model.info.name}/infer"
            )
        if not (found := find_route(method, path)):
            raise no_route(service, method, path)
        route, names = found
        body = await _read_body(exchange, receive, small=True)
        return json_reply(200, route.answer(Call(service, body, **names)))

    def _is_openai(self, path: str) -> bool:
        is_v1 = self.service.speaks_openai and path.startswith("/v1/")
        return is_v1 and not PREDICT_PATH.fullmatch(path)

    def _find_model(self, match: re.Match[str]) -> ServedModel:
        return self.service.find(**match.groupdict(default=""))


async def _read_body(exchange: Exchange, receive: Receive, small: bool = False) -> bytes:
    if length := exchange.headers.get(b"content-length"):
        exchange.service.bodies.check_size(int(length), small)
    body = await exchange.read(receive, small=small)
    encoding = exchange.headers.get(b"content-encoding")
    if not encoding or encoding.lower() == b"identity":
        return body
    return await exchange.inflate(body, encoding, small=small)


async def _infer(
    exchange: Exchange, model: ServedModel, codec: Codec[Encoded], receive: Receive
) -> Reply:
    exchange.admit(model)
    body, length = await _read_body(exchange, receive), exchange.headers.get(JSON_LENGTH_HEADER)
    if len(body) > LARGEST_INLINE_BYTES:
        await exchange.in_thread(exchange.decode, model, codec, body, length)
    else:
        exchange.decode(model, codec, body, length)
    del body
    outputs = await exchange.wait_for(exchange.submit(), receive)
    return await tensor_reply(exchange, codec, outputs)


async def _call(
    exchange: Exchange,
    model: ServedModel,
    endpoint: Endpoint,
    path_params: dict[str, str],
    scope: Scope,
    receive: Receive,
) -> Reply:
    exchange.admit(model)
    request = Request(
        await _read_body(exchange, receive),
        {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]},
        dict(parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)),
        method=scope["method"],
        path=scope["path"],
        path_params=path_params,
        id=exchange.id,
    )
    return route_reply(exchange, await exchange.call(endpoint, request, receive))
