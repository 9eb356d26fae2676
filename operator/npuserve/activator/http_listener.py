"""A sleeping model's HTTP port."""

import asyncio
import re
from http import HTTPStatus

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from npuserve.activator.request_queue import (
    NO_API_KEY,
    RETRY_AFTER_SECONDS,
    PendingRequest,
    RequestQueue,
    RetryLaterError,
)

_PROBE_PATH = re.compile(
    r"/v2/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready"
    r"|(/-)?/(healthz?|livez?|readyz?|ping|metrics)"
)
_PROBE_AGENTS = ("kube-probe/", "Prometheus/", "ELB-HealthChecker/", "GoogleHC/", "Envoy/HC")
_HOP_HEADERS = {
    "connection",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "expect",
}
# Servers answer 503 here when model control is off, and no wait changes that.
_MODEL_CONTROL = "/v2/repository/"
# What a held request costs besides its body.
_OVERHEAD_BYTES = 16 << 10


def backend_session() -> aiohttp.ClientSession:
    """Adds nothing to a request, keeps nothing of an answer, and reuses no connection."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(force_close=True, limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=2),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )


class HttpListener:
    def __init__(self, queue: RequestQueue, session: aiohttp.ClientSession) -> None:
        self._queue, self._session = queue, session
        self._server = web.Server(
            self._answer, handler_cancellation=True, auto_decompress=False, access_log=None
        )
        self._socket_server: asyncio.Server | None = None

    async def open(self, host: str | None, port: int) -> None:
        loop = asyncio.get_running_loop()
        self._socket_server = await loop.create_server(self._server, host, port, backlog=2048)

    async def close(self, grace_seconds: float) -> None:
        if self._socket_server:
            self._socket_server.close()
        # A caller that has just connected is about to send its request.
        if self._server.connections:
            await asyncio.sleep(1)
        self._server.pre_shutdown()
        await self._server.shutdown(grace_seconds)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._is_probe(request):
            return _closing(web.Response())
        if not request.rel_url.raw_path.startswith("/") or request.method == "CONNECT":
            return _error(HTTPStatus.BAD_REQUEST, "the request's target must be a path")
        has_key = "Authorization" in request.headers or "x-api-key" in request.headers
        if self._queue.route.needs_api_key and not has_key:
            return _error(HTTPStatus.UNAUTHORIZED, NO_API_KEY, {"WWW-Authenticate": "Bearer"})
        try:
            with self._queue.enqueue() as pending:
                answer = await self._send(request, await _read_body(request, pending), pending)
        except RetryLaterError as refusal:
            retry = {"Retry-After": str(RETRY_AFTER_SECONDS)}
            return _error(HTTPStatus.SERVICE_UNAVAILABLE, str(refusal), retry)
        except aiohttp.ClientError:
            return _error(HTTPStatus.BAD_GATEWAY, "the model's pod broke off the request")
        async with answer:
            response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
            await _closing(response).prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    def _is_probe(self, request: web.BaseRequest) -> bool:
        return request.method in ("GET", "HEAD") and (
            _PROBE_PATH.fullmatch(request.path.rstrip("/")) is not None
            or request.path in self._queue.route.probe_paths
            or request.headers.get("User-Agent", "").startswith(_PROBE_AGENTS)
        )

    async def _send(
        self, request: web.BaseRequest, body: bytearray, pending: PendingRequest
    ) -> aiohttp.ClientResponse:
        may_repeat = not request.path.startswith(_MODEL_CONTROL)
        while True:
            backend = await pending.backend(lambda route: route.http_backends)
            # Only the route chooses the host, whatever the request names.
            url = URL(f"http://{backend}{request.rel_url.raw_path_qs}", encoded=True)
            try:
                answer = await self._session.request(
                    request.method,
                    url,
                    headers=_end_to_end(request.headers),
                    data=body or None,
                    allow_redirects=False,
                )
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                await pending.pause()
                continue
            if not (may_repeat and answer.status == HTTPStatus.SERVICE_UNAVAILABLE):
                pending.forwarded()
                return answer
            # The pod has not run it: its queue is full, or it is stopping.
            answer.close()
            await pending.pause()


async def _read_body(request: web.BaseRequest, pending: PendingRequest) -> bytearray:
    declared = request.content_length
    pending.hold(_OVERHEAD_BYTES + (declared or 0))
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    try:
        async with asyncio.timeout(pending.seconds_left):
            async for chunk in request.content.iter_any():
                if declared is None:
                    pending.hold(len(chunk))
                body += chunk
    except TimeoutError:
        raise pending.timed_out() from None
    return body


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in _HOP_HEADERS)


def _closing(response: web.StreamResponse) -> web.StreamResponse:
    """The caller's next request then goes to the model itself, if that is awake."""
    response.force_close()
    return response


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.StreamResponse:
    return _closing(web.json_response({"error": message}, status=status, headers=headers))
