"""The one request path: admit, decode, run, encode and count.

HTTP, its fast path and gRPC only carry bytes to and from an `Inference`.
"""

import asyncio
import logging
import math
import time
from typing import Any, Protocol, TypeVar

from npuserve_runtime.backends.base import Arrays, InferenceError
from npuserve_runtime.batching.request import QueueFull, QueueTimeout, RequestContext
from npuserve_runtime.engines.base import Engine, RawRoute
from npuserve_runtime.metrics import CALLER_LEFT, RequestCounts
from npuserve_runtime.protocol.errors import InvalidRequest, ProtocolError, Unavailable, quote
from npuserve_runtime.protocol.schema import InferRequest, Schema
from npuserve_runtime.sdk.handler import BadRequest, Request, Response
from npuserve_runtime.server.core.asgi import DisconnectWatcher, Receive
from npuserve_runtime.server.core.bodies import BodyReader

_log = logging.getLogger(__name__)

_Reply = TypeVar("_Reply", covariant=True)


class Codec(Protocol[_Reply]):
    """One wire format of the inference protocol."""

    def decode_request(
        self, schema: Schema, message: Any, json_length: bytes | None, /
    ) -> InferRequest: ...

    def encode_response(self, schema: Schema, request: InferRequest, outputs: Arrays) -> _Reply: ...


class ServedModel:
    """One version of one model: its engine, and what the server keeps beside it."""

    def __init__(self, engine: Engine, bodies: BodyReader, disconnects: DisconnectWatcher) -> None:
        self.engine = engine
        self.info = info = engine.info
        self.schema = Schema(info.name, info.version, info.signature, info.policy.max_request_rows)
        self.requests = RequestCounts()
        self.bodies = bodies
        self.disconnects = disconnects


class Inference(RequestContext):
    """A request from `InferenceService.admit` until `finish`, which must be called once."""

    __slots__ = ("_admitted", "_request", "_status", "held_bytes", "model")

    def __init__(self, model: ServedModel) -> None:
        # Not through the base class, whose call would cost every request.
        self.id, self.deadline, self.waited = "", math.inf, 0.0
        self.model = model
        # Its share of the budget for bodies, which `finish` gives back.
        self.held_bytes = 0
        self._status = CALLER_LEFT
        self._admitted = time.monotonic()
        model.requests.in_flight += 1

    def start(
        self, codec: Codec[Any], message: object, json_length: bytes | None = None
    ) -> asyncio.Future[Arrays]:
        """Decodes the request and hands it to the engine. Cancelling the result withdraws it."""
        model = self.model
        request = self._request = codec.decode_request(model.schema, message, json_length)
        self.id = request.id
        if request.timeout:
            self.deadline = time.monotonic() + request.timeout
        return model.engine.submit(request.inputs, self).outputs

    def encode(self, codec: Codec[_Reply], outputs: Arrays) -> _Reply:
        reply = codec.encode_response(self.model.schema, self._request, outputs)
        self._status = 200
        return reply

    async def run(
        self,
        codec: Codec[_Reply],
        receive: Receive | None,
        message: object,
        json_length: bytes | None = None,
    ) -> _Reply:
        """`start` and `encode`. With `receive`, a caller that disconnects is not computed."""
        work, disconnects = self.start(codec, message, json_length), self.model.disconnects
        if receive:
            disconnects.watch(work, receive)
        try:
            outputs = await work
        finally:
            disconnects.forget(work)
        return self.encode(codec, outputs)

    async def run_raw(
        self, route: RawRoute, receive: Receive, request: Request
    ) -> tuple[int, Response]:
        """For a route that decodes and encodes by itself."""
        work, disconnects = asyncio.ensure_future(route(request, self)), self.model.disconnects
        disconnects.watch(work, receive)
        try:
            self._status, response = await work
        finally:
            disconnects.forget(work)
        return self._status, response

    def fail(self, error: Exception) -> ProtocolError:
        """Counts it as this error, whichever step raised it. Returns what the caller is told."""
        told = as_protocol_error(error, self.id)
        self._status = told.http_status
        return told

    def finish(self) -> None:
        model = self.model
        model.bodies.release(self.held_bytes)
        model.requests.in_flight -= 1
        model.requests.record(self._status, time.monotonic() - self._admitted)


def as_protocol_error(error: Exception, request_id: str = "") -> ProtocolError:
    """What the caller is told. Anything unforeseen goes to the log instead."""
    if isinstance(error, ProtocolError):
        told = error
    elif isinstance(error, BadRequest):
        told = InvalidRequest(str(error))
    elif isinstance(error, QueueFull | QueueTimeout):
        told = Unavailable(str(error))
    elif isinstance(error, InferenceError):
        told = ProtocolError(str(error))
    else:
        which = f"the request {quote(request_id)}" if request_id else "a request"
        _log.error("%s failed", which, exc_info=error)
        told = ProtocolError(f"internal error ({type(error).__name__}); see the server's log")
    # Its frames refer back to it, and would hold the request's body until the collector runs.
    error.__traceback__ = error.__context__ = None
    return told
