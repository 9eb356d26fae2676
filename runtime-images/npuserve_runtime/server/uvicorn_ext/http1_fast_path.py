"""Answers a plain inference request straight from the HTTP/1 parser's events.

An ASGI task costs more than all the rest of a small request. Any other request still gets one.
"""

import asyncio
import contextvars
from time import monotonic
from typing import Any

import zttp

from npuserve_runtime.protocol import http_codec
from npuserve_runtime.protocol.compression import forbids_identity
from npuserve_runtime.protocol.http_codec import JSON_LENGTH_HEADER
from npuserve_runtime.server.core.exchange import LARGEST_INLINE_BYTES, Exchange
from npuserve_runtime.server.http.replies import (
    Reply,
    error_reply,
    plain_reply,
    tensor_reply,
)
from npuserve_runtime.server.uvicorn_ext.http1 import Http1Connection

# A tensor that starts at a multiple of this is used where it lies.
_ALIGNMENT = 16
# What Python adds to each chunk, which is most of a body that is sent in tiny packets.
_CHUNK_OVERHEAD_BYTES = 64


class FastHttp1Connection(Http1Connection):
    """For a port that serves `HttpApp`."""

    __slots__ = (
        "_chunks",
        "_context",
        "_exchange",
        "_is_last",
        "_model",
        "_paths",
        "_refusal",
        "_work",
    )

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._paths = self.service.known_inference_paths
        # From the request's head until its reply.
        self._exchange: Exchange | None = None
        self._chunks: list[bytes] = []
        # Why the body is not kept. It is answered once the body has been read.
        self._refusal: Exception | None = None
        # The outputs, and after those a reply that is not made at once.
        self._work: asyncio.Future[Any] | None = None
        self._is_last = False
        # Or each callback would be given a copy.
        self._context = contextvars.copy_context()

    def handle_events(self, event: Any) -> None:
        exchange = self._exchange
        if exchange is None:
            if type(event) is not zttp.Request or not (exchange := self._admit(event)):
                super().handle_events(event)
                return
            event = self.conn.next_event()
        chunks = self._chunks
        while type(event) is zttp.Data:
            if self._refusal is None:
                try:
                    exchange.hold_body(len(event.data) + _CHUNK_OVERHEAD_BYTES)
                    chunks.append(event.data)
                except Exception as error:
                    self._refusal = error
            event = self.conn.next_event()
        if type(event) is zttp.EndOfMessage:
            self._start(exchange)
        elif not self._is_watched:
            exchange.await_upload()
            self.watch_upload()

    def is_answering(self) -> bool:
        return self._work is not None or super().is_answering()

    def has_admitted_request(self) -> bool:
        return self._exchange is not None or super().has_admitted_request()

    def upload_stalled(self) -> None:
        if exchange := self._exchange:
            self._exchange = None
            self._finish(
                exchange, error_reply(exchange.fail(self.service.bodies.uploads.upload_error()))
            )
        else:
            super().upload_stalled()

    def shutdown(self) -> None:
        if self._exchange:
            self._is_last = True
        else:
            super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._work:
            self._work.cancel()
        elif exchange := self._exchange:
            self._exchange = None
            exchange.finish()
        super().connection_lost(exc)

    def _admit(self, head: zttp.Request) -> Exchange | None:
        """None leaves the request to the ASGI application."""
        known, service = self._paths.get(head.target), self.service
        # A caller that does not read its replies must be made to wait.
        if known is None or head.method != b"POST" or head.end_stream or self.flow.write_paused:
            return None
        headers: Any = head.headers
        length, limit = headers.get(b"content-length"), service.bodies.max_request_bytes
        if length is None or (size := int(length)) > LARGEST_INLINE_BYTES or size > limit:
            return None
        if (
            head.expect_continue
            or headers.get(b"content-encoding")
            or ((accepted := headers.get(b"accept-encoding")) and forbids_identity(accepted))
            or (service.settings.cors_origins and headers.get(b"origin"))
            or not service.api_key.admits(headers)
        ):
            return None
        path, self._model = known
        exchange = Exchange(service, "POST", path, headers)
        if not service.connections.try_to_admit(exchange):
            return None
        if self._is_watched:
            self.forget_upload()
        self._exchange = exchange
        exchange.admit(self._model)
        return exchange

    def _start(self, exchange: Exchange) -> None:
        if self._is_watched:
            self.forget_upload()
            exchange.end_upload()
        length, chunks = exchange.headers.get(JSON_LENGTH_HEADER), self._chunks
        try:
            if refusal := self._refusal:
                self._refusal = None
                raise refusal
            body = _aligned(chunks, length) if length else b"".join(chunks)
            exchange.decode(self._model, http_codec, body, length)
            self._work = exchange.submit()
        except Exception as error:
            # Not answered from here: a run of pipelined bad requests would recurse.
            self._work = asyncio.get_running_loop().create_future()
            self._work.set_exception(error)
        chunks.clear()
        self._work.add_done_callback(self._answer, context=self._context)

    def _answer(self, work: asyncio.Future[Any]) -> None:
        exchange, reply = self._exchange, None
        assert exchange
        try:
            if work.cancelled():
                pass
            elif isinstance(result := work.result(), tuple):
                reply = result
            elif encoded := exchange.encode_small(http_codec, result):
                reply = plain_reply(encoded)
            else:
                self._work = self.loop.create_task(tensor_reply(exchange, http_codec, result))
                self._work.add_done_callback(self._answer)
                return
            if reply:
                exchange.status = 200
        except Exception as error:
            reply = error_reply(exchange.fail(error))
        self._exchange = self._work = None
        self._finish(exchange, reply)

    def _finish(self, exchange: Exchange, reply: Reply | None) -> None:
        is_last = self._is_last or monotonic() >= self.deadline or self.conn.should_close()
        stays_open = reply and self.write_reply(exchange, reply, is_last)
        exchange.finish()
        if stays_open:
            self._read_on()

    def _read_on(self) -> None:
        self.conn.start_next_cycle()
        try:
            event = self.conn.next_event()
            if event is not zttp.NEED_DATA:
                self.handle_events(event)
        except zttp.RemoteProtocolError:
            self.handle_remote_protocol_error()
        if self.flow.read_paused and not self.is_answering():
            self.flow.resume_reading()


def _aligned(chunks: list[bytes], json_length: bytes) -> memoryview:
    """The body, placed so that the tensor after its JSON need not be copied again."""
    offset = -int(json_length[-4:]) % _ALIGNMENT if json_length.isdigit() else 0
    return memoryview(b"".join([bytes(offset), *chunks]))[offset:]
