"""The one request path: admit, decode, run, encode and count.

HTTP, gRPC and their fast paths only carry bytes to and from an `Exchange`.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable
from time import monotonic
from typing import Any, Protocol, TypeVar

from npuserve_runtime.backends.base import Arrays, InferenceError
from npuserve_runtime.batching.request import (
    QueueFull,
    QueueTimeout,
    RequestContext,
    seconds_by_step,
    size_in_bytes,
)
from npuserve_runtime.contract import request_ids
from npuserve_runtime.engines.base import Endpoint
from npuserve_runtime.logs import working_on
from npuserve_runtime.metrics import CALLER_LEFT
from npuserve_runtime.protocol.compression import decompress
from npuserve_runtime.protocol.errors import (
    CallerGone,
    InvalidRequest,
    ProtocolError,
    TooLarge,
    Unavailable,
)
from npuserve_runtime.protocol.schema import InferRequest, Schema, is_large_reply
from npuserve_runtime.sdk.errors import Busy
from npuserve_runtime.sdk.handler import BadRequest, Request, Response
from npuserve_runtime.server.core.asgi import Headers, Receive
from npuserve_runtime.server.core.bodies import SMALL_BODY_BYTES
from npuserve_runtime.server.core.replies import SMALL_OUTPUT_BYTES
from npuserve_runtime.server.core.request_log import Report
from npuserve_runtime.server.core.service import InferenceService, ServedModel

_log = logging.getLogger(__name__)

# More is decoded in a thread, so that the event loop goes on serving others.
LARGEST_INLINE_BYTES = 1 << 20

_T = TypeVar("_T")
_Reply = TypeVar("_Reply", covariant=True)


class Codec(Protocol[_Reply]):
    """One wire format of the inference protocol."""

    def decode_request(
        self, schema: Schema, message: Any, json_length: bytes | None, /
    ) -> InferRequest: ...

    def encode_response(self, schema: Schema, request: InferRequest, outputs: Arrays) -> _Reply: ...


class Exchange(RequestContext):
    """A request and its answer, from the request's head until `finish`, which is called once."""

    __slots__ = (
        "_began", "_error", "_is_in_flight", "_method", "_path", "_reply_bytes", "_request",
        "_uploaded", "body_bytes", "body_id", "headers", "model", "service", "status",
    )  # fmt: skip

    def __init__(self, service: InferenceService, method: str, path: str, headers: Headers) -> None:
        # Not through the base class, whose call would cost every request.
        self.id = request_ids.request_id(headers.get(request_ids.HEADER))
        self.deadline, self.waited, self.spans = math.inf, 0.0, []
        self.service = service
        self._method = method
        self._path = path
        self.headers = headers
        self.model: ServedModel | None = None
        self.status = CALLER_LEFT
        # Its shares of the budgets for bodies and for replies, which `finish` gives back.
        self.body_bytes = self._reply_bytes = 0
        self._request: InferRequest | None = None
        # Known before decoding on gRPC, where a stream's error must name it.
        self.body_id = ""
        self._error: ProtocolError | None = None
        self._is_in_flight = False
        self._began = self._uploaded = monotonic()

    def admit(self, model: ServedModel) -> None:
        """From now on it is load, so its caller must have shown the API key."""
        self.model, self._is_in_flight = model, True
        model.requests.in_flight += 1

    def await_upload(self) -> None:
        self._uploaded = math.inf

    def end_upload(self) -> None:
        self._uploaded = monotonic()

    def hold_body(self, size: int) -> None:
        self.service.bodies.hold(size)
        self.body_bytes += size

    async def read(self, receive: Receive, *, small: bool = False, grpc: bool = False) -> bytes:
        self.await_upload()
        body = await self.service.bodies.read(receive, small=small, grpc=grpc)
        self.body_bytes += 0 if small else len(body)
        self.end_upload()
        return body

    async def inflate(self, body: bytes, encoding: bytes, *, small: bool = False) -> bytes:
        limit, encoding = self.service.bodies.max_request_bytes, encoding.lower()
        if small:
            return decompress(body, encoding, SMALL_BODY_BYTES)
        plain = None
        if len(body) <= LARGEST_INLINE_BYTES:
            with contextlib.suppress(TooLarge):
                plain = decompress(body, encoding, min(limit, LARGEST_INLINE_BYTES))
        if plain is None:
            plain = await self.in_thread(decompress, body, encoding, limit)
        # In the place of `body`.
        self.hold_body(len(plain) - len(body))
        return plain

    def decode(
        self, model: ServedModel, codec: Codec[Any], message: object, length: bytes | None = None
    ) -> None:
        """It may run in a thread. `length` is that of the JSON, if binary tensors follow."""
        self.model = model
        self._request = codec.decode_request(model.schema, message, length)

    def submit(self) -> asyncio.Future[Arrays]:
        """Hands the decoded request to the engine. Cancelling the result withdraws it."""
        model, request = self.model, self._request
        assert model
        assert request
        if not self._is_in_flight:
            self.admit(model)
        if request.timeout:
            self.deadline = monotonic() + request.timeout
        return model.engine.submit(request.inputs, self).outputs

    async def wait_for(self, work: asyncio.Future[_T], receive: Receive) -> _T:
        """The work is cancelled if the caller disconnects."""
        disconnects = self.service.disconnects
        disconnects.watch(work, receive)
        try:
            return await work
        finally:
            disconnects.forget(work)

    def encode_small(self, codec: Codec[_Reply], outputs: Arrays) -> _Reply | None:
        """None for outputs that need `encode`."""
        if size_in_bytes(outputs) > SMALL_OUTPUT_BYTES:
            return None
        return self._encode(codec, outputs)

    async def encode(self, codec: Codec[_Reply], outputs: Arrays) -> _Reply:
        assert self._request
        self._hold_reply(size_in_bytes(outputs))
        if is_large_reply(self._request, outputs):
            return await self.in_thread(self._encode, codec, outputs)
        return self._encode(codec, outputs)

    async def call(self, endpoint: Endpoint, request: Request, receive: Receive) -> Response:
        """For a route that decodes and encodes by itself."""
        with working_on(self.id):
            work = asyncio.ensure_future(endpoint(request, self))
        response = await self.wait_for(work, receive)
        self._hold_reply(len(response.body))
        return response

    def in_thread(self, work: Callable[..., _T], *arguments: object) -> asyncio.Future[_T]:
        threads = self.service.codec_threads
        return asyncio.get_running_loop().run_in_executor(threads, work, *arguments)

    def fail(self, error: Exception) -> ProtocolError:
        """Counts it as this error, whichever step raised it. Returns what the caller is told."""
        if isinstance(error, ProtocolError):
            told = error
        elif isinstance(error, QueueFull | QueueTimeout | Busy):
            told = Unavailable(str(error))
        elif isinstance(error, BadRequest):
            told = InvalidRequest(str(error))
        elif isinstance(error, InferenceError):
            told = ProtocolError(str(error))
        else:
            with working_on(self.id):
                _log.error("the request failed", exc_info=error)
            told = ProtocolError(f"internal error ({type(error).__name__}); see the server's log")
        if isinstance(told, Unavailable) and self.has_begun:
            told.may_have_run = True
        # Its frames refer back to it, and would hold the request's body until the collector runs.
        error.__traceback__ = error.__context__ = None
        self._error = told
        self.status = CALLER_LEFT if isinstance(told, CallerGone) else told.http_status
        return told

    def finish(self) -> None:
        """Call it after the reply, so that the caller does not wait for it."""
        service, model, now = self.service, self.model, monotonic()
        seconds = now - self._began
        service.connections.requests.discard(self)
        service.bodies.release(self.body_bytes)
        if self._reply_bytes:
            service.replies.release(self._reply_bytes)
        if model:
            model.requests.in_flight -= self._is_in_flight
            model.requests.answered_at = now
            model.requests.record(self.status, seconds, seconds_by_step(self.spans, now))
        if self.status >= 400 or seconds >= service.report_threshold:
            service.report(self._report(now))

    def _encode(self, codec: Codec[_Reply], outputs: Arrays) -> _Reply:
        assert self.model
        assert self._request
        return codec.encode_response(self.model.schema, self._request, outputs)

    def _hold_reply(self, size: int) -> None:
        if size > SMALL_OUTPUT_BYTES:
            self.service.replies.hold(size)
            self._reply_bytes += size

    def _report(self, now: float) -> Report:
        return Report(
            id=self.id,
            body_id=self._request.id if self._request else self.body_id,
            method=self._method,
            path=self._path,
            headers=self.headers,
            model=self.model.info if self.model else None,
            status=self.status,
            error=self._error,
            began=self._began,
            uploaded=self._uploaded,
            finished=now,
            spans=self.spans,
        )
