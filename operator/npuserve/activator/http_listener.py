"""A sleeping model's HTTP port."""

import asyncio
import contextlib
from http import HTTPStatus

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from npuserve.activator.failure_log import FailureLog
from npuserve.activator.http_probes import has_api_key, probe_answer
from npuserve.activator.request_queue import (
    RETRY_AFTER_SECONDS,
    PendingRequest,
    RequestQueue,
    RetryLaterError,
)
from npuserve_runtime.contract import openai, refusals, request_ids
from npuserve_runtime.contract.api_key import HOW_TO_SEND
from npuserve_runtime.contract.cors import Cors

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
# An error of up to this size is searched for `refusals.NOTE`.
_LONGEST_ERROR_BYTES = 4 << 10
_BROKEN_OFF = "the model's pod broke off the request"
_ERROR_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": str(RETRY_AFTER_SECONDS)},
}


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self, *, is_openai: bool) -> web.Response:
        body = openai.error_body(self.status, str(self)) if is_openai else {"error": str(self)}
        return web.json_response(body, status=self.status, headers=_ERROR_HEADERS.get(self.status))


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
    def __init__(
        self, queue: RequestQueue, session: aiohttp.ClientSession, stall_seconds: float
    ) -> None:
        self._queue, self._session, self._stall_seconds = queue, session, stall_seconds
        self._failures = FailureLog(queue.route)
        self._head_timers: dict[object, asyncio.TimerHandle] = {}
        self._server = web.Server(
            self._answer, handler_cancellation=True, auto_decompress=False, access_log=None
        )
        self._socket_server: asyncio.Server | None = None

    @property
    def has_openai_callers(self) -> bool:
        return bool(self._queue.route.openai_name and self._server.connections)

    async def open(self, host: str | None, port: int) -> None:
        loop = asyncio.get_running_loop()
        self._socket_server = await loop.create_server(self._accept, host, port, backlog=2048)

    async def close(self, grace_seconds: float) -> None:
        if self._socket_server:
            self._socket_server.close()
        # A caller that has just connected is about to send its request.
        if self._server.connections:
            await asyncio.sleep(1)
        self._server.pre_shutdown()
        await self._server.shutdown(grace_seconds)

    def _accept(self) -> asyncio.Protocol:
        """aiohttp would wait for ever for the head of a connection's first request."""
        connection = self._server()

        def give_up() -> None:
            del self._head_timers[connection]
            connection.force_close()

        loop = asyncio.get_running_loop()
        self._head_timers[connection] = loop.call_later(self._stall_seconds, give_up)
        return connection

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if timer := self._head_timers.pop(request.protocol, None):
            timer.cancel()
        route, headers = self._queue.route, {k.lower(): v for k, v in request.raw_headers}
        request_id = request_ids.request_id(headers.get(request_ids.HEADER))
        cors = Cors(frozenset(origin.encode() for origin in route.cors_origins))
        response = probe_answer(request, route)
        # A browser asks before it sends the key, so the question must cost no card.
        if cors.is_preflight(request.method, headers):
            response = web.Response(status=HTTPStatus.NO_CONTENT)
        if response is None:
            try:
                answer = await self._hold(request, request_id)
            except _RefusedError as refusal:
                self._failures.write(request_id, refusal.status, str(refusal))
                is_openai = bool(route.openai_name) and request.path.startswith("/v1/")
                response = refusal.response(is_openai=is_openai)
            else:
                return await self._relay(answer, request, request_id)
        response.headers[request_ids.HEADER.decode()] = request_id
        for name, value in cors.reply_headers(request.method, headers):
            response.headers[name.decode()] = value.decode()
        return _closing(response)

    async def _hold(self, request: web.BaseRequest, request_id: str) -> aiohttp.ClientResponse:
        if not request.rel_url.raw_path.startswith("/") or request.method == "CONNECT":
            raise _RefusedError(HTTPStatus.BAD_REQUEST, "the request's target must be a path")
        if self._queue.route.needs_api_key and not has_api_key(request):
            raise _RefusedError(HTTPStatus.UNAUTHORIZED, HOW_TO_SEND)
        headers = _end_to_end(request.headers)
        headers[request_ids.HEADER.decode()] = request_id
        try:
            with self._queue.enqueue() as pending:
                body = await self._read_body(request, pending)
                return await self._send(request, headers, body, pending)
        except RetryLaterError as refusal:
            raise _RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, str(refusal)) from None
        except aiohttp.ClientError:
            raise _RefusedError(HTTPStatus.BAD_GATEWAY, _BROKEN_OFF) from None

    async def _read_body(self, request: web.BaseRequest, pending: PendingRequest) -> bytearray:
        declared = request.content_length
        pending.hold(_OVERHEAD_BYTES + (declared or 0))
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        while not request.content.at_eof():
            try:
                async with asyncio.timeout(min(pending.seconds_left, self._stall_seconds)):
                    chunk = await request.content.readany()
            except TimeoutError:
                if pending.seconds_left <= 0:
                    raise pending.timed_out() from None
                stalled = f"no more of the request came for {self._stall_seconds:g} s"
                raise _RefusedError(HTTPStatus.REQUEST_TIMEOUT, stalled) from None
            if declared is None:
                pending.hold(len(chunk))
            body += chunk
        return body

    async def _relay(
        self, answer: aiohttp.ClientResponse, request: web.BaseRequest, request_id: str
    ) -> web.StreamResponse:
        response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
        try:
            async with answer:
                await _closing(response).prepare(request)
                if _is_short_refusal(answer):
                    await response.write(await answer.read())
                async for chunk in answer.content.iter_any():
                    await asyncio.wait_for(response.write(chunk), self._stall_seconds)
        except (aiohttp.ClientPayloadError, TimeoutError) as error:
            cause = "the caller stopped reading" if isinstance(error, TimeoutError) else _BROKEN_OFF
            self._failures.write(request_id, answer.status, cause)
            # An orderly end would pass part of an answer off as all of it.
            if request.transport:
                request.transport.abort()
        return response

    async def _send(
        self,
        request: web.BaseRequest,
        headers: CIMultiDict[str],
        body: bytearray,
        pending: PendingRequest,
    ) -> aiohttp.ClientResponse:
        may_repeat = not request.path.startswith(_MODEL_CONTROL)
        while True:
            backend = await pending.backend(lambda route: route.http_backends)
            # Only the route chooses the host, whatever the request names.
            url = URL(f"http://{backend}{request.rel_url.raw_path_qs}", encoded=True)
            try:
                answer = await self._session.request(
                    request.method, url, headers=headers, data=body or None, allow_redirects=False
                )
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                await pending.pause()
                continue
            if not (may_repeat and await self._has_not_run(answer)):
                pending.forwarded()
                return answer
            answer.close()
            await pending.pause()

    async def _has_not_run(self, answer: aiohttp.ClientResponse) -> bool:
        """The pod's first queue is full, or the pod is stopping."""
        if answer.status != HTTPStatus.SERVICE_UNAVAILABLE or refusals.HEADER in answer.headers:
            return False
        if _is_short_refusal(answer):
            with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                body = await asyncio.wait_for(answer.read(), self._stall_seconds)
                return refusals.NOTE.encode() not in body
        return True


def _is_short_refusal(answer: aiohttp.ClientResponse) -> bool:
    """Its body is read whole."""
    is_short = 0 < (answer.content_length or 0) <= _LONGEST_ERROR_BYTES
    return is_short and answer.status == HTTPStatus.SERVICE_UNAVAILABLE


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in _HOP_HEADERS)


def _closing(response: web.StreamResponse) -> web.StreamResponse:
    """The caller's next request then goes to the model itself, if that is awake."""
    response.force_close()
    return response
