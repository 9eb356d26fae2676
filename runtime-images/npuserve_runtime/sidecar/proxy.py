"""The model's HTTP port. Only listed routes pass, since engines leave others open to anyone."""

import asyncio
import json
import logging
import time
from http import HTTPStatus

import aiohttp
from aiohttp import web

from npuserve_runtime.contract import health, openai, refusals, request_ids
from npuserve_runtime.contract.api_key import HOW_TO_SEND, KeyCheck
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.cors import Cors
from npuserve_runtime.logs import RateLimit, working_on
from npuserve_runtime.metrics import CALLER_LEFT
from npuserve_runtime.sidecar.admission import Admission, Refusal
from npuserve_runtime.sidecar.engine import Engine
from npuserve_runtime.sidecar.metrics import SidecarMetrics
from npuserve_runtime.sidecar.relay import CallerLeftError, Relay
from npuserve_runtime.sidecar.request import read_request

_log = logging.getLogger(__name__)

_DEFAULT_QUEUE_SIZE = 256
_OPEN_BYTES = 256 << 20
_READY_PATHS = ("", "/health", "/v2/health/ready")
_PASSED_HEADERS = ("traceparent", "tracestate", "anthropic-version", "anthropic-beta")
_ERROR_HEADERS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.METHOD_NOT_ALLOWED: {"Allow": "POST"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}
_BROKEN_OFF = "The model's engine broke off the answer."
_CUT_OFF = "The replica stopped, and the answer took longer than its rollout.drainTimeout."


class Proxy:
    def __init__(
        self, config: ServingConfig, engine: Engine, max_sequences: int, key: KeyCheck, cors: Cors
    ) -> None:
        self._name, self._engine, self._key, self._cors = config.model_name or "", engine, key, cors
        is_declared = config.declares_max_request_bytes
        self._limit = config.max_request_bytes if is_declared else openai.MAX_REQUEST_BYTES
        queue_size = config.batching.max_queue_size or _DEFAULT_QUEUE_SIZE
        open_bytes, timeout = max(_OPEN_BYTES, 3 * self._limit), config.batching.timeout or None
        self.admission = Admission(max_sequences, queue_size, open_bytes, timeout)
        self.metrics = SidecarMetrics(self._name, self.admission)
        self._deadlines: set[asyncio.Timeout] = set()
        # By whether the fault is the server's.
        self._log_limits = {True: RateLimit(), False: RateLimit()}

    def cut_off(self) -> None:
        for deadline in self._deadlines:
            deadline.reschedule(0)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        raw = {name.lower(): value for name, value in request.raw_headers}
        request_id = request_ids.request_id(raw.get(request_ids.HEADER))
        added = self._cors.reply_headers(request.method, raw)
        headers = {name.decode(): value.decode() for name, value in added}
        headers[request_ids.HEADER.decode()] = request_id
        try:
            if (response := await self._answer_ourselves(request, raw)) is None:
                return await self._infer(request, request_id, headers)
        except Refusal as refusal:
            self._write_log(request, request_id, refusal.status, str(refusal))
            response = web.json_response(refusal.body, status=refusal.status)
            response.headers.update(_ERROR_HEADERS.get(refusal.status, {}))
            if str(refusal) == _CUT_OFF:
                response.headers.add(*refusals.MARK)
        response.headers.update(headers)
        return _closing(response)

    async def _answer_ourselves(
        self, request: web.BaseRequest, raw: dict[bytes, bytes]
    ) -> web.Response | None:
        path, is_reading = request.path.rstrip("/"), request.method in ("GET", "HEAD")
        if self._cors.is_preflight(request.method, raw):
            return web.Response(status=HTTPStatus.NO_CONTENT)
        if is_reading and path == "/v2/health/live":
            return web.json_response(health.live(True))
        if is_reading and path in _READY_PATHS:
            is_ready = await self._engine.is_ready()
            return web.json_response(health.ready(is_ready), status=200 if is_ready else 503)
        if not self._key.admits(raw):
            raise Refusal.of(HTTPStatus.UNAUTHORIZED, HOW_TO_SEND, "invalid_api_key")
        if is_reading and path == openai.MODELS:
            return web.json_response(openai.model_list([self._name]))
        if is_reading and path.startswith(f"{openai.MODELS}/"):
            if (name := path.removeprefix(f"{openai.MODELS}/")) != self._name:
                raise Refusal(HTTPStatus.NOT_FOUND, openai.unknown_model(name))
            return web.json_response(openai.model_card(name))
        if request.path not in openai.INFERENCE:
            routes = ", ".join((openai.MODELS, *openai.INFERENCE))
            raise Refusal.of(HTTPStatus.NOT_FOUND, f"There is no such route. Use one of {routes}.")
        if request.method != "POST":
            raise Refusal.of(HTTPStatus.METHOD_NOT_ALLOWED, "This route takes only POST.")
        return None

    async def _infer(
        self, request: web.BaseRequest, request_id: str, headers: dict[str, str]
    ) -> web.StreamResponse:
        began, status = time.monotonic(), CALLER_LEFT
        relay = Relay(request, _closing(web.StreamResponse(headers=headers)))
        try:
            with self.admission.place():
                await self._pass_on_or_break_off(request, request_id, relay, began)
            status = relay.status
        except Refusal as refusal:
            # An upload that stalled is the caller's fault.
            status = CALLER_LEFT if refusal.status == HTTPStatus.REQUEST_TIMEOUT else refusal.status
            raise
        except CallerLeftError:
            pass
        finally:
            if (
                status == CALLER_LEFT
                and relay.is_stream
                and (relay.problem or not relay.answer.problem)
            ):
                # A client may hang up as soon as it has read an error, or the last token.
                status = relay.status
            self.metrics.requests.record(status, time.monotonic() - began)
            self.metrics.count_tokens(relay.answer)
            if relay.problem or relay.response.status >= HTTPStatus.BAD_REQUEST:
                self._write_log(request, request_id, status, relay.problem or "")
        return relay.response

    async def _pass_on_or_break_off(
        self, request: web.BaseRequest, request_id: str, relay: Relay, began: float
    ) -> None:
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                await self._pass_on(request, request_id, relay, began)
                return
        except aiohttp.ClientError:
            failure = Refusal.of(HTTPStatus.BAD_GATEWAY, _BROKEN_OFF)
        except TimeoutError:
            failure = Refusal.of(HTTPStatus.SERVICE_UNAVAILABLE, _CUT_OFF)
        finally:
            self._deadlines.discard(deadline)
        if not relay.response.prepared:
            raise failure
        await relay.break_off(str(failure))

    async def _pass_on(
        self, request: web.BaseRequest, request_id: str, relay: Relay, began: float
    ) -> None:
        taken = 0

        def take_bytes(size: int) -> None:
            nonlocal taken
            self.admission.take_bytes(size)
            taken += size

        def on_first_token() -> None:
            # A pod's checks meet a cold engine, and would count against its canary.
            if request.headers.get("User-Agent") != openai.CHECKS_AGENT:
                self.metrics.first_token[relay.is_stream].observe(time.monotonic() - began)

        headers = {
            name: request.headers[name] for name in _PASSED_HEADERS if name in request.headers
        }
        headers |= {"Content-Type": "application/json", request_ids.HEADER.decode(): request_id}
        try:
            prepared = await read_request(
                request,
                self._name,
                self._limit,
                take_bytes,
                always_streams=self._engine.needs_streams,
            )
            async with self.admission.turn():
                source = await self._engine.send(request.path, prepared.body, headers)
                try:
                    await relay.run(source, prepared, on_first_token)
                finally:
                    source.close()
        finally:
            self.admission.take_bytes(-taken)

    def _write_log(self, request: web.BaseRequest, request_id: str, status: int, why: str) -> None:
        is_ours = status >= HTTPStatus.INTERNAL_SERVER_ERROR
        if (note := self._log_limits[is_ours].admit()) is None:
            return
        what, error = (json.dumps(text[:500]) for text in (f"{request.method} {request.path}", why))
        with working_on(request_id):
            kind = "failed" if is_ours else "refused"
            _log.warning("%s status=%d request=%s error=%s%s", kind, status, what, error, note)


def _closing(response: web.StreamResponse) -> web.StreamResponse:
    """A Service then balances every request, and none comes to a replica that is draining."""
    response.force_close()
    return response
